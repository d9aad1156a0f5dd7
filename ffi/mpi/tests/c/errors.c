/* Wrong arguments, error handlers, and deaths. */
#include "checks.h"

static void wrong_arguments_are_refused(void) {
    int value = 0, dims[2] = {3, 0};
    MPI_Comm comm, stale_comm;
    MPI_Request request, stale;
    MPI_Datatype type = MPI_INT, big;
    FAILS(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, size, 0, world));
    FAILS(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, world));
    FAILS(MPI_ERR_TAG, MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, world));
    FAILS(MPI_ERR_COUNT, MPI_Send(&value, -1, MPI_INT, 0, 0, world));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, world));
    FAILS(MPI_ERR_TYPE, MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, world));
    FAILS(MPI_ERR_COMM, MPI_Barrier((MPI_Comm)&value));
    FAILS(MPI_ERR_ARG, MPI_Comm_rank(world, NULL));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(&value, 1, MPI_INT, -1, world));
    FAILS(MPI_ERR_OP, MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, world));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(&value, &value, 1, MPI_INT, MPI_SUM, world));
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(7, 2, dims));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(world, &value));
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_set_attr(world, MPI_TAG_UB, NULL));
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&type));
    OK(MPI_Type_contiguous(INT32_MAX, MPI_DOUBLE, &type));
    FAILS(MPI_ERR_TYPE, MPI_Send(&value, 0, type, 0, 0, world));
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(INT32_MAX, type, &big));

    OK(MPI_Comm_dup(world, &comm));
    stale_comm = comm;
    OK(MPI_Comm_free(&comm));
    OK(MPI_Comm_dup(world, &comm));
    FAILS(MPI_ERR_COMM, MPI_Barrier(stale_comm));
    OK(MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, world, &request));
    stale = request;
    OK(MPI_Wait(&request, NO_STATUS));
    FAILS(MPI_ERR_REQUEST, MPI_Wait(&stale, NO_STATUS));
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
}

static void odd_pointers_work_or_are_refused(void) {
    int words[12] = {0}, got, provided = -1;
    void *odd = (char *)words + 1;
    MPI_Datatype type;
    OK(MPI_Comm_size(world, odd));
    memcpy(&got, odd, sizeof got);
    CHECK(got == size);
    OK(MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, world, odd));
    OK(MPI_Get_count(odd, MPI_INT, &got));
    CHECK(got == 0);
    FAILS(MPI_ERR_ARG, MPI_Type_create_indexed_block(1, 1, odd, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, MPI_Dims_create(1, 1, odd));
    FAILS(MPI_ERR_OTHER, MPI_Init_thread(NULL, NULL, MPI_THREAD_SINGLE, &provided));
    CHECK(provided == -1);
}

static void a_null_buffer_is_refused_at_any_displacement(void) {
    int one = 1, two = 2;
    MPI_Datatype type;
    OK(MPI_Type_create_indexed_block(1, 1, &two, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, type, 0, 0, world));
    FAILS(MPI_ERR_BUFFER, MPI_Gatherv(&one, 1, MPI_INT, NULL, &one, &two, MPI_INT, 0, world));
}

static void local_operands_must_not_overlap(void) {
    int values[3] = {1, 2, 3};
    FAILS(MPI_ERR_BUFFER, MPI_Reduce_local(values, values + 1, 2, MPI_INT, MPI_SUM));
    CHECK(values[1] == 2);
}

static void windows_refuse_and_carry_on(void) {
    int memory[2] = {0};
    MPI_Win win;
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, MPI_Win_create_dynamic(MPI_INFO_NULL, world, &win));
    OK(MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, world, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(&size, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(0, win));
    FAILS(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, 0, 0, win));
    OK(MPI_Win_fence(0, win));
    FAILS(MPI_ERR_RMA_RANGE, MPI_Put(memory, 2, MPI_INT, 0, 0, 2, spaced_int(), win));
    OK(MPI_Put(&size, 1, MPI_INT, 1 - rank, 1, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
    CHECK(memory[0] == 0 && memory[1] == size);
}

static int heard;

static void call_back(MPI_Comm *comm, int *code, ...) {
    MPI_Request request;
    OK(MPI_Ibarrier(*comm, &request));
    OK(MPI_Wait(&request, NO_STATUS));
    heard = *code;
}

static void handlers_may_call_mpi(void) {
    int two[2] = {0}, class, code, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Errhandler handler;
    MPI_Comm child;
    MPI_Request request;
    OK(MPI_Comm_create_errhandler(call_back, &handler));
    OK(MPI_Comm_set_errhandler(world, handler));
    OK(MPI_Errhandler_free(&handler));
    OK(MPI_Comm_dup(world, &child));
    OK(MPI_Irecv(two, 1, MPI_INT, 0, 0, child, &request));
    OK(MPI_Send(two, 2, MPI_INT, 0, 0, child));
    FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&request, NO_STATUS));
    OK(MPI_Error_string(heard, text, &length));
    CHECK(heard == MPI_ERR_TRUNCATE && strstr(text, "MPI_Wait") && strstr(text, "8 bytes"));
    OK(MPI_Irecv(two, 1, MPI_INT, 0, 0, child, &request));
    OK(MPI_Send(two, 2, MPI_INT, 0, 0, child));
    heard = MPI_SUCCESS;
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
    CHECK(heard == MPI_ERR_TRUNCATE);
    OK(MPI_Add_error_class(&class));
    OK(MPI_Add_error_code(class, &code));
    OK(MPI_Add_error_string(code, "mine"));
    OK(MPI_Comm_call_errhandler(child, code));
    OK(MPI_Error_string(heard, text, &length));
    CHECK(class_of(heard) == class && !strcmp(text, "mine"));
}

