/* Groups, communicators, topologies, attributes and info objects. */
#include "checks.h"

static int size_of(MPI_Comm comm) {
    int count = 0;
    if (comm != MPI_COMM_NULL) OK(MPI_Comm_size(comm, &count));
    return count;
}

static void groups_and_communicators(void) {
    int ranges[1][3] = {{3, 0, -2}}, from[3] = {0, 1, MPI_PROC_NULL}, to[3], result;
    MPI_Group all, odd, even, both, none;
    MPI_Comm comm;
    OK(MPI_Comm_group(world, &all));
    OK(MPI_Group_range_incl(all, 1, ranges, &odd));
    OK(MPI_Group_difference(all, odd, &even));
    OK(MPI_Group_union(odd, even, &both));
    OK(MPI_Group_intersection(odd, even, &none));
    OK(MPI_Group_compare(all, both, &result));
    CHECK(result == MPI_SIMILAR && none == MPI_GROUP_EMPTY);
    OK(MPI_Group_translate_ranks(all, 3, from, odd, to));
    CHECK(to[0] == MPI_UNDEFINED && to[1] == 1 && to[2] == MPI_PROC_NULL);
    OK(MPI_Comm_create(world, odd, &comm));
    CHECK(size_of(comm) == rank % 2 * 2);
    OK(MPI_Comm_create_group(world, rank % 2 ? odd : even, 5, &comm));
    CHECK(size_of(comm) == 2);
    OK(MPI_Group_free(&odd));
    OK(MPI_Group_free(&none));
    OK(MPI_Comm_split(world, rank ? 9 : MPI_UNDEFINED, -rank, &comm));
    if (rank) OK(MPI_Comm_rank(comm, &result));
    CHECK(rank ? result == 3 - rank : comm == MPI_COMM_NULL);
    OK(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm));
    OK(MPI_Comm_compare(world, comm, &result));
    CHECK(result == MPI_CONGRUENT && size_of(MPI_COMM_SELF) == 1);
    OK(MPI_Comm_free(&comm));
    CHECK(comm == MPI_COMM_NULL);
}

static void cartesian_grids(void) {
    const int cases[][4] = {{1, 1, 1, 1}, {7, 7, 1, 1}, {12, 3, 2, 2}, {64, 4, 4, 4}, {360, 9, 8, 5}, {INT32_MAX, INT32_MAX, 1, 1}};
    EACH(i, 6) {
        int dims[3] = {0};
        OK(MPI_Dims_create(cases[i][0], 3, dims));
        CHECK(!memcmp(dims, cases[i] + 1, sizeof dims));
    }
    int dims[2] = {2, 0}, periods[2] = {0, 1}, keep[2] = {1, 0}, at[2], before, after;
    MPI_Comm grid, copy, column;
    OK(MPI_Dims_create(4, 2, dims));
    OK(MPI_Cart_create(world, 2, dims, periods, 0, &grid));
    CHECK(size_of(grid) == (rank < 4 ? 4 : 0));
    if (rank == 4) return;
    OK(MPI_Comm_dup(grid, &copy));
    OK(MPI_Cart_get(copy, 2, dims, periods, at));
    CHECK(dims[1] == 2 && periods[1] && at[0] == rank / 2 && at[1] == rank % 2);
    OK(MPI_Cart_shift(grid, 0, 1, &before, &after));
    CHECK(before == (rank < 2 ? MPI_PROC_NULL : rank - 2) && after == (rank < 2 ? rank + 2 : MPI_PROC_NULL));
    at[1] -= 3;
    OK(MPI_Cart_rank(grid, at, &after));
    CHECK(after == (rank ^ 1));
    OK(MPI_Cart_sub(grid, keep, &column));
    OK(MPI_Allreduce(&rank, &after, 1, MPI_INT, MPI_SUM, column));
    OK(MPI_Topo_test(column, &before));
    CHECK(after == 2 + rank % 2 * 2 && before == MPI_CART);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *deletions) {
    (void)key;
    CHECK(value == &size && size_of(comm) == 1);
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

static void attributes_and_names(void) {
    int key, deletions = 0, flag, *value, length;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Comm first, second;
    OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &value, &flag));
    CHECK(flag && *value >= 32767);
    OK(MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, &deletions));
    OK(MPI_Comm_dup(world, &first));
    EACH(i, 2) OK(MPI_Comm_set_attr(first, key, &size));
    OK(MPI_Comm_set_name(first, "first  "));
    OK(MPI_Comm_get_name(first, name, &length));
    CHECK(deletions == 1 && !strcmp(name, "first"));
    OK(MPI_Comm_dup(first, &second));
    OK(MPI_Comm_get_attr(second, key, &value, &flag));
    CHECK(flag && value == &size);
    OK(MPI_Comm_free_keyval(&key));
    OK(MPI_Comm_free(&first));
    OK(MPI_Comm_free(&second));
    CHECK(deletions == 3);
}

