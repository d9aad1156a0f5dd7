/* Every collective: blocking or not, in place or not, on dense data and on data with gaps. */
#include "checks.h"
#include <complex.h>
#include <sys/mman.h>

enum { RANKS = 3, ROOT = 1, ROOM = 64, GAP = -7 };
static int started, in_place, step, out[ROOM], in[ROOM];
static MPI_Datatype type;
static MPI_Request request;

#define CALL(name, iname, ...) \
    (started ? (OK(iname(__VA_ARGS__, world, &request)), OK(MPI_Wait(&request, NO_STATUS))) : OK(name(__VA_ARGS__, world)))
#define OUT (in_place ? MPI_IN_PLACE : out)
#define IN(i) in[(i) * step]

/* Item i of rank r is 100 r + i. In place, `count` of those lie in the output, from item `at`. */
static void prepare(int at, int count) {
    EACH(i, ROOM) out[i] = 100 * rank + i / step, in[i] = GAP;
    EACH(i, in_place ? count : 0) IN(at + i) = 100 * rank + i;
}

static void in_every_form(void (*check)(void)) {
    EACH(form, 8) {
        started = form & 1, in_place = form >> 1 & 1, step = 1 + (form >> 2);
        type = step == 1 ? MPI_INT : spaced_int();
        FIGURE("form %d", form);
        check();
        CHECK(step == 1 || in[1] == GAP);
    }
}

/* The blocks are in reverse order with a gap after each, and rank 0's is empty. */
static const int counts[RANKS] = {0, 1, 2}, starts[RANKS] = {6, 4, 1};

static void moving(void) {
    int is_root = rank == ROOT;
    const void *own = is_root ? OUT : out;
    prepare(0, 0);
    CALL(MPI_Bcast, MPI_Ibcast, is_root ? out : in, 2, type, ROOT);
    CHECK(is_root || IN(1) == 101);

    prepare(2 * rank, 2);
    CALL(MPI_Gather, MPI_Igather, own, 2, type, is_root ? in : NULL, 2, is_root ? type : MPI_DATATYPE_NULL, ROOT);
    EACH(i, is_root * 2 * RANKS) CHECK(IN(i) == i / 2 * 100 + i % 2);
    prepare(2 * rank, 2);
    CALL(MPI_Allgather, MPI_Iallgather, OUT, 2, type, in, 2, type);
    EACH(i, 2 * RANKS) CHECK(IN(i) == i / 2 * 100 + i % 2);
    EACH(all, 2) {
        prepare(starts[rank], rank);
        if (all) CALL(MPI_Allgatherv, MPI_Iallgatherv, OUT, rank, type, in, counts, starts, type);
        else CALL(MPI_Gatherv, MPI_Igatherv, own, rank, type, in, is_root ? counts : NULL, starts, type, ROOT);
        if (all || is_root) CHECK(IN(1) == 200 && IN(2) == 201 && IN(3) == GAP && IN(4) == 100);
    }

    void *into = is_root && in_place ? MPI_IN_PLACE : in;
    prepare(0, 0);
    CALL(MPI_Scatter, MPI_Iscatter, is_root ? out : NULL, 2, type, into, 2, type, ROOT);
    CHECK(into != in || IN(1) == 101 + 2 * rank);
    prepare(0, 0);
    CALL(MPI_Scatterv, MPI_Iscatterv, out, counts, starts, type, into, rank, type, ROOT);
    EACH(i, into == in ? rank : 0) CHECK(IN(i) == 100 + starts[rank] + i);

    const int ones[RANKS] = {1, 1, 1}, places[RANKS] = {0, 1, 2}, bytes[RANKS] = {0, 4 * step, 8 * step};
    const MPI_Datatype types[RANKS] = {type, MPI_INT, type};
    EACH(kind, 3) {
        prepare(0, RANKS);
        if (kind == 0) CALL(MPI_Alltoall, MPI_Ialltoall, OUT, 1, type, in, 1, type);
        if (kind == 1) CALL(MPI_Alltoallv, MPI_Ialltoallv, OUT, ones, places, type, in, ones, places, type);
        if (kind == 2) CALL(MPI_Alltoallw, MPI_Ialltoallw, OUT, ones, bytes, types, in, ones, bytes, types);
        EACH(r, RANKS) CHECK(IN(r) == 100 * r + rank);
    }
    CALL(MPI_Allgather, MPI_Iallgather, NULL, 0, type, in, 0, type);
}

static void add(void *from, void *into, int *count, MPI_Datatype *its_type) {
    CHECK(*its_type == type);
    EACH(i, *count) ((int *)into)[i * step] += ((int *)from)[i * step];
}

