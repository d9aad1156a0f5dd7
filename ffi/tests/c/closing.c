/* Closing or freeing an endpoint finishes a send from an exported region before it frees that. */
#include "check.h"

enum { BYTES = 4 << 20 };

int main(void) {
  join();
  if (rank == 0) {
    unsigned char *in = malloc(BYTES);
    tautline_failure failure = {.struct_bytes = sizeof failure};
    OK(comm_barrier, ep, WORLD);
    /* This gives the senders time to be closing. */
    GIVES(PENDING, endpoint_wait_failure, ep, 200 * MILLISECOND, &failure);
    for (size_t from = 1; from < size; from++) {
      OK(comm_recv, ep, WORLD, from, 0, in, BYTES, 0, NULL);
      CHECK(in[0] == from && !memcmp(in, in + 1, BYTES - 1));
    }
    free(in);
    return leave();
  }
  unsigned char key[TAUTLINE_MAX_BLOB_BYTES];
  void *memory;
  size_t bytes;
  tautline_region region;
  tautline_request request;
  OK(region_allocate, ep, BYTES, &memory, &region);
  OK(region_export, ep, region, 0, key, sizeof key, &bytes);
  OK(comm_isend, ep, WORLD, 0, 0, memset(memory, (int)rank, BYTES), BYTES, 0, &request);
  OK(comm_barrier, ep, WORLD);
  if (rank == 2) {
    tautline_endpoint_free(ep);
    ep = NULL;
  }
  return leave();
}