static void wildcard_receive_stays_open(void) {
    int value = 0, flag = 1, dead, index;
    MPI_Request request;
    MPI_Group failed, all;
    if (rank == 2) raise(SIGKILL);
    if (rank == 0) {
        OK(MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, &request));
        FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Wait(&request, NO_STATUS));
        FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Waitany(1, &request, &index, NO_STATUS));
        FAILS(MPIX_ERR_PROC_FAILED_PENDING, MPI_Test(&request, &flag, NO_STATUS));
        CHECK(!flag);
        FAILS(MPIX_ERR_PROC_FAILED, MPI_Recv(&dead, 1, MPI_INT, MPI_ANY_SOURCE, 1, world, NO_STATUS));
    }
    MPI_Request agreement;
    flag = 4 | 1 << rank;
    OK(MPIX_Comm_iagree(world, &flag, &agreement));
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Wait(&agreement, NO_STATUS));
    CHECK(flag == 4);
    OK(MPIX_Comm_failure_get_acked(world, &failed));
    CHECK(failed == MPI_GROUP_EMPTY);
    OK(MPIX_Comm_failure_ack(world));
    OK(MPI_Comm_group(world, &all));
    EACH(acked, 2) {
        OK((acked ? MPIX_Comm_failure_get_acked : MPIX_Comm_get_failed)(world, &failed));
        OK(MPI_Group_translate_ranks(failed, 1, (int[]){0}, all, &dead));
        CHECK(dead == 2);
    }
    if (rank == 1) OK(MPI_Send(&size, 1, MPI_INT, 0, 0, world));
    if (rank == 0) OK(MPI_Wait(&request, NO_STATUS));
    CHECK(rank == 1 || value == size);
    keep_survivors();
}

/* Each survivor's first request waits for the other, so only the second can end the call. */
static void waitall_returns_at_a_failure(void) {
    int values[2], revoked;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (rank == 2) usleep(100000), raise(SIGKILL);
    EACH(i, 2) OK(MPI_Irecv(&values[i], 1, MPI_INT, i ? 2 : 1 - rank, 0, world, &requests[i]));
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    FAILS(MPI_ERR_PENDING, statuses[0].MPI_ERROR);
    FAILS(MPIX_ERR_PROC_FAILED, statuses[1].MPI_ERROR);
    CHECK(requests[0] != MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    MPI_Comm broken = world;
    keep_survivors();
    /* MPI_Finalize must cope with this one too. */
    if (rank == 0) OK(MPIX_Comm_revoke(MPI_COMM_WORLD));
    if (rank == 0) OK(MPIX_Comm_revoke(broken));
    FAILS(MPIX_ERR_REVOKED, MPI_Wait(&requests[0], NO_STATUS));
    OK(MPIX_Comm_is_revoked(broken, &revoked));
    CHECK(revoked);
}

static void a_window_reports_a_death(void) {
    int *base;
    MPI_Win win;
    OK(MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, world, &base, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPIX_Comm_agree(world, &(int){1}));
    if (rank == 1) raise(SIGKILL);
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Win_fence(0, win));
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    keep_survivors();
}

