/* What the manual's snippets need around them. The test writes each to a file, in their order. */
#include "check.h"

#include "snippet3.c"
#include "snippet4.c"

static tautline_endpoint *with_options(void) {
  tautline_endpoint *endpoint = NULL;
#include "snippet1.c"
  CHECK(endpoint);
  return endpoint;
}

static void send_hello(tautline_endpoint *endpoint) {
#include "snippet0.c"
}

int main(void) {
  tautline_endpoint *endpoint = with_options();
  tautline_path path = {.struct_bytes = sizeof path};
  double parts[2] = {1, 2}, totals[2] = {0};
  char text[6] = "";
  OK(comm_rank, endpoint, WORLD, &rank);
  if (rank == 0) send_hello(endpoint);
  if (rank == 1) {
    OK(comm_recv, endpoint, WORLD, 0, 7, text, 5, 0, NULL);
    OK(comm_path, endpoint, WORLD, 0, &path);
    CHECK(!strcmp(text, "hello") && !strcmp(path.transport, "tcp"));
  }

#include "snippet2.c"
  CHECK(totals[1] == (rank == 0 ? 4 : 0));

  CHECK(barrier_or_evict(endpoint, WORLD, &error) == TAUTLINE_OK);

  if (rank == 1) {
    /* It ends without closing, which rank 0 hears of as a failure. */
    OK(comm_recv, endpoint, WORLD, 0, 0, NULL, 0, 0, NULL);
    return leave();
  }
  tautline_failure failure = {.struct_bytes = sizeof failure};
  tautline_shared *shared;
  tautline_operation failing, send;
  OK(endpoint_share, endpoint, 0, &shared);
  OK(shared_call, shared, next_failure, &failure, &failing);
  OK(shared_isend, shared, WORLD, 1, 0, NULL, 0, 0, &send);
  OK(operation_wait, shared, failing, FOREVER, NULL);
  CHECK(failure.rank == 1);
  tautline_shared_free(shared);
  tautline_endpoint_free(endpoint);
  return leave();
}