static void info_and_memory(void) {
    char text[MPI_MAX_INFO_KEY], *memory;
    int flag, length = 3;
    MPI_Info info, copy;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "gone", "1"));
    OK(MPI_Info_set(info, "colour", "red"));
    OK(MPI_Info_set(info, "colour", "green"));
    OK(MPI_Info_delete(info, "gone"));
    OK(MPI_Info_dup(info, &copy));
    OK(MPI_Info_free(&info));
    OK(MPI_Info_get_string(copy, "colour", &length, text, &flag));
    CHECK(flag && length == 6 && !strcmp(text, "gr"));
    OK(MPI_Info_get_nkeys(copy, &length));
    OK(MPI_Info_get_nthkey(copy, 0, text));
    CHECK(length == 1 && !strcmp(text, "colour"));
    OK(MPI_Alloc_mem(1 << 20, copy, &memory));
    OK(MPI_Free_mem(memset(memory, 1, 1 << 20)));
    OK(MPI_Get_processor_name(text, &length));
    CHECK(length > 0 && MPI_Wtime() >= 0 && MPI_Wtick() > 0);
}

static void ignore(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

static void *free_handlers(void *handler) {
    EACH(i, 100000) OK(MPI_Errhandler_free(&(MPI_Errhandler){handler}));
    return NULL;
}

/* The standard lets any thread make this call at any time. */
static void any_thread_frees_handlers(void) {
    MPI_Errhandler handler;
    pthread_t thread;
    OK(MPI_Comm_create_errhandler(ignore, &handler));
    CHECK(!pthread_create(&thread, NULL, free_handlers, handler));
    free_handlers(handler);
    CHECK(!pthread_join(thread, NULL));
    OK(MPI_Win_create_errhandler((MPI_Win_errhandler_function *)ignore, &handler));
}

static _Thread_local int heard;

static void count_errors(MPI_Comm *comm, int *code, ...) {
    (void)code;
    heard += *comm == MPI_COMM_WORLD;
}

static void *fail_often(void *finished) {
    enum { ROUNDS = 20000 };
    int number;
    EACH(i, ROUNDS) {
        CHECK(MPI_Initialized(NULL) == MPI_ERR_ARG);
        CHECK(MPI_Error_class(-1, &number) == MPI_ERR_ARG);
        CHECK(MPI_Info_get_nkeys(MPI_INFO_NULL, &number) == MPI_ERR_INFO);
        CHECK(MPI_Errhandler_free(&(MPI_Errhandler){MPI_ERRHANDLER_NULL}) == MPI_ERR_ERRHANDLER);
    }
    CHECK(heard == 4 * ROUNDS);
    ++*(_Atomic int *)finished;
    return NULL;
}

static void any_thread_may_fail_while_communicators_change(void) {
    MPI_Errhandler handler;
    MPI_Comm comm;
    pthread_t threads[2];
    _Atomic int finished = 0;
    OK(MPI_Comm_create_errhandler(count_errors, &handler));
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler));
    EACH(i, 2) CHECK(!pthread_create(&threads[i], NULL, fail_often, &finished));
    while (finished < 2) {
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        OK(MPI_Comm_free(&comm));
    }
    EACH(i, 2) CHECK(!pthread_join(threads[i], NULL));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    CHECK(MPI_Finalized(NULL) == MPI_ERR_ARG && !heard);
}

static void null_handles_have_names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    OK(MPI_Comm_get_name(MPI_COMM_NULL, name, &length));
    CHECK(!strcmp(name, "MPI_COMM_NULL") && length == 13);
    OK(MPI_Win_get_name(MPI_WIN_NULL, name, &length));
    CHECK(!strcmp(name, "MPI_WIN_NULL"));
    OK(MPI_Type_get_name(MPI_DATATYPE_NULL, name, &length));
    CHECK(!strcmp(name, "MPI_DATATYPE_NULL"));
}

static void guided_splits_know_shared_memory(void) {
    MPI_Info info;
    MPI_Comm comm;
    int place;
    OK(MPI_Info_create(&info));
    EACH(i, 2) {
        int type = i ? MPI_COMM_TYPE_HW_GUIDED : MPI_COMM_TYPE_RESOURCE_GUIDED;
        OK(MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory"));
        OK(MPI_Comm_split_type(world, type, -rank, info, &comm));
        OK(MPI_Comm_rank(comm, &place));
        CHECK(place == 1 - rank);
        OK(MPI_Info_set(info, "mpi_hw_resource_type", "no such thing"));
        OK(MPI_Comm_split_type(world, type, 0, info, &comm));
        CHECK(comm == MPI_COMM_NULL);
    }
}

MAIN(ROW(any_thread_frees_handlers, 1, PLAIN),
     ROW(null_handles_have_names, 1, PLAIN),
     ROW(guided_splits_know_shared_memory, 2, PLAIN),
     ROW(any_thread_may_fail_while_communicators_change, 1, PLAIN),
     ROW(groups_and_communicators, 4, PLAIN),
     ROW(cartesian_grids, 5, PLAIN),
     ROW(attributes_and_names, 1, PLAIN),
     ROW(info_and_memory, 1, PLAIN))
