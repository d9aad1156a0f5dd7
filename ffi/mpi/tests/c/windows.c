/* Windows over the program's memory and the library's. */
#include "checks.h"

enum { RANKS = 3 };
static MPI_Win win;
static int *base, right, left;

static void on_both_kinds(void (*check)(void)) {
    right = (rank + 1) % size, left = (rank + size - 1) % size;
    EACH(allocated, 2) {
        int flag, *flavor;
        MPI_Aint bytes = 2 * LARGE * sizeof(int), *its_bytes;
        if (allocated) OK(MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, world, &base, &win));
        else OK(MPI_Win_create(base = malloc(bytes), bytes, sizeof(int), MPI_INFO_NULL, world, &win));
        OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
        OK(MPI_Win_get_attr(win, MPI_WIN_SIZE, &its_bytes, &flag));
        OK(MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &flag));
        CHECK(*its_bytes == bytes && *flavor == (allocated ? MPI_WIN_FLAVOR_ALLOCATE : MPI_WIN_FLAVOR_CREATE));
        memset(base, 0, bytes);
        OK(MPI_Barrier(world));
        check();
        OK(MPI_Win_free(&win));
    }
}

static void fenced(void) {
    int *data = ints(2 * LARGE, rank, 1), *got = ints(2 * LARGE, -1, 0);
    MPI_Datatype spaced = spaced_int();
    OK(MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
    OK(MPI_Put(data, LARGE, MPI_INT, right, LARGE, LARGE, MPI_INT, win));
    OK(MPI_Put(data, 50, MPI_INT, right, 0, 50, spaced, win));
    OK(MPI_Put(data, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win));
    OK(MPI_Put(NULL, 0, MPI_INT, right, 0, 0, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    CHECK(base[2 * LARGE - 1] == left + LARGE - 1 && base[98] == left + 49 && base[97] == 0);
    OK(MPI_Get(got, LARGE, spaced, right, LARGE, LARGE, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    EACH(i, LARGE) CHECK(got[2 * i] == rank + i && got[2 * i + 1] == -1);
    OK(MPI_Accumulate(data, 3, spaced, 0, 101, 3, spaced, MPI_SUM, win));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    CHECK(rank != 0 || (base[101] == 3 && base[102] == 0 && base[105] == 15));
}

static void locked(void) {
    int one = 1, zero = 0, mine = rank + 1, earlier, seen[4], winners;
    MPI_Request request;
    EACH(round, 20) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
        OK(MPI_Rget(&earlier, 1, MPI_INT, 0, 0, 1, MPI_INT, win, &request));
        OK(MPI_Wait(&request, NO_STATUS));
        earlier++;
        OK(MPI_Put(&earlier, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
        OK(MPI_Win_unlock(0, win));
    }
    OK(MPI_Barrier(world));
    OK(MPI_Win_lock_all(0, win));
    EACH(round, 20) {
        OK(MPI_Fetch_and_op(&one, &earlier, MPI_INT, 0, 1, MPI_SUM, win));
        OK(MPI_Win_flush_local(0, win));
    }
    OK(MPI_Compare_and_swap(&mine, &zero, &earlier, MPI_INT, 0, 2, win));
    OK(MPI_Rput(&size, 1, MPI_INT, right, 3, 1, MPI_INT, win, &request));
    OK(MPI_Win_flush_all(win));
    OK(MPI_Wait(&request, NO_STATUS));
    winners = earlier == 0;
    OK(MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, world));
    OK(MPI_Get_accumulate(NULL, 0, MPI_INT, seen, 4, MPI_INT, 0, 0, 4, MPI_INT, MPI_NO_OP, win));
    OK(MPI_Win_unlock_all(win));
    CHECK(winners == 1 && seen[0] == 20 * RANKS && seen[1] == 20 * RANKS && seen[2] > 0 && seen[3] == size);
}

static void posted(void) {
    MPI_Group all, origin, target;
    OK(MPI_Win_get_group(win, &all));
    OK(MPI_Group_incl(all, 1, &left, &origin));
    OK(MPI_Group_incl(all, 1, &right, &target));
    OK(MPI_Win_post(origin, 0, win));
    OK(MPI_Win_start(target, 0, win));
    OK(MPI_Accumulate(&rank, 1, MPI_INT, right, 5, 1, MPI_INT, MPI_REPLACE, win));
    OK(MPI_Win_complete(win));
    for (int done = 0; !done;) OK(MPI_Win_test(win, &done));
    CHECK(base[5] == left);
}

/* One buffer gives the operand and takes the result. */
static void swapped(void) {
    enum { COUNT = 1 << 14 };
    int *values = ints(COUNT, 1, 1);
    OK(MPI_Win_fence(0, win));
    OK(MPI_Get_accumulate(values, COUNT, MPI_INT, values, COUNT, MPI_INT, right, 0, COUNT, MPI_INT, MPI_SUM, win));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    EACH(i, COUNT) CHECK(values[i] == 0 && base[i] == 1 + i);
}

/* Dense groups of runs, lone runs, and runs that go backwards, in one get. */
static void gathered(void) {
    enum { RUNS = 40000 };
    int *places = ints(RUNS, 0, 3), *got = ints(RUNS + 1, -1, 0);
    MPI_Datatype scattered;
    EACH(i, 50) places[100 + i] = 2 * LARGE - 1 - 1000 * i;
    OK(MPI_Type_create_indexed_block(RUNS, 1, places, MPI_INT, &scattered));
    OK(MPI_Type_commit(&scattered));
    EACH(i, 2 * LARGE) base[i] = i + rank;
    OK(MPI_Win_fence(0, win));
    OK(MPI_Get(got, RUNS + 1, MPI_INT, right, 0, 1, scattered, win));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    EACH(i, RUNS) CHECK(got[i] == places[i] + right);
    CHECK(got[RUNS] == -1);
}

/* The other ranks must not take rank 1's next collective for its part in the creation. */
static void a_refused_creation_uses_up_its_turn(void) {
    MPI_Aint mine[2] = {4, 4}, all[2 * RANKS];
    MPI_Comm comm;
    OK(MPI_Comm_dup(world, &comm));
    FAILS(MPI_ERR_SIZE, MPI_Win_allocate(-1, 4, MPI_INFO_NULL, comm, &base, &win));
    OK(MPI_Barrier(comm));
    CHECK(MPI_Win_allocate(rank == 1 ? -1 : 4, 4, MPI_INFO_NULL, comm, &base, &win) != MPI_SUCCESS);
    CHECK(rank != 1 || MPI_Allgather(mine, 2, MPI_AINT, all, 2, MPI_AINT, comm) != MPI_SUCCESS);
    OK(MPI_Barrier(world));
}

static void gets_with_gaps(void) { on_both_kinds(gathered); }
static void swaps_in_place(void) { on_both_kinds(swapped); }
static void fence_epochs(void) { on_both_kinds(fenced); }
static void lock_epochs(void) { on_both_kinds(locked); }
static void post_epochs(void) { on_both_kinds(posted); }

MAIN(ROW(fence_epochs, RANKS, PLAIN), ROW(lock_epochs, RANKS, PLAIN), ROW(post_epochs, RANKS, PLAIN),
     ROW(swaps_in_place, RANKS, PLAIN), ROW(gets_with_gaps, RANKS, PLAIN),
     ROW(a_refused_creation_uses_up_its_turn, RANKS, PLAIN))
