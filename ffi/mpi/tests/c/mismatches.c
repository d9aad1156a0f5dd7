/* Collectives that differ between ranks, or that some ranks refuse. */
#include "checks.h"

static MPI_Comm fresh(void) {
    MPI_Comm comm;
    OK(MPI_Comm_dup(world, &comm));
    return comm;
}

/* A struct of basic values without gaps: "i" is an int, "f" a float and "d" a double. */
static MPI_Datatype record(const char *fields) {
    int count = strlen(fields), ones[8];
    MPI_Aint offsets[9] = {0};
    MPI_Datatype types[8], type;
    EACH(i, count) {
        ones[i] = 1;
        types[i] = fields[i] == 'i' ? MPI_INT : fields[i] == 'f' ? MPI_FLOAT : MPI_DOUBLE;
        offsets[i + 1] = offsets[i] + (fields[i] == 'd' ? 8 : 4);
    }
    OK(MPI_Type_create_struct(count, ones, offsets, types, &type));
    OK(MPI_Type_commit(&type));
    return type;
}

enum { BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, KINDS };

/* Three ranks move blocks of `n` items. The root is rank 0. */
static int move(int kind, int n, MPI_Datatype type, MPI_Comm comm) {
    static double in[64], out[64];
    int counts[] = {n, n, n}, places[] = {0, n, 2 * n}, bytes[] = {0, 128, 256};
    MPI_Datatype types[] = {type, type, type};
    switch (kind) {
    case BCAST: return MPI_Bcast(out, n, type, 0, comm);
    case GATHER: return MPI_Gather(in, n, type, out, n, type, 0, comm);
    case GATHERV: return MPI_Gatherv(in, n, type, out, counts, places, type, 0, comm);
    case SCATTER: return MPI_Scatter(in, n, type, out, n, type, 0, comm);
    case SCATTERV: return MPI_Scatterv(in, counts, places, type, out, n, type, 0, comm);
    case ALLGATHER: return MPI_Allgather(in, n, type, out, n, type, comm);
    case ALLGATHERV: return MPI_Allgatherv(in, n, type, out, counts, places, type, comm);
    case ALLTOALL: return MPI_Alltoall(in, n, type, out, n, type, comm);
    case ALLTOALLV: return MPI_Alltoallv(in, counts, places, type, out, counts, places, type, comm);
    default: return MPI_Alltoallw(in, counts, bytes, types, out, counts, bytes, types, comm);
    }
}

struct items { int count; MPI_Datatype type; };

static void signatures_that_agree(void) {
    const struct items alike[][3] = {
        {{4, MPI_INT}, {2, MPI_2INT}, {4, spaced_int()}},
        {{2, record("if")}, {1, record("ifif")}, {16, MPI_PACKED}},
        {{2, MPI_FLOAT_INT}, {1, record("fifi")}, {16, MPI_BYTE}},
        {{2, MPI_LONG}, {2, MPI_INT64_T}, {2, MPI_LONG_LONG}},
        {{0, MPI_INT}, {0, MPI_DOUBLE}, {3, record("")}},
    };
    EACH(row, 5) EACH(turn, 3) EACH(kind, KINDS) {
        struct items own = alike[row][(rank + turn) % 3];
        OK(move(kind, own.count, own.type, world));
    }
    /* Only what one rank sends and another receives must agree. */
    int in[3] = {0}, out[3], ones[] = {1, 1, 1}, bytes[] = {0, 4, 8}, places[] = {0, 1, 2};
    MPI_Datatype by_rank[] = {MPI_INT, MPI_FLOAT, MPI_UNSIGNED}, own = by_rank[rank], owns[] = {own, own, own};
    OK(MPI_Alltoallw(in, ones, bytes, owns, out, ones, bytes, by_rank, world));
    OK(MPI_Gather(in, 1, own, out, 4, MPI_PACKED, 0, world));
    OK(MPI_Allgatherv(in, rank == 0, own, out, (int[]){1, 0, 0}, places, MPI_INT, world));
    int sent[3] = {0}, got[3] = {0};
    sent[(rank + 1) % 3] = got[(rank + 2) % 3] = 1;
    OK(MPI_Alltoallv(in, sent, places, own, out, got, places, by_rank[(rank + 2) % 3], world));
}

static void signatures_that_differ(void) {
    const struct items unlike[][2] = {
        {{2, MPI_INT}, {2, MPI_FLOAT}},
        {{2, MPI_INT}, {1, MPI_LONG}},
        {{1, record("if")}, {1, record("fi")}},
        {{2, MPI_INT}, {4, MPI_INT}},
    };
    EACH(row, 4) EACH(kind, KINDS) {
        struct items own = unlike[row][rank == 2];
        MPI_Comm comm = fresh();
        int code = move(kind, own.count, own.type, comm);
        int touched = kind >= ALLGATHER || rank == (kind == GATHER || kind == GATHERV ? 0 : 2);
        FIGURE("row %d kind %d", row, kind);
        CHECK(code == MPI_ERR_NOT_SAME || (!touched && code == MPI_SUCCESS));
        FAILS(MPI_ERR_NOT_SAME, MPI_Barrier(comm));
        OK(MPI_Comm_free(&comm));
    }
    int in = 0, out[3], length;
    char text[MPI_MAX_ERROR_STRING];
    FAILS(MPI_ERR_NOT_SAME, MPI_Allgather(&in, 1, MPI_FLOAT, out, 1, MPI_INT, MPI_COMM_WORLD));
    OK(MPI_Error_string(MPI_ERR_NOT_SAME, text, &length));
    CHECK(strstr(text, "MPI_ERR_NOT_SAME: ") == text);
}