/* On a link that is up these are raw requests, which are promoted by anything but a plain wait. */
static void plain_receives_behave_like_all_others(void) {
    enum { COUNT = 6 };
    int values[COUNT], flag, two[2] = {7, 8};
    MPI_Request requests[COUNT], stale;
    MPI_Status status;
    MPI_Comm comm;
    EACH(round, 50) {
        OK(MPI_Comm_dup(world, &comm));
        if (rank == 0) {
            OK(MPI_Barrier(world));
            EACH(tag, 4) OK(MPI_Send(two, tag == 3 ? 2 : 1, MPI_INT, 1, tag, comm));
            OK(MPI_Comm_free(&comm));
            continue;
        }
        EACH(tag, COUNT) OK(MPI_Irecv(&values[tag], 1, MPI_INT, 0, tag, comm, &requests[tag]));
        OK(MPI_Test(&requests[0], &flag, NO_STATUS));
        CHECK(!flag);
        FAILS(MPI_ERR_REQUEST, MPI_Start(&requests[4]));
        EACH(i, 2) {
            OK(MPI_Cancel(&requests[4 + i]));
            OK(MPI_Wait(&requests[4 + i], &status));
            OK(MPI_Test_cancelled(&status, &flag));
            CHECK(flag);
        }
        values[1] = 0;
        OK(MPI_Request_free(&requests[1]));
        if (round % 2) OK(MPI_Comm_free(&comm));
        OK(MPI_Barrier(world));
        stale = requests[0];
        OK(MPI_Wait(&requests[0], &status));
        CHECK(values[0] == 7 && status.MPI_TAG == 0 && count_of(&status, MPI_INT) == 1);
        FAILS(MPI_ERR_REQUEST, MPI_Wait(&stale, NO_STATUS));
        FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&requests[3], NO_STATUS));
        OK(MPI_Request_get_status(requests[2], &flag, &status));
        CHECK(flag && status.MPI_TAG == 2 && values[1] == 7);
        OK(MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE));
        CHECK(values[2] == 7 && requests[2] == MPI_REQUEST_NULL);
        if (comm != MPI_COMM_NULL) OK(MPI_Comm_free(&comm));
    }
}

static void proc_null_fails_on_a_revoked_communicator(void) {
    MPI_Comm comm;
    MPI_Request request;
    OK(MPI_Comm_dup(world, &comm));
    OK(MPIX_Comm_revoke(comm));
    FAILS(MPIX_ERR_REVOKED, MPI_Send(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm));
    FAILS(MPIX_ERR_REVOKED, MPI_Recv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, NO_STATUS));
    FAILS(MPIX_ERR_REVOKED, MPI_Probe(MPI_PROC_NULL, 0, comm, NO_STATUS));
    OK(MPI_Isend(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, &request));
    FAILS(MPIX_ERR_REVOKED, MPI_Wait(&request, NO_STATUS));
}

static void a_creation_that_fails_leaves_a_null_handle(void) {
    MPI_Comm made[3] = {world, world, world};
    FAILS(MPI_ERR_ARG, MPI_Cart_create(world, 1, (int[]){2}, (int[]){0}, 0, &made[0]));
    FAILS(MPI_ERR_ARG, MPI_Comm_split(world, -7, 0, &made[1]));
    FAILS(MPI_ERR_GROUP, MPI_Comm_create(world, MPI_GROUP_NULL, &made[2]));
    EACH(i, 3) CHECK(made[i] == MPI_COMM_NULL);
}

static void an_exchange_whose_send_fails_leaves_its_message(void) {
    int *data = ints(LARGE, rank, 1), *got = ints(LARGE, 0, 0), counts[] = {1, LARGE};
    if (rank == 2) raise(SIGKILL);
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Recv(got, 1, MPI_INT, 2, 0, world, NO_STATUS));
    EACH(i, 2) {
        if (rank == 1) {
            OK(MPI_Send(data, counts[i], MPI_INT, 0, 0, world));
            continue;
        }
        OK(MPI_Probe(1, 0, world, NO_STATUS));
        FAILS(MPIX_ERR_PROC_FAILED,
              MPI_Sendrecv(data, 1, MPI_INT, 2, 0, got, LARGE, MPI_INT, 1, 0, world, NO_STATUS));
        got[counts[i] - 1] = 0;
        OK(MPI_Recv(got, LARGE, MPI_INT, 1, 0, world, NO_STATUS));
        CHECK(got[counts[i] - 1] == counts[i]);
    }
    CHECK(keep_survivors() == 2);
}

MAIN(ROW(wrong_arguments_are_refused, 1, PLAIN),
     ROW(an_exchange_whose_send_fails_leaves_its_message, 3, RANKS_DIE),
     ROW(proc_null_fails_on_a_revoked_communicator, 1, NOBODY_DIES),
     ROW(a_creation_that_fails_leaves_a_null_handle, 1, PLAIN),
     ROW(odd_pointers_work_or_are_refused, 1, PLAIN),
     ROW(a_null_buffer_is_refused_at_any_displacement, 1, PLAIN),
     ROW(local_operands_must_not_overlap, 1, PLAIN),
     ROW(windows_refuse_and_carry_on, 2, PLAIN),
     ROW(plain_receives_behave_like_all_others, 2, PLAIN),
     ROW(handlers_may_call_mpi, 1, PLAIN),
     ROW(wildcard_receive_stays_open, 3, RANKS_DIE),
     ROW(waitall_returns_at_a_failure, 3, RANKS_DIE),
     ROW(a_window_reports_a_death, 2, RANKS_DIE))
