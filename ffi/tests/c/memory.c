/* A process that may not grow gets an error, and its endpoint goes on working. */
#include "check.h"
#include <sys/resource.h>

enum { MANY = 1 << 24 };

static void limit_growth(long bytes) {
  long pages;
  struct rlimit limit;
  FILE *sizes = fopen("/proc/self/statm", "r");
  CHECK(fscanf(sizes, "%ld", &pages) == 1 && !fclose(sizes) && !getrlimit(RLIMIT_AS, &limit));
  limit.rlim_cur = pages * sysconf(_SC_PAGESIZE) + bytes;
  CHECK(!setrlimit(RLIMIT_AS, &limit));
}

int main(void) {
  void *zeros = calloc(MANY, sizeof(tautline_slice));
  tautline_collective swap = {.struct_bytes = sizeof swap, .kind = TAUTLINE_COLLECTIVE_ALLTOALLV,
                              .block_count = MANY, .input_lengths = zeros};
  tautline_group *groups = zeros, *made = groups;
  tautline_request request;
  join();
  limit_growth(16 << 20);
  GIVES(ERROR_OUT_OF_MEMORY, comm_isend_gathered, ep, WORLD, 0, 0, zeros, MANY, 0, &request);
  SAYS("no memory");
  GIVES(ERROR_OUT_OF_MEMORY, comm_collective, ep, WORLD, &swap);

  while (CALL(comm_group, ep, WORLD, made) == TAUTLINE_OK) made++;
  CHECK(error.result == TAUTLINE_ERROR_OUT_OF_MEMORY && made - groups > 1000);
  while (made > groups) OK(group_free, ep, *--made);
  OK(comm_group, ep, WORLD, made);
  OK(comm_barrier, ep, WORLD);
  return leave();
}