static void reducing(void) {
    MPI_Op op = MPI_SUM;
    if (step > 1) OK(MPI_Op_create(add, started, &op));
    prepare(0, 2);
    CALL(MPI_Reduce, MPI_Ireduce, rank == ROOT ? OUT : out, rank == ROOT ? in : NULL, 2, type, op, ROOT);
    CHECK(rank != ROOT || IN(1) == 303);
    prepare(0, 2);
    CALL(MPI_Allreduce, MPI_Iallreduce, OUT, in, 2, type, op);
    CHECK(IN(0) == 300 && IN(1) == 303 && IN(2) == GAP);
    OK(MPI_Reduce_local(out, in, 2, type, op));
    CHECK(IN(1) == 304 + 100 * rank);
    prepare(0, 2);
    CALL(MPI_Scan, MPI_Iscan, OUT, in, 2, type, op);
    CHECK(IN(1) == (50 * rank + 1) * (rank + 1));
    prepare(0, 2);
    CALL(MPI_Exscan, MPI_Iexscan, OUT, in, 2, type, op);
    CHECK(rank == 0 || IN(1) == (50 * rank - 49) * rank);
    prepare(0, 2 * RANKS);
    CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, OUT, in, 2, type, op);
    CHECK(IN(1) == 303 + 6 * rank);
    prepare(0, 3);
    CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, OUT, in, counts, type, op);
    EACH(i, rank) CHECK(IN(i) == 300 + 3 * (rank - 1 + i));
    CALL(MPI_Allreduce, MPI_Iallreduce, OUT, in, 0, type, op);
    if (step > 1) OK(MPI_Op_free(&op));
}

static void data_moves(void) { in_every_form(moving); }
static void data_combines(void) { in_every_form(reducing); }

static void append_digits(void *from, void *into, int *count, MPI_Datatype *its_type) {
    int bytes, (*left)[2] = from, (*right)[2] = into;
    OK(MPI_Type_size(*its_type, &bytes));
    EACH(i, *count) right[i][0] += left[i][0] * right[i][1], right[i][1] *= left[i][1];
}

static void every_kind_of_operand(void) {
#define GIVES(ctype, type, op, own, result)                          \
    do {                                                             \
        ctype value = own;                                           \
        OK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, type, op, world)); \
        CHECK(value == (result));                                    \
    } while (0)
#define LOCATES(ctype, type)                                                          \
    EACH(most, 2) {                                                                   \
        struct { ctype value; int at; } pairs[2] = {{rank > 0, rank}, {-rank, rank}}; \
        OK(MPI_Allreduce(MPI_IN_PLACE, pairs, 2, type, most ? MPI_MAXLOC : MPI_MINLOC, world)); \
        CHECK(pairs[0].value == most && pairs[0].at == most && pairs[1].at == 2 * !most); \
    }
    GIVES(signed char, MPI_SIGNED_CHAR, MPI_MIN, 1 - rank, -1);
    GIVES(unsigned short, MPI_UNSIGNED_SHORT, MPI_MAX, 1 - rank, 65535);
    GIVES(long, MPI_LONG, MPI_PROD, rank + 2, 24);
    GIVES(unsigned char, MPI_BYTE, MPI_BXOR, 1 << rank, 7);
    GIVES(_Bool, MPI_C_BOOL, MPI_LAND, rank, 0);
    GIVES(int, MPI_INT, MPI_LXOR, 2 * rank, 0);
    GIVES(float, MPI_FLOAT, MPI_SUM, 0.5, 1.5);
    GIVES(long double, MPI_LONG_DOUBLE, MPI_SUM, rank ? 0x1p-61L : 1, 1 + 0x1p-60L);
    GIVES(long double, MPI_LONG_DOUBLE, MPI_MAX, -rank, 0);
    GIVES(float complex, MPI_C_FLOAT_COMPLEX, MPI_SUM, rank + I, 3 + 3 * I);
    GIVES(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, rank + I, -3 + I);
    GIVES(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, rank + I, -3 + I);
    LOCATES(short, MPI_SHORT_INT) LOCATES(int, MPI_2INT) LOCATES(long, MPI_LONG_INT)
    LOCATES(float, MPI_FLOAT_INT) LOCATES(double, MPI_DOUBLE_INT) LOCATES(long double, MPI_LONG_DOUBLE_INT)

    int digits[2] = {rank + 1, 10};
    MPI_Op op;
    OK(MPI_Op_create(append_digits, 0, &op));
    OK(MPI_Iallreduce(MPI_IN_PLACE, digits, 1, MPI_2INT, op, world, &request));
    OK(MPI_Op_free(&op));
    OK(MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
    CHECK(digits[0] == 123);
    OK(MPI_Ibarrier(world, &request));
    OK(MPI_Wait(&request, NO_STATUS));
}

