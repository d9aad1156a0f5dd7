/* Every predefined operation on every type, whole, at any alignment, on both kinds of window. */
#include "checks.h"

#include <complex.h>
#include <stdbool.h>
#include <stddef.h>

/* Enough elements for several frames, and a margin on each side that nothing may touch. */
/* An emulated card is slow, so scripts/test-verbs has the work divided. */
#ifndef DIVISOR
#define DIVISOR 1
#endif

enum { MOST = 700, COUNT = MOST / DIVISOR, MARGIN = 16, ROOM = 32 * MOST + 2 * MARGIN, GUARD = 0x5a };
static MPI_Win win;
static unsigned char *base;

static void on_both_kinds(void (*check)(void)) {
    EACH(allocated, 2) {
        if (allocated) OK(MPI_Win_allocate(ROOM, 1, MPI_INFO_NULL, world, &base, &win));
        else OK(MPI_Win_create(base = malloc(ROOM), ROOM, 1, MPI_INFO_NULL, world, &win));
        OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
        memset(base, 0, ROOM);
        OK(MPI_Barrier(world));
        check();
        OK(MPI_Win_free(&win));
    }
}

/* Each rank's elements start as `first`, get `operand` from the other rank, and must then be
 * `wanted`. These are expressions in `i`. `SAME` compares two elements. */
#define TRY(T, type, op, SAME, first, operand, wanted)                                                 \
    EACH(skew, 2) {                                                                                    \
        static T mine[COUNT], seen[COUNT];                                                             \
        int at = MARGIN + 3 * skew, end = at + sizeof mine;                                            \
        memset(base, GUARD, ROOM);                                                                     \
        EACH(i, COUNT) mine[i] = first;                                                                \
        OK(MPI_Win_fence(0, win));                                                                     \
        OK(MPI_Accumulate(mine, COUNT, type, 1 - rank, at, COUNT, type, MPI_REPLACE, win));            \
        OK(MPI_Win_fence(0, win));                                                                     \
        EACH(i, COUNT) mine[i] = operand;                                                              \
        OK(MPI_Get_accumulate(mine, COUNT, type, seen, COUNT, type, 1 - rank, at, COUNT, type, op, win)); \
        OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));                                                    \
        EACH(i, COUNT) {                                                                               \
            T found, before = first, after = wanted;                                                   \
            memcpy(&found, base + at + i * sizeof found, sizeof found);                                \
            CHECK(SAME(seen[i], before) && SAME(found, after));                                        \
        }                                                                                              \
        EACH(i, ROOM) CHECK(base[i] == GUARD || (i >= at && i < end));                                 \
    }
#define EQUAL(a, b) ((a) == (b))
#define SAME_PAIR(a, b) ((a).value == (b).value && (a).index == (b).index)

#define REAL(T, type)                                   \
    TRY(T, type, MPI_SUM, EQUAL, i % 9, 2, i % 9 + 2)   \
    TRY(T, type, MPI_PROD, EQUAL, i % 9, 3, i % 9 * 3)  \
    TRY(T, type, MPI_MIN, EQUAL, i % 3, 1, i % 3 > 0)   \
    TRY(T, type, MPI_MAX, EQUAL, i % 3, 1, 1 + i % 3 / 2)
#define LOGICAL(T, type)                                      \
    TRY(T, type, MPI_LAND, EQUAL, i % 2, i / 2 % 2, i % 4 == 3) \
    TRY(T, type, MPI_LOR, EQUAL, i % 2, i / 2 % 2, i % 4 != 0)  \
    TRY(T, type, MPI_LXOR, EQUAL, i % 2, i / 2 % 2, i % 4 == 1 || i % 4 == 2)
#define BITS(T, type)                                   \
    TRY(T, type, MPI_BAND, EQUAL, i % 16, 6, i % 16 & 6) \
    TRY(T, type, MPI_BOR, EQUAL, i % 16, 6, i % 16 | 6)  \
    TRY(T, type, MPI_BXOR, EQUAL, i % 16, 6, i % 16 ^ 6)
#define COMPLEX(T, type)                                          \
    TRY(T, type, MPI_SUM, EQUAL, i + I, 2 + 3 * I, i + 2 + 4 * I) \
    TRY(T, type, MPI_PROD, EQUAL, i + I, 2 + 3 * I, 2 * i - 3 + (3 * i + 2) * I)
/* The present value is below, equal to or above 1, and its index is below or above 5. */
#define PAIR(V, type)                                                                              \
    {                                                                                              \
        typedef struct { V value; int index; } P;                                                  \
        P one = {1, 5};                                                                            \
        TRY(P, type, MPI_MINLOC, SAME_PAIR, ((P){i % 3, i % 2 * 9}), one,                          \
            (i % 3 == 0 || i % 6 == 4 ? (P){i % 3, i % 2 * 9} : one))                              \
        TRY(P, type, MPI_MAXLOC, SAME_PAIR, ((P){i % 3, i % 2 * 9}), one,                          \
            (i % 3 == 2 || i % 6 == 4 ? (P){i % 3, i % 2 * 9} : one))                              \
        TRY(P, type, MPI_NO_OP, SAME_PAIR, ((P){i, -i}), one, ((P){i, -i}))                        \
        EACH(i, COUNT) EACH(byte, (int)sizeof(P)) {                                                \
            int index = offsetof(P, index);                                                        \
            bool is_data = byte < (int)sizeof(V) || (byte >= index && byte < index + (int)sizeof(int)); \
            CHECK(is_data || base[MARGIN + 3 + i * sizeof(P) + byte] == GUARD);                    \
        }                                                                                          \
    }

