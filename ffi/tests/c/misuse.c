/* Mistakes get an error that names them, and change nothing. */
#include "check.h"

static void pointers(void) {
  size_t number = 7, two[2];
  tautline_operation operation;
  GIVES(ERROR_POINTER, comm_rank, NULL, WORLD, &number);
  SAYS("`endpoint` is null");
  CHECK(number == 7 && error.rank == TAUTLINE_NO_RANK);
  CHECK(tautline_comm_rank(ep, WORLD, NULL, NULL) == TAUTLINE_ERROR_POINTER);
  GIVES(ERROR_POINTER, comm_rank, ep, WORLD, (size_t *)((char *)two + 1));
  GIVES(ERROR_POINTER, endpoint_init, NULL, NULL);
  GIVES(ERROR_POINTER, comm_send, ep, WORLD, 0, 0, NULL, 1, 0);
  GIVES(ERROR_POINTER, comm_isend, ep, WORLD, 0, 0, "a", 1, 0, NULL);
  GIVES(ERROR_POINTER, comm_collective, ep, WORLD, NULL);
  GIVES(ERROR_POINTER, comm_agree, ep, WORLD, NULL);
  GIVES(ERROR_POINTER, shared_call, NULL, NULL, NULL, &operation);
  GIVES(PENDING, comm_probe, ep, WORLD, 0, 0, 0, 0, NULL, NULL);
  tautline_endpoint_free(NULL);
  tautline_shared_free(NULL);
}

static void values(void) {
  int32_t data[2] = {0};
  void *memory;
  tautline_region region;
  GIVES(ERROR_INVALID, comm_send, ep, WORLD, 0, 0, data, SIZE_MAX, 0);
  GIVES(ERROR_INVALID, comm_send, ep, WORLD, TAUTLINE_ANY_SOURCE, 0, data, 4, 0);
  GIVES(ERROR_INVALID, comm_send, ep, WORLD, 0, 0, data, 4, TAUTLINE_FLAG_ANY_TAG);
  SAYS("flags");
  GIVES(ERROR_INVALID, comm_sendrecv, ep, WORLD, 0, 0, data, 8, 0, 0, data + 1, 4, 0, NULL);
  SAYS("overlap");
  GIVES(ERROR_INVALID, comm_allreduce, ep, WORLD, data, 8, 0, TAUTLINE_OP_SUM);
  GIVES(ERROR_INVALID, comm_allreduce, ep, WORLD, data, 8, TAUTLINE_TYPE_FLOAT, TAUTLINE_OP_BIT_OR);
  GIVES(ERROR_INVALID, comm_collective, ep, WORLD,
        &(tautline_collective){.struct_bytes = sizeof(tautline_collective)});
  GIVES(ERROR_INVALID, comm_free, ep, WORLD);
  CHECK(CALL(region_allocate, ep, SIZE_MAX, &memory, &region) != TAUTLINE_OK);
  CHECK(error.result != TAUTLINE_ERROR_INTERNAL);
  CHECK(!strcmp(tautline_result_name(TAUTLINE_ERROR_STALE), "stale handle"));
  CHECK(!strcmp(tautline_result_name(-5), "unknown result") && strchr(tautline_version(), '.'));
}

static void settings(void) {
  char name[2001] = "";
  tautline_endpoint *other = NULL;
  tautline_setting setting = {"transprot", "tcp"};
  tautline_options options = {.struct_bytes = sizeof options, .settings = &setting, .setting_count = 1};
  GIVES(ERROR_INVALID, endpoint_open_alone, &options, &other);
  SAYS("no secret");
  GIVES(ERROR_INVALID, endpoint_init, &options, &other);
  SAYS("did you mean TAUTLINE_TRANSPORT?");
  for (int i = 0; i < 1000; i++) strcat(name, "\xc3\xa9");
  setting.name = name;
  GIVES(ERROR_INVALID, endpoint_init, &options, &other);
  CHECK(strlen(error.message) > 950 && error.message[strlen(error.message) - 1] == '\xa9');
  CHECK(!other);
}

static void other_versions(void) {
  struct { tautline_collective known; uint64_t later; } newer = {{.kind = TAUTLINE_COLLECTIVE_BARRIER}, 0};
  GIVES(ERROR_INVALID, comm_collective, ep, WORLD, &newer.known);
  SAYS("struct_bytes");
  newer.known.struct_bytes = sizeof newer;
  OK(comm_collective, ep, WORLD, &newer.known);
  newer.later = 1;
  GIVES(ERROR_INVALID, comm_collective, ep, WORLD, &newer.known);
  newer.known.struct_bytes = offsetof(tautline_collective, root);
  newer.known.output_bytes = SIZE_MAX;
  OK(comm_collective, ep, WORLD, &newer.known);

  struct { tautline_counters known; uint64_t later; } filled = {{.errors = 77}, 77};
  filled.known.struct_bytes = offsetof(tautline_counters, errors);
  OK(comm_counters, ep, WORLD, 0, &filled.known);
  CHECK(filled.known.errors == 77);
  filled.known.struct_bytes = sizeof filled;
  OK(comm_counters, ep, WORLD, 0, &filled.known);
  CHECK(filled.known.errors != 77 && !filled.later && filled.known.struct_bytes == sizeof filled);
}

static void stale_handles(void) {
  tautline_request ended, open;
  tautline_queue queue;
  tautline_window window;
  size_t count;
  OK(comm_isend, ep, WORLD, 0, 1, NULL, 0, 0, &ended);
  finish(ended);
  OK(comm_irecv, ep, WORLD, 0, 2, NULL, 0, 0, &open);
  GIVES(ERROR_STALE, request_wait, ep, ended, 0, NULL);
  GIVES(ERROR_STALE, request_cancel, ep, ended);
  GIVES(ERROR_STALE, request_wait, ep, TAUTLINE_NONE, 0, NULL);
  OK(queue_create, ep, &queue);
  GIVES(ERROR_STALE, request_wait, ep, queue, 0, NULL);
  OK(queue_free, ep, queue);
  GIVES(ERROR_STALE, queue_push, ep, queue, open, 0);
  GIVES(PENDING, request_wait, ep, open, 0, NULL);

  /* Closing ends all that is left open. */
  OK(queue_create, ep, &queue);
  OK(queue_push, ep, queue, open, 0);
  OK(comm_irecv, ep, WORLD, 0, 2, NULL, 0, 0, &open);
  OK(comm_probe, ep, WORLD, 0, 1, 0, 0, NULL, &ended);
  OK(window_allocate, ep, WORLD, 8, &window);
  OK(endpoint_close, ep);
  GIVES(ERROR_CLOSED, endpoint_close, ep);
  GIVES(ERROR_CLOSED, comm_size, ep, WORLD, &count);
  GIVES(ERROR_CLOSED, request_wait, ep, open, 0, NULL);
  GIVES(ERROR_CLOSED, queue_size, ep, queue, &count);
  GIVES(ERROR_CLOSED, window_sync, ep, window);
  tautline_endpoint_free(ep);
  ep = NULL;
}

int main(void) {
  join();
  pointers();
  values();
  settings();
  other_versions();
  stale_handles();
  return leave();
}