static void nothing(void *from, void *into, int *count, MPI_Datatype *type) {
    (void)from, (void)into, (void)count, (void)type;
}

static void operations_that_differ(void) {
    double data[4] = {0};
    MPI_Op own;
    OK(MPI_Op_create(nothing, 1, &own));
    const struct { MPI_Op op; int count; MPI_Datatype type; } unlike[][2] = {
        {{MPI_MAXLOC, 1, MPI_2INT}, {MPI_MINLOC, 1, MPI_2INT}},
        {{MPI_MAXLOC, 1, MPI_2INT}, {MPI_MAXLOC, 1, MPI_FLOAT_INT}},
        {{MPI_SUM, 1, MPI_C_DOUBLE_COMPLEX}, {MPI_PROD, 1, MPI_C_DOUBLE_COMPLEX}},
        {{MPI_SUM, 1, MPI_C_DOUBLE_COMPLEX}, {MPI_SUM, 1, MPI_LONG_DOUBLE}},
        {{MPI_SUM, 1, MPI_C_DOUBLE_COMPLEX}, {own, 1, MPI_C_DOUBLE_COMPLEX}},
        {{own, 2, MPI_INT}, {own, 2, MPI_FLOAT}},
    };
    EACH(row, 6) {
        MPI_Comm comm = fresh();
        FAILS(MPI_ERR_NOT_SAME, MPI_Allreduce(MPI_IN_PLACE, data, unlike[row][rank].count,
                                              unlike[row][rank].type, unlike[row][rank].op, comm));
    }
}

enum { CALLS = 13 };

/* Makes a call with a wrong argument if it is `bad`, and completes it. */
static int attempt(int which, int bad, MPI_Comm comm) {
    int value = 1, two[2], periods = 0, ranks = bad ? 9 : size, code;
    MPI_Comm made;
    MPI_Group group;
    MPI_Request request;
    OK(MPI_Comm_group(comm, &group));
    switch (which) {
    case 0: return MPI_Allreduce(MPI_IN_PLACE, &value, bad ? -1 : 1, MPI_INT, MPI_SUM, comm);
    case 1: return MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, bad ? MPI_REPLACE : MPI_SUM, comm);
    case 2: return MPI_Allgather(&value, !bad, MPI_INT, two, 1, MPI_INT, comm);
    case 3: code = MPI_Ibarrier(comm, bad ? NULL : &request); break;
    case 4: code = MPI_Iallgather(&value, !bad, MPI_INT, two, 1, MPI_INT, comm, &request); break;
    case 5: return MPI_Comm_dup(comm, bad ? NULL : &made);
    case 6: return MPI_Comm_split(comm, bad ? -7 : 0, 0, &made);
    case 7: return MPI_Comm_split_type(comm, bad ? 7 : MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    case 8: return MPI_Comm_create(comm, bad ? MPI_GROUP_NULL : group, &made);
    case 9: return MPI_Cart_create(comm, 1, &ranks, &periods, 0, &made);
    case 10: return MPIX_Comm_agree(comm, bad ? NULL : &value);
    case 11: code = MPIX_Comm_iagree(comm, &value, bad ? NULL : &request); break;
    default: return MPIX_Comm_shrink(comm, bad ? NULL : &made);
    }
    return code ? code : MPI_Wait(&request, NO_STATUS);
}

static void a_call_that_one_rank_refuses_fails_at_the_other(void) {
    EACH(which, CALLS) EACH(refuser, 2) {
        MPI_Comm comm = fresh();
        FIGURE("call %d", which);
        CHECK(attempt(which, rank == refuser, comm) != MPI_SUCCESS);
        /* The rank that refused goes on at once, and this must not complete the other's first call. */
        attempt(which, 0, comm);
    }
}

static void a_call_that_all_ranks_refuse_harms_nothing(void) {
    EACH(which, CALLS) {
        FIGURE("call %d", which);
        CHECK(attempt(which, 1, world) != MPI_SUCCESS);
        OK(attempt(which, 0, world));
    }
}

static int copy_unless_first(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *flag) {
    (void)comm, (void)key, (void)extra, (void)value, (void)copy;
    *flag = 0;
    return rank == 0 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static void a_communicator_that_one_member_lacks_is_revoked(void) {
    int key;
    MPI_Comm made, parent = fresh();
    MPI_Group group;
    OK(MPI_Comm_group(world, &group));
    FAILS(rank ? MPI_SUCCESS : MPI_ERR_ARG, MPI_Comm_create_group(world, group, 0, rank ? &made : NULL));
    if (rank) FAILS(MPIX_ERR_REVOKED, MPI_Barrier(made));
    OK(MPI_Comm_create_keyval(copy_unless_first, MPI_COMM_NULL_DELETE_FN, &key, NULL));
    OK(MPI_Comm_set_attr(parent, key, NULL));
    FAILS(rank ? MPI_SUCCESS : MPI_ERR_OTHER, MPI_Comm_dup(parent, &made));
    if (rank) FAILS(MPIX_ERR_REVOKED, MPI_Barrier(made));
}

MAIN(ROW(signatures_that_agree, 3, PLAIN), ROW(signatures_that_differ, 3, PLAIN),
     ROW(operations_that_differ, 2, PLAIN),
     ROW(a_call_that_one_rank_refuses_fails_at_the_other, 2, NOBODY_DIES),
     ROW(a_call_that_all_ranks_refuse_harms_nothing, 2, NOBODY_DIES),
     ROW(a_communicator_that_one_member_lacks_is_revoked, 2, NOBODY_DIES))