static void numbers(void) {
    REAL(signed char, MPI_SIGNED_CHAR) REAL(unsigned short, MPI_UNSIGNED_SHORT) REAL(long, MPI_LONG)
    REAL(float, MPI_FLOAT) REAL(double, MPI_DOUBLE) REAL(long double, MPI_LONG_DOUBLE)
    LOGICAL(bool, MPI_C_BOOL) LOGICAL(int, MPI_INT)
    BITS(unsigned char, MPI_BYTE) BITS(unsigned long, MPI_UNSIGNED_LONG)
}

static void compounds(void) {
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX)
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX)
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    PAIR(short, MPI_SHORT_INT) PAIR(int, MPI_2INT) PAIR(long, MPI_LONG_INT)
    PAIR(float, MPI_FLOAT_INT) PAIR(double, MPI_DOUBLE_INT) PAIR(long double, MPI_LONG_DOUBLE_INT)
}

/* All ranks update and fetch the same elements, whose two parts are always equal. */
static void contended(void) {
    enum { FEW = 64, ROUNDS = 150 / DIVISOR, PAIRS = 2048, SHORTS = 4096 };
    static double complex ones[FEW], sums[FEW];
    static struct { double value; int index; } pairs[FEW], seen[FEW];
    static struct { short value; int index; } shorts[FEW], found[FEW];
    EACH(i, FEW) {
        ones[i] = 1 + I;
        pairs[i].value = pairs[i].index = shorts[i].value = shorts[i].index = rank + 1;
    }
    OK(MPI_Win_lock_all(0, win));
    EACH(round, ROUNDS) {
        MPI_Datatype type = MPI_C_DOUBLE_COMPLEX;
        OK(MPI_Get_accumulate(ones, FEW, type, sums, FEW, type, 0, 4, FEW, type, MPI_SUM, win));
        type = MPI_DOUBLE_INT;
        OK(MPI_Get_accumulate(pairs, 4, type, seen, 4, type, 0, PAIRS, 4, type, MPI_REPLACE, win));
        type = MPI_SHORT_INT;
        OK(MPI_Get_accumulate(shorts, 4, type, found, 4, type, 0, SHORTS, 4, type, MPI_REPLACE, win));
        OK(MPI_Win_flush(0, win));
        EACH(i, FEW) CHECK(creal(sums[i]) == cimag(sums[i]));
        EACH(i, FEW) CHECK(seen[i].value == seen[i].index && found[i].value == found[i].index);
    }
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Barrier(world));
    memcpy(sums, base + 4, sizeof sums);
    EACH(i, FEW) CHECK(rank != 0 || sums[i] == ROUNDS * size * (1 + I));
}

static void refused(void) {
    float real = 0;
    double complex z = 0;
    int pair[2] = {0, 0};
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(&z, 1, MPI_C_DOUBLE_COMPLEX, 0, 0, 1, MPI_C_DOUBLE_COMPLEX, MPI_MAX, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(pair, 1, MPI_2INT, 0, 0, 1, MPI_2INT, MPI_SUM, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(pair, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_MAXLOC, win));
    FAILS(MPI_ERR_TYPE, MPI_Accumulate(pair, 1, MPI_INT, 0, 0, 1, MPI_SHORT_INT, MPI_MAXLOC, win));
    FAILS(MPI_ERR_TYPE, MPI_Compare_and_swap(&real, &real, pair, MPI_FLOAT, 0, 0, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    CHECK(win != MPI_WIN_NULL);
    OK(MPI_Win_unlock(0, win));
}

/* Rank 1 never flushes rank 0, and waits for the answer in one of two ways. */
static void unflushed(void) {
    volatile int *cells = (int *)base;
    int one = 1;
    OK(MPI_Win_lock_all(0, win));
    EACH(by_message, 2) {
        MPI_Aint at = by_message * sizeof one;
        if (rank == 1) OK(MPI_Accumulate(&one, 1, MPI_INT, 0, at, 1, MPI_INT, MPI_REPLACE, win));
        if (rank == 1 && by_message) OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, world, NO_STATUS));
        else while (!cells[by_message]) OK(MPI_Win_sync(win));
        if (rank == 0 && by_message) OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, world));
        else if (rank == 0) OK(MPI_Put(&one, 1, MPI_INT, 1, at, 1, MPI_INT, win));
    }
    OK(MPI_Win_unlock_all(win));
}

static void every_operation_on_numbers(void) { on_both_kinds(numbers); }
static void every_operation_on_complex_numbers_and_pairs(void) { on_both_kinds(compounds); }
static void elements_stay_whole(void) { on_both_kinds(contended); }
static void wrong_calls_are_refused(void) { on_both_kinds(refused); }
static void accesses_arrive_without_a_flush(void) { on_both_kinds(unflushed); }

MAIN(ROW(every_operation_on_numbers, 2, PLAIN), ROW(every_operation_on_complex_numbers_and_pairs, 2, PLAIN),
     ROW(elements_stay_whole, 3, PLAIN), ROW(wrong_calls_are_refused, 2, PLAIN),
     ROW(accesses_arrive_without_a_flush, 2, PLAIN))
