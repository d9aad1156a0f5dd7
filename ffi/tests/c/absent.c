/* Rank 2 polls, but enters neither a fence nor a barrier. It is named, and evicted. */
#include "check.h"

int main(void) {
  tautline_failure failure = {.struct_bytes = sizeof failure};
  tautline_window window;
  tautline_request request;
  size_t absent[3], count;
  uint8_t flags[3];
  static uint64_t memory;
  join();
  OK(window_create, ep, WORLD, &memory, sizeof memory, &window);
  OK(comm_barrier, ep, WORLD); /* No rank gives the window up while another still creates it. */
  if (rank == 2) {
    while (CALL(endpoint_wait_failure, ep, 0, &failure)) poll(NULL, 0, 5);
    tautline_endpoint_free(ep);
    ep = NULL;
    return leave();
  }
  OK(window_set_timeout, ep, window, 100 * MILLISECOND);
  CHECK(CALL(window_fence, ep, window, 0) != TAUTLINE_OK);
  OK(comm_set_timeout, ep, WORLD, 100 * MILLISECOND);
  CHECK(CALL(comm_barrier, ep, WORLD) != TAUTLINE_OK);
  if (rank == 0) {
    GIVES(ERROR_POINTER, comm_absent_ranks, ep, WORLD, FOREVER, NULL, 3, &count);
    OK(window_absent_ranks, ep, window, 1000 * MILLISECOND, absent, 3, &count);
    CHECK(count == 1 && absent[0] == 2);
    GIVES(ERROR_INVALID, comm_iabsent_ranks, ep, WORLD, FOREVER, flags, 2, &request);
    OK(comm_iabsent_ranks, ep, WORLD, 1000 * MILLISECOND, flags, 3, &request);
    OK(comm_absent_ranks, ep, WORLD, 1000 * MILLISECOND, absent, 3, &count);
    finish(request);
    CHECK(count == 1 && absent[0] == 2 && !memcmp(flags, "\0\0\1", 3));
    OK(comm_evict, ep, WORLD, absent[0]);
  }
  OK(endpoint_wait_failure, ep, FOREVER, &failure);
  CHECK(failure.rank == 2);
  /* The evicted rank hangs up on rank 1, which may see that before it reads rank 0's notice. */
  CHECK(failure.cause == TAUTLINE_CAUSE_EVICTED ||
        (rank == 1 && failure.cause == TAUTLINE_CAUSE_UNREACHABLE));
  return leave();
}
