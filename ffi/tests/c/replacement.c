/* Rank 2 dies and is started again. A send follows it, and the job is repaired. */
#include "check.h"

int main(void) {
  const size_t everyone[] = {0, 1, 2};
  tautline_comm following, repaired;
  uint32_t incarnation;
  char text[6];
  join();
  OK(endpoint_incarnation, ep, &incarnation);
  OK(endpoint_create_redirecting, ep, 1, everyone, 3, FOREVER, &following);
  if (rank == 0) OK(comm_send, ep, following, 2, 0, "again", 6, 0);
  if (rank == 2 && incarnation == 0) {
    OK(comm_probe, ep, following, 0, 0, 0, FOREVER, NULL, NULL);
    raise(SIGKILL);
  }
  if (rank == 2) {
    OK(comm_recv, ep, following, 0, 0, text, sizeof text, 0, NULL);
    CHECK(!strcmp(text, "again"));
  } else {
    tautline_failure failure = {.struct_bytes = sizeof failure};
    OK(endpoint_wait_failure, ep, FOREVER, &failure);
    OK(endpoint_wait_replacement, ep, 2, FOREVER, &incarnation);
  }
  CHECK(incarnation == 1);
  OK(endpoint_repair, ep, FOREVER, &repaired);
  uint64_t sum = rank;
  OK(comm_allreduce, ep, repaired, &sum, sizeof sum, TAUTLINE_TYPE_UINT64, TAUTLINE_OP_SUM);
  CHECK(sum == 3);
  return leave();
}
