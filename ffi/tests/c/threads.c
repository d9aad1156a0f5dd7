/* The thread-safe handle, with a progress thread on even ranks and an event loop on odd ones. */
#include "check.h"

#include <pthread.h>

static tautline_shared *shared;
static tautline_comm comm;

static void *event_loop(void *descriptor) {
  bool idle;
  while (CALL(shared_turn, shared, &idle) == TAUTLINE_OK)
    if (idle) sleep_on(*(int *)descriptor);
  CHECK(error.result == TAUTLINE_ERROR_CLOSED);
  return NULL;
}

static void await(tautline_operation operation) {
  OK(operation_wait, shared, operation, FOREVER, NULL);
}

static void *worker(void *tag) {
  for (size_t round = 0; round < 50; round++) {
    size_t out = round * 10 + rank, in;
    tautline_operation send, receive;
    tautline_status status;
    OK(shared_irecv, shared, comm, previous, (uintptr_t)tag, &in, sizeof in, 0, &receive);
    OK(shared_isend, shared, comm, next, (uintptr_t)tag, &out, sizeof out, round % 2, &send);
    OK(operation_wait, shared, receive, FOREVER, &status);
    await(send);
    CHECK(in == round * 10 + previous && status.tag == (uintptr_t)tag);
  }
  return NULL;
}

static void *waiter(void *operation) {
  return (void *)(intptr_t)CALL(operation_wait, shared, *(tautline_operation *)operation, FOREVER, NULL);
}

static tautline_result duplicate(tautline_endpoint *lent, void *from, tautline_error *why) {
  tautline_queue queue;
  GIVES(ERROR_INVALID, queue_create, lent, &queue);
  GIVES(ERROR_INVALID, endpoint_close, lent);
  tautline_endpoint_free(lent);
  return tautline_comm_duplicate(lent, *(tautline_comm *)from, &comm, why);
}

static tautline_result probe(tautline_endpoint *lent, void *status, tautline_error *why) {
  return tautline_comm_probe(lent, WORLD, previous, 77, 0, 0, status, NULL, why);
}

static void cancelling(void) {
  tautline_operation operation;
  pthread_t threads[2];
  void *results[2];
  OK(shared_irecv, shared, WORLD, previous, 99, NULL, 0, 0, &operation);
  GIVES(PENDING, operation_wait, shared, operation, 0, NULL);
  for (int i = 0; i < 2; i++) CHECK(!pthread_create(&threads[i], NULL, waiter, &operation));
  GIVES(PENDING, operation_wait, shared, operation, MILLISECOND, NULL);
  OK(operation_cancel, shared, operation);
  for (int i = 0; i < 2; i++) CHECK(!pthread_join(threads[i], &results[i]));
  CHECK((intptr_t)results[0] + (intptr_t)results[1] == TAUTLINE_ERROR_CANCELLED + TAUTLINE_ERROR_STALE);
}

int main(void) {
  tautline_comm before, none = TAUTLINE_NONE;
  tautline_operation operation, send;
  tautline_queue queue;
  tautline_status status;
  pthread_t loop, workers[3];
  int descriptor;
  join();
  OK(comm_duplicate, ep, WORLD, &before);
  OK(queue_create, ep, &queue);
  GIVES(ERROR_INVALID, endpoint_share, ep, 0, &shared);
  OK(queue_free, ep, queue);
  OK(endpoint_share, ep, rank % 2 ? TAUTLINE_FLAG_NO_THREAD : 0, &shared);
  GIVES(ERROR_CLOSED, comm_barrier, ep, WORLD);
  tautline_endpoint_free(ep);
  ep = NULL;
  if (rank % 2) {
    OK(shared_descriptor, shared, &descriptor);
    CHECK(!pthread_create(&loop, NULL, event_loop, &descriptor));
  } else {
    GIVES(ERROR_INVALID, shared_descriptor, shared, &descriptor);
  }

  OK(shared_call, shared, duplicate, &none, &operation);
  GIVES(ERROR_STALE, operation_wait, shared, operation, FOREVER, NULL);
  SAYS("no communicator");
  OK(shared_call, shared, duplicate, &before, &operation);
  await(operation);
  OK(shared_wait_room, shared, FOREVER);
  for (uintptr_t i = 0; i < 3; i++) CHECK(!pthread_create(&workers[i], NULL, worker, (void *)i));
  for (int i = 0; i < 3; i++) CHECK(!pthread_join(workers[i], NULL));
  cancelling();

  OK(shared_call, shared, probe, &status, &operation);
  OK(shared_isend, shared, WORLD, next, 77, "hello", 5, 0, &send);
  await(operation);
  await(send);
  CHECK(status.bytes == 5);

  int32_t most = (int32_t)rank;
  tautline_collective max = {.struct_bytes = sizeof max, .kind = TAUTLINE_COLLECTIVE_ALLREDUCE,
                             .flags = TAUTLINE_FLAG_IN_PLACE, .output = &most, .output_bytes = 4,
                             .datatype = TAUTLINE_TYPE_INT32, .op = TAUTLINE_OP_MAX};
  OK(shared_icollective, shared, comm, &max, &operation);
  await(operation);
  CHECK(most == 2);

  OK(shared_irecv, shared, WORLD, rank, 99, NULL, 0, 0, &operation);
  if (rank == 0) OK(shared_close_within, shared, 60000000000);
  else OK(shared_close, shared);
  CHECK(CALL(operation_wait, shared, operation, 0, NULL) > TAUTLINE_PENDING);
  GIVES(ERROR_CLOSED, shared_isend, shared, WORLD, next, 0, NULL, 0, 0, &send);
  if (rank % 2) sleep_on(descriptor);
  if (rank % 2) CHECK(!pthread_join(loop, NULL) && !close(descriptor));
  tautline_shared_free(shared);
  shared = NULL;
  return leave();
}
