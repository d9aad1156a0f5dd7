/* Every collective in both forms, communicators and groups, on three ranks. */
#include "check.h"

/* Rank r gives 10(r + 1) + 0, 1, 2 and so on. Outputs start as zeros. */
static const struct {
  uint32_t kind;
  size_t inputs, outputs;
  int32_t expected[3][6];
} CASES[] = {
    {TAUTLINE_COLLECTIVE_BARRIER, 0, 0, {{0}}},
    {TAUTLINE_COLLECTIVE_GATHER, 1, 3, {{0}, {10, 20, 30}, {0}}},
    {TAUTLINE_COLLECTIVE_GATHERV, 1, 6, {{0}, {30, 0, 20, 0, 10}, {0}}},
    {TAUTLINE_COLLECTIVE_SCATTER, 6, 2, {{20, 21}, {22, 23}, {24, 25}}},
    {TAUTLINE_COLLECTIVE_SCATTERV, 6, 1, {{20}, {21}, {22}}},
    {TAUTLINE_COLLECTIVE_ALLGATHER, 1, 3, {{10, 20, 30}, {10, 20, 30}, {10, 20, 30}}},
    {TAUTLINE_COLLECTIVE_ALLGATHERV, 1, 6, {{30, 0, 20, 0, 10}, {30, 0, 20, 0, 10}, {30, 0, 20, 0, 10}}},
    {TAUTLINE_COLLECTIVE_ALLTOALL, 3, 3, {{10, 20, 30}, {11, 21, 31}, {12, 22, 32}}},
    {TAUTLINE_COLLECTIVE_ALLTOALLV, 3, 6, {{30, 0, 20, 0, 10}, {31, 0, 21, 0, 11}, {32, 0, 22, 0, 12}}},
    {TAUTLINE_COLLECTIVE_REDUCE, 2, 2, {{0}, {60, 63}, {0}}},
    {TAUTLINE_COLLECTIVE_ALLREDUCE, 2, 2, {{60, 63}, {60, 63}, {60, 63}}},
    {TAUTLINE_COLLECTIVE_REDUCE_SCATTER, 6, 2, {{60, 63}, {66, 69}, {72, 75}}},
    {TAUTLINE_COLLECTIVE_REDUCE_SCATTERV, 3, 1, {{60}, {63}, {66}}},
    {TAUTLINE_COLLECTIVE_SCAN, 1, 1, {{10}, {30}, {60}}},
    {TAUTLINE_COLLECTIVE_EXCLUSIVE_SCAN, 1, 1, {{0}, {10}, {30}}},
};

static void run(const tautline_collective *collective, bool blocking) {
  tautline_request request;
  if (blocking) {
    OK(comm_collective, ep, WORLD, collective);
  } else {
    OK(comm_icollective, ep, WORLD, collective, &request);
    finish(request);
  }
}

/* Joins decimal digits, so that the order of the operands shows. */
static void append(const void *left, void *right, size_t count, void *base) {
  for (size_t i = 0; i < count; i++) {
    int64_t shift = 1, *tail = (int64_t *)right + i;
    while (shift <= *tail) shift *= *(int *)base;
    *tail += ((const int64_t *)left)[i] * shift;
  }
}

static void every_kind(bool blocking) {
  const size_t lengths[] = {4, 4, 4}, backwards[] = {16, 8, 0};
  for (size_t c = 0; c < sizeof CASES / sizeof *CASES; c++) {
    int32_t in[6], out[6] = {0};
    for (int i = 0; i < 6; i++) in[i] = 10 * ((int)rank + 1) + i;
    run(&(tautline_collective){.struct_bytes = sizeof(tautline_collective), .kind = CASES[c].kind,
                               .root = 1, .input = in, .input_bytes = 4 * CASES[c].inputs,
                               .output = out, .output_bytes = 4 * CASES[c].outputs,
                               .datatype = TAUTLINE_TYPE_INT32, .op = TAUTLINE_OP_SUM,
                               .block_count = 3, .input_lengths = lengths,
                               .output_lengths = lengths, .output_offsets = backwards},
        blocking);
    CHECK(!memcmp(out, CASES[c].expected[rank], sizeof out));
  }

  int64_t digits = (int64_t)rank + 1;
  int base = 10;
  tautline_collective own = {.struct_bytes = sizeof own, .kind = TAUTLINE_COLLECTIVE_SCAN,
                             .flags = TAUTLINE_FLAG_IN_PLACE, .output = &digits, .output_bytes = 8,
                             .combine = append, .element_bytes = 8, .context = &base};
  run(&own, blocking);
  CHECK(digits == ((int64_t[]){1, 12, 123})[rank]);
  own.kind = TAUTLINE_COLLECTIVE_BROADCAST;
  own.root = 2;
  run(&own, blocking);
  CHECK(digits == 123);
}

/* Checks a communicator's size and this rank's place in it, uses it and frees it. */
static void expect(tautline_comm comm, size_t wanted_rank, size_t wanted_size) {
  size_t own, root = wanted_rank;
  double members = 1;
  OK(comm_rank, ep, comm, &own);
  OK(comm_allreduce, ep, comm, &members, sizeof members, TAUTLINE_TYPE_DOUBLE, TAUTLINE_OP_SUM);
  OK(comm_broadcast, ep, comm, 0, &root, sizeof root);
  CHECK(own == wanted_rank && members == wanted_size && root == 0);
  OK(comm_free, ep, comm);
  GIVES(ERROR_STALE, comm_barrier, ep, comm);
}

static void communicators(void) {
  tautline_comm made;
  tautline_group all, ends, middle, other;
  size_t number;
  uint32_t likeness;
  OK(comm_duplicate, ep, WORLD, &made);
  expect(made, rank, 3);
  OK(comm_split_by_host, ep, WORLD, -(int64_t)rank, &made);
  expect(made, 2 - rank, 3);
  OK(comm_split, ep, WORLD, rank ? 7 : -1, 0, &made);
  if (rank) expect(made, rank - 1, 2);
  else CHECK(made == TAUTLINE_NONE);

  OK(comm_group, ep, WORLD, &all);
  OK(group_include, ep, all, ((size_t[]){2, 0}), 2, &ends);
  OK(group_rank, ep, ends, &number);
  CHECK(number == ((size_t[]){1, TAUTLINE_NO_RANK, 0})[rank]);
  OK(comm_create, ep, WORLD, ends, &made);
  if (rank == 1) {
    CHECK(made == TAUTLINE_NONE);
  } else {
    expect(made, number, 2);
    OK(comm_create_among, ep, WORLD, ends, 5, &made);
    expect(made, number, 2);
  }
  OK(group_exclude, ep, all, ((size_t[]){2, 0}), 2, &middle);
  OK(group_translate, ep, middle, 0, all, &number);
  CHECK(number == 1);
  OK(group_union, ep, ends, middle, &other);
  OK(group_compare, ep, other, all, &likeness);
  CHECK(likeness == TAUTLINE_LIKENESS_SIMILAR);
  OK(group_difference, ep, all, ends, &other);
  OK(group_compare, ep, other, middle, &likeness);
  CHECK(likeness == TAUTLINE_LIKENESS_IDENTICAL);
  OK(group_intersection, ep, ends, middle, &other);
  OK(group_size, ep, other, &number);
  CHECK(number == 0);
  OK(group_free, ep, other);
  GIVES(ERROR_STALE, group_size, ep, other, &number);
}

int main(void) {
  join();
  every_kind(true);
  every_kind(false);
  communicators();
  OK(comm_barrier, ep, WORLD);
  return leave();
}