static void add_items(void *left, void *right, int *count, MPI_Datatype *type) {
    int bytes;
    OK(MPI_Type_size(*type, &bytes));
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++) ((int *)right)[i] += ((int *)left)[i];
}

static void a_function_sees_a_freed_datatype(void) {
    int mine[2] = {1, 2}, sums[2];
    MPI_Datatype pair;
    MPI_Op add;
    MPI_Request request;
    OK(MPI_Type_contiguous(2, MPI_INT, &pair));
    OK(MPI_Type_commit(&pair));
    OK(MPI_Op_create(add_items, 1, &add));
    OK(MPI_Iallreduce(mine, sums, 1, pair, add, world, &request));
    OK(MPI_Type_free(&pair));
    OK(MPI_Wait(&request, NO_STATUS));
    CHECK(sums[0] == size && sums[1] == 2 * size);
    OK(MPI_Op_free(&add));
}

static void blocks_may_interleave(void) {
    int both[4] = {10 * rank, -1, 10 * rank + 1, -1}, counts[2] = {1, 1}, places[2] = {0, 2};
    OK(MPI_Alltoallv(both, counts, places, MPI_INT, both + 1, counts, places, MPI_INT, world));
    CHECK(both[1] == rank && both[3] == 10 + rank && both[0] == 10 * rank);
}

/* Each buffer has a block on both sides of a page that cannot be touched. */
static void gaps_are_neither_read_nor_written(void) {
    const int page = getpagesize(), far = 2 * page / sizeof(int), ones[2] = {1, 1};
    const int places[2] = {0, far}, bytes[2] = {0, 2 * page};
    const MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    int *sent = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *got = sent + 2;
    CHECK(sent != MAP_FAILED && !mprotect((char *)sent + page, page, PROT_NONE));
    EACH(form, 10) {
        int kind = form / 2;
        started = form % 2;
        FIGURE("form %d", form);
        EACH(r, 2) EACH(i, 4) sent[places[r] + i] = i ? GAP : 10 * rank + r;
        if (kind == 0) CALL(MPI_Alltoallv, MPI_Ialltoallv, sent, ones, places, MPI_INT, got, ones, places, MPI_INT);
        if (kind == 1) CALL(MPI_Alltoallw, MPI_Ialltoallw, sent, ones, bytes, types, got, ones, bytes, types);
        if (kind == 2) CALL(MPI_Allgatherv, MPI_Iallgatherv, sent + far, 1, MPI_INT, got, ones, places, MPI_INT);
        if (kind == 3) CALL(MPI_Gatherv, MPI_Igatherv, sent + far, 1, MPI_INT, got, ones, places, MPI_INT, 0);
        if (kind == 4) CALL(MPI_Scatterv, MPI_Iscatterv, sent, ones, places, MPI_INT, got, 1, MPI_INT, 0);
        EACH(r, 2) {
            const int *block = sent + places[r], gathered = 10 * r + 1;
            const int wanted[] = {10 * r + rank, 10 * r + rank, gathered, rank ? GAP : gathered, r ? GAP : rank};
            CHECK(block[0] == 10 * rank + r && block[1] == GAP && block[2] == wanted[kind] && block[3] == GAP);
        }
    }
}

static void a_fence_shows_a_freed_receive(void) {
    int sent[2] = {7, 8}, spread[3] = {0};
    MPI_Datatype gapped;
    MPI_Request request;
    MPI_Win window;
    OK(MPI_Type_vector(2, 1, 2, MPI_INT, &gapped));
    OK(MPI_Type_commit(&gapped));
    OK(MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, world, &window));
    if (rank == 0) OK(MPI_Irecv(spread, 1, gapped, 1, 0, world, &request));
    if (rank == 0) OK(MPI_Request_free(&request));
    if (rank == 1) OK(MPI_Ssend(sent, 2, MPI_INT, 0, 0, world));
    OK(MPI_Win_fence(0, window));
    OK(MPI_Win_fence(0, window));
    CHECK(rank == 1 || (spread[0] == 7 && spread[2] == 8));
    OK(MPI_Win_free(&window));
    OK(MPI_Type_free(&gapped));
}

MAIN(ROW(data_moves, RANKS, PLAIN), ROW(data_combines, RANKS, PLAIN), ROW(every_kind_of_operand, RANKS, PLAIN),
     ROW(a_function_sees_a_freed_datatype, 2, PLAIN), ROW(blocks_may_interleave, 2, PLAIN),
     ROW(gaps_are_neither_read_nor_written, 2, PLAIN), ROW(a_fence_shows_a_freed_receive, 2, PLAIN))
