// Throws from the callback that its argument names. It must never get to its handler.
#include <tautline.h>

#include <cstdio>
#include <cstring>

static void combine(const void *, void *, size_t, void *) { throw 1; }
static tautline_result call(tautline_endpoint *, void *, tautline_error *) { throw 2; }

int main(int, char **argv) try {
  tautline_endpoint *endpoint;
  if (tautline_endpoint_init(nullptr, &endpoint, nullptr)) return 2;
  if (!std::strcmp(argv[1], "combine")) {
    int part = 1, total;
    tautline_collective sum = {};
    sum.struct_bytes = sizeof sum;
    sum.kind = TAUTLINE_COLLECTIVE_ALLREDUCE;
    sum.input = &part;
    sum.output = &total;
    sum.input_bytes = sum.output_bytes = sum.element_bytes = sizeof part;
    sum.combine = combine;
    return tautline_comm_collective(endpoint, TAUTLINE_WORLD, &sum, nullptr);
  }
  tautline_shared *shared;
  tautline_operation operation;
  bool idle;
  tautline_endpoint_share(endpoint, TAUTLINE_FLAG_NO_THREAD, &shared, nullptr);
  tautline_shared_call(shared, call, nullptr, &operation, nullptr);
  return tautline_shared_turn(shared, &idle, nullptr);
} catch (int) {
  std::puts("caught");
}
