/* Of four ranks, one dies and one is evicted. The other two carry on. */
#include "check.h"

int main(void) {
  tautline_failure failure = {.struct_bytes = sizeof failure};
  tautline_request request;
  tautline_comm three, two;
  size_t failed, count;
  uint64_t flag;
  bool revoked;
  join();
  GIVES(PENDING, endpoint_wait_failure, ep, 0, &failure);
  if (rank == 3) {
    for (size_t other = 0; other < 3; other++) OK(comm_recv, ep, WORLD, other, 0, NULL, 0, 0, NULL);
    raise(SIGKILL);
  }
  OK(comm_irecv, ep, WORLD, TAUTLINE_ANY_SOURCE, 1, NULL, 0, 0, &request);
  OK(comm_send, ep, WORLD, 3, 0, NULL, 0, 0);
  GIVES(INTERRUPTED, request_wait, ep, request, FOREVER, NULL);
  OK(endpoint_wait_failure, ep, FOREVER, &failure);
  CHECK(failure.comm == WORLD && failure.rank == 3 && failure.cause == TAUTLINE_CAUSE_CRASHED);
  CHECK(failure.address_bytes > 0 && failure.detail[0] && failure.struct_bytes == sizeof failure);
  GIVES(ERROR_RANK_FAILED, comm_send, ep, WORLD, 3, 0, NULL, 0, 0);
  CHECK(error.rank == 3 && error.cause == failure.cause && error.delivery == TAUTLINE_DELIVERY_UNDELIVERED);
  GIVES(PENDING, endpoint_wait_replacement, ep, 3, 0, &(uint32_t){0});
  OK(comm_failed_ranks, ep, WORLD, &failed, 1, &count);
  CHECK(count == 1 && failed == 3);

  flag = ~(UINT64_C(1) << rank);
  GIVES(ERROR_RANK_FAILED, comm_agree, ep, WORLD, &flag);
  CHECK(flag == ~UINT64_C(7));
  OK(comm_acknowledge_failed, ep, WORLD, size, &count);
  CHECK(count == 1);
  GIVES(PENDING, request_wait, ep, request, 0, NULL);
  tautline_request agreement;
  flag = rank ? 3 : 6;
  OK(comm_iagree, ep, WORLD, &flag, &agreement);
  finish(agreement);
  CHECK(flag == 2);

  if (rank == 0) OK(comm_revoke, ep, WORLD);
  GIVES(ERROR_REVOKED, request_wait, ep, request, FOREVER, NULL);
  OK(comm_is_revoked, ep, WORLD, &revoked);
  CHECK(revoked);
  OK(comm_shrink, ep, WORLD, &three);
  if (rank == 2) {
    OK(comm_send, ep, three, 0, 0, NULL, 0, 0);
    OK(endpoint_wait_failure, ep, FOREVER, &failure);
    raise(SIGKILL);
  }
  if (rank == 0) {
    OK(comm_recv, ep, three, 2, 0, NULL, 0, 0, NULL);
    OK(comm_evict, ep, three, 2);
    OK(endpoint_wait_failure, ep, FOREVER, &failure);
    CHECK(failure.rank == 2 && failure.cause == TAUTLINE_CAUSE_EVICTED);
  }
  OK(comm_shrink, ep, three, &two);
  OK(comm_size, ep, two, &count);
  CHECK(count == 2);
  OK(comm_barrier, ep, two);
  return leave();
}
