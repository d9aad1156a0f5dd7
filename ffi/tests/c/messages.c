/* Point-to-point messages, requests, queues and event loops. */
#include "check.h"

static void blocking(void) {
  size_t heard = 99, both[2];
  tautline_status status;
  OK(comm_sendrecv, ep, WORLD, next, UINT64_MAX, &rank, sizeof rank, TAUTLINE_ANY_SOURCE, 0, &heard,
     sizeof heard, TAUTLINE_FLAG_ANY_TAG, &status);
  CHECK(heard == previous && status.source == previous && status.tag == UINT64_MAX);
  OK(comm_barrier, ep, WORLD);

  tautline_slice parts[] = {{&rank, sizeof rank}, {NULL, 0}, {&size, sizeof size}};
  tautline_request send;
  OK(comm_isend_gathered, ep, WORLD, next, 1, parts, 3, 0, &send);
  finish(send);
  OK(comm_isend_gathered, ep, WORLD, next, 1, parts, 3, TAUTLINE_FLAG_SYNCHRONOUS, &send);
  OK(comm_recv, ep, WORLD, previous, 1, both, sizeof both, 0, &status);
  CHECK(both[0] == previous && both[1] == size && status.bytes == sizeof both);
  GIVES(ERROR_TRUNCATED, comm_recv, ep, WORLD, previous, 1, &heard, sizeof heard, 0, &status);
  CHECK(status.bytes == sizeof both && error.status.bytes == sizeof heard && error.rank == previous);
  finish(send);

  OK(comm_set_timeout, ep, WORLD, MILLISECOND);
  GIVES(ERROR_TIMED_OUT, comm_recv, ep, WORLD, previous, 2, NULL, 0, 0, NULL);
  OK(comm_set_timeout, ep, WORLD, FOREVER);
}

static void requests(void) {
  enum { BYTES = 1 << 20 };
  char *out = malloc(BYTES), *in = malloc(BYTES);
  tautline_request open[3] = {TAUTLINE_NONE}, send;
  tautline_pending_send pending;
  size_t index, count;
  memset(out, 'a' + (int)rank, BYTES);
  OK(comm_isend, ep, WORLD, next, 3, out, BYTES, 0, &send);
  OK(endpoint_pending_sends, ep, &pending, 1, &count);
  CHECK(count == 1 && pending.comm == WORLD && pending.to == next && pending.bytes == BYTES);
  OK(comm_irecv, ep, WORLD, previous, 4, NULL, 0, 0, &open[1]);
  GIVES(PENDING, request_wait, ep, open[1], 0, NULL);
  GIVES(PENDING, request_wait, ep, open[1], MILLISECOND, NULL);
  GIVES(PENDING, request_wait_any, ep, open, 3, MILLISECOND, &index);
  OK(comm_barrier, ep, WORLD);

  OK(comm_irecv, ep, WORLD, previous, 3, in, BYTES, 0, &open[2]);
  OK(request_wait_any, ep, open, 3, FOREVER, &index);
  CHECK(index == 2);
  OK(request_wait, ep, open[2], 0, NULL);
  CHECK(in[0] == 'a' + (int)previous && in[BYTES - 1] == in[0]);
  OK(request_cancel, ep, open[1]);
  GIVES(ERROR_CANCELLED, request_wait, ep, open[1], FOREVER, NULL);
  finish(send);
  free(out);
  free(in);
}

static void probes(void) {
  tautline_status status;
  tautline_message message;
  tautline_request request;
  char text[4];
  GIVES(PENDING, comm_probe, ep, WORLD, previous, 6, 0, 0, &status, NULL);
  GIVES(PENDING, comm_probe, ep, WORLD, previous, 6, 0, MILLISECOND, &status, &message);
  OK(comm_send, ep, WORLD, next, 5, "one", 4, 0);
  OK(comm_send, ep, WORLD, next, 5, "two", 4, 0);
  OK(comm_probe, ep, WORLD, previous, 5, 0, FOREVER, &status, NULL);
  CHECK(status.bytes == 4);
  OK(comm_probe, ep, WORLD, previous, 5, 0, 0, NULL, &message);
  OK(message_free, ep, message);
  OK(comm_probe, ep, WORLD, previous, 5, 0, FOREVER, NULL, &message);
  GIVES(ERROR_POINTER, message_irecv, ep, message, text, 4, NULL);
  OK(message_irecv, ep, message, text, 4, &request);
  GIVES(ERROR_STALE, message_free, ep, message);
  finish(request);
  CHECK(!strcmp(text, "two"));
}

static void queue_in_an_event_loop(void) {
  enum { COUNT = 50 };
  uint64_t out[COUNT], in[COUNT], sum = 0;
  tautline_queue queue;
  tautline_request request, doomed;
  size_t held, count, cancelled = 0;
  int descriptor;
  OK(endpoint_descriptor, ep, &descriptor);
  OK(queue_create, ep, &queue);
  OK(comm_irecv, ep, WORLD, previous, 8, NULL, 0, 0, &doomed);
  OK(queue_push, ep, queue, doomed, 0);
  GIVES(ERROR_INVALID, queue_push, ep, queue, doomed, 0);
  GIVES(ERROR_INVALID, request_wait, ep, doomed, 0, NULL);
  GIVES(ERROR_INVALID, queue_free, ep, queue);
  for (uint64_t i = 0; i < COUNT; i++) {
    out[i] = i * i;
    OK(comm_irecv, ep, WORLD, previous, 7, &in[i], 8, 0, &request);
    OK(queue_push, ep, queue, request, i);
    OK(comm_isend, ep, WORLD, next, 7, &out[i], 8, TAUTLINE_FLAG_SYNCHRONOUS, &request);
    OK(queue_push, ep, queue, request, i);
  }
  OK(request_cancel, ep, doomed);
  do {
    tautline_completion done[8];
    bool idle;
    OK(endpoint_arm, ep, &idle);
    if (idle) sleep_on(descriptor);
    count = 0;
    CHECK(CALL(queue_wait, ep, queue, 0, done, 8, &count) <= TAUTLINE_PENDING);
    for (size_t i = 0; i < count; i++) {
      sum += done[i].value;
      if (done[i].result == TAUTLINE_OK) continue;
      CHECK(i == count - 1 && done[i].result == TAUTLINE_ERROR_CANCELLED);
      SAYS("cancelled");
      cancelled++;
    }
    OK(queue_size, ep, queue, &held);
  } while (held);
  CHECK(sum == COUNT * (COUNT - 1) && cancelled == 1 && !memcmp(in, out, sizeof in));
  GIVES(ERROR_STALE, request_cancel, ep, doomed);
  OK(queue_free, ep, queue);
  CHECK(!close(descriptor));
}

static void observing(void) {
  tautline_counters counters = {.struct_bytes = sizeof counters};
  tautline_path path = {.struct_bytes = sizeof path};
  OK(endpoint_progress, ep, 0);
  OK(comm_counters, ep, WORLD, next, &counters);
  CHECK(counters.messages_sent > 50 && counters.bytes_sent > 1 << 20);
  OK(comm_path, ep, WORLD, next, &path);
  CHECK(!strcmp(path.transport, getenv("TAUTLINE_TRANSPORT")) && path.eager_limit_bytes > 0);
  GIVES(PENDING, comm_path, ep, WORLD, rank, &path);
  GIVES(ERROR_INVALID, comm_path, ep, WORLD, size, &path);
  OK(comm_barrier, ep, WORLD);
}

int main(void) {
  join();
  blocking();
  requests();
  probes();
  queue_in_an_event_loop();
  observing();
  return leave();
}
