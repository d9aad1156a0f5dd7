/* A program with two Rust runtimes: Tautline's, and that of another static library. */
#include "check.h"

bool other_unwinds(void);

int main(void) {
  join();
  CHECK(other_unwinds());
  OK(comm_barrier, ep, WORLD);
  return leave();
}
