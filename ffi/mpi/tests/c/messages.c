/* Sends, receives, probes and requests. */
#include "checks.h"

static void check_empty(const MPI_Status *status) {
    int cancelled;
    OK(MPI_Test_cancelled(status, &cancelled));
    CHECK(status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG);
    CHECK(count_of(status, MPI_INT) == 0 && !cancelled);
}

static void every_mode_and_size(void) {
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Rsend};
    int (*started[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {MPI_Isend, MPI_Issend, MPI_Irsend};
    const int counts[] = {0, 1, 1000, LARGE};
    EACH(mode, 6) EACH(c, 4) {
        int count = counts[c], *data = ints(LARGE + 1, rank ? -1 : mode, !rank);
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status = {.MPI_ERROR = 77};
        if (rank == 1) OK(MPI_Irecv(data, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &request));
        OK(MPI_Barrier(world));
        if (rank == 0 && mode < 3) OK(blocking[mode](data, count, MPI_INT, 1, INT32_MAX, world));
        if (rank == 0 && mode >= 3) OK(started[mode - 3](data, count, MPI_INT, 1, INT32_MAX, world, &request));
        OK(MPI_Wait(&request, &status));
        CHECK(request == MPI_REQUEST_NULL);
        if (rank == 1) {
            CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == INT32_MAX && status.MPI_ERROR == 77);
            CHECK(count_of(&status, MPI_INT) == count && data[count] == -1);
            EACH(i, count) CHECK(data[i] == mode + i);
        }
        free(data);
    }
}

static void proc_null_and_empty_messages(void) {
    int value = 5, flag, index, indices[2];
    MPI_Status status, statuses[2];
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Message message;
    OK(MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &value, 1, MPI_INT, MPI_PROC_NULL, 0, world, &status));
    CHECK(value == 5 && status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    OK(MPI_Iprobe(MPI_PROC_NULL, 0, world, &flag, &status));
    CHECK(flag && count_of(&status, MPI_INT) == 0);
    OK(MPI_Mprobe(MPI_PROC_NULL, 0, world, &message, &status));
    CHECK(message == MPI_MESSAGE_NO_PROC);
    OK(MPI_Mrecv(&value, 1, MPI_INT, &message, &status));
    CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL);

    OK(MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, world, &requests[1]));
    OK(MPI_Waitall(2, requests, statuses));
    EACH(i, 2) check_empty(&statuses[i]);
    OK(MPI_Waitany(2, requests, &index, &status));
    check_empty(&status);
    CHECK(index == MPI_UNDEFINED && requests[1] != MPI_REQUEST_NULL);
    OK(MPI_Testany(2, requests, &index, &flag, &status));
    CHECK(flag && index == MPI_UNDEFINED);
    OK(MPI_Testsome(2, requests, &index, indices, statuses));
    CHECK(index == MPI_UNDEFINED);
    OK(MPI_Testall(0, NULL, &flag, MPI_STATUSES_IGNORE));
    CHECK(flag);
    OK(MPI_Request_free(&requests[1]));
}

static void every_way_to_complete(void) {
    enum { N = 8 };
    EACH(way, 7) {
        int got[N], seen = 0, flag = 0, count, indices[N + 1], sum = 0;
        MPI_Request requests[N + 1];
        MPI_Status statuses[N + 1];
        EACH(i, N) OK(MPI_Irecv(&got[i], 1, MPI_INT, 1 - rank, i, world, &requests[i]));
        OK(MPI_Testall(N, requests, &flag, statuses));
        CHECK(!flag);
        OK(MPI_Barrier(world));
        OK(MPI_Iallreduce(&size, &sum, 1, MPI_INT, MPI_SUM, world, &requests[N]));
        for (int i = N - 1; i >= 0; i--) OK(MPI_Send(&i, 1, MPI_INT, 1 - rank, i, world));
        while (seen <= N) {
            count = 1, flag = 1, indices[0] = seen;
            if (way == 0) OK(MPI_Waitany(N + 1, requests, indices, statuses));
            if (way == 1) OK(MPI_Testany(N + 1, requests, indices, &flag, statuses));
            if (way == 2) OK(MPI_Waitsome(N + 1, requests, &count, indices, statuses));
            if (way == 3) OK(MPI_Testsome(N + 1, requests, &count, indices, statuses));
            if (way == 4) OK(MPI_Test(&requests[seen], &flag, statuses));
            if (way == 5) OK(MPI_Request_get_status(requests[seen], &flag, statuses));
            if (way == 5 && flag) OK(MPI_Wait(&requests[seen], NO_STATUS));
            if (way == 6) OK(MPI_Testall(N + 1, requests, &flag, statuses));
            if (way == 6) EACH(i, count = N + 1) indices[i] = i;
            EACH(i, flag ? count : 0) {
                int at = indices[i];
                CHECK(requests[at] == MPI_REQUEST_NULL);
                CHECK(at == N ? sum == 4 : got[at] == at && statuses[i].MPI_TAG == at);
                seen++;
            }
        }
    }
}

static void persistent_requests_outlive_their_type_and_communicator(void) {
    int out[4], in[4] = {-1, -1, -1, -1};
    MPI_Datatype type = spaced_int();
    MPI_Request requests[2];
    MPI_Comm comm;
    OK(MPI_Comm_dup(world, &comm));
    OK(MPI_Recv_init(in, 2, type, 1 - rank, 0, comm, &requests[0]));
    OK(MPI_Ssend_init(out, 2, type, 1 - rank, 0, comm, &requests[1]));
    OK(MPI_Type_free(&type));
    OK(MPI_Comm_free(&comm));
    EACH(round, 3) {
        EACH(i, 4) out[i] = round + i;
        OK(MPI_Startall(2, requests));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        CHECK(in[0] == round && in[1] == -1 && in[2] == round + 2);
    }
    EACH(i, 2) OK(MPI_Request_free(&requests[i]));
}

static void probes_and_matched_probes(void) {
    int *data = ints(LARGE, rank ? 0 : 1, 0), flag = 0;
    MPI_Status status;
    MPI_Message messages[2];
    MPI_Request requests[2];
    if (rank == 0) {
        EACH(i, 2) OK(MPI_Isend(data, i ? 3 : LARGE, MPI_INT, 1, 4, world, &requests[i]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        return;
    }
    OK(MPI_Probe(MPI_ANY_SOURCE, 4, world, &status));
    CHECK(count_of(&status, MPI_INT) == LARGE);
    OK(MPI_Mprobe(0, 4, world, &messages[0], NO_STATUS));
    while (!flag) OK(MPI_Improbe(0, MPI_ANY_TAG, world, &flag, &messages[1], &status));
    CHECK(count_of(&status, MPI_INT) == 3 && count_of(&status, MPI_DOUBLE) == MPI_UNDEFINED);
    OK(MPI_Iprobe(0, 4, world, &flag, NO_STATUS));
    CHECK(!flag);
    OK(MPI_Imrecv(data, 3, MPI_INT, &messages[1], requests));
    OK(MPI_Wait(requests, NO_STATUS));
    CHECK(data[2] == 1 && data[3] == 0);
    OK(MPI_Mrecv(data, LARGE, MPI_INT, &messages[0], NO_STATUS));
    CHECK(data[LARGE - 1] == 1);
}

static void replace_round_a_ring_and_with_oneself(void) {
    int *data = ints(LARGE, rank, 1), left = (rank + size - 1) % size, own = 0;
    OK(MPI_Sendrecv_replace(data, LARGE, MPI_INT, (rank + 1) % size, 0, left, 0, world, NO_STATUS));
    EACH(i, LARGE) CHECK(data[i] == left + i);
    OK(MPI_Sendrecv(&size, 1, MPI_INT, 0, 0, &own, 1, MPI_INT, 0, 0, MPI_COMM_SELF, NO_STATUS));
    CHECK(own == size);
}

static void cancelled_operations_have_no_effect(void) {
    int value = 1, flag;
    MPI_Request request;
    MPI_Status status;
    EACH(sends, 2) {
        if (sends) OK(MPI_Issend(&value, 1, MPI_INT, 1 - rank, 1, world, &request));
        else OK(MPI_Irecv(&value, 1, MPI_INT, 1 - rank, 0, world, &request));
        OK(MPI_Cancel(&request));
        OK(MPI_Wait(&request, &status));
        OK(MPI_Test_cancelled(&status, &flag));
        CHECK(flag);
    }
    OK(MPI_Barrier(world));
    OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &flag, NO_STATUS));
    CHECK(!flag);
}

/* MPI has no "possibly delivered", so a cancel waits for a peer that computes. */
static void a_cancel_is_exact_although_the_peer_computes(void) {
    int *data = ints(LARGE, rank ? -1 : 0, !rank), flag;
    MPI_Request request;
    MPI_Status status;
    if (rank == 0) {
        OK(MPI_Issend(data, LARGE, MPI_INT, 1, 0, world, &request));
        OK(MPI_Cancel(&request));
        OK(MPI_Wait(&request, &status));
        OK(MPI_Test_cancelled(&status, &flag));
        CHECK(flag);
        OK(MPI_Isend(data, LARGE, MPI_INT, 1, 1, world, &request));
        usleep(200000);
        OK(MPI_Wait(&request, NO_STATUS));
        return;
    }
    usleep(200000);
    OK(MPI_Probe(0, 1, world, NO_STATUS));
    OK(MPI_Irecv(data, LARGE, MPI_INT, 0, 1, world, &request));
    OK(MPI_Cancel(&request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Test_cancelled(&status, &flag));
    CHECK(!flag && data[LARGE - 1] == LARGE - 1);
}

static void freed_requests_still_complete(void) {
    int *data = ints(2 * LARGE, rank ? -1 : 0, !rank), small[3] = {rank ? -1 : 7, -1, rank ? -1 : 8};
    MPI_Datatype type = spaced_int();
    MPI_Request request;
    if (rank == 1) OK(MPI_Irecv(small, 2, type, 0, 0, world, &request));
    if (rank == 0) OK(MPI_Isend(small, 2, type, 1, 0, world, &request));
    OK(MPI_Request_free(&request));
    /* These are received while their sender is on its way to MPI_Finalize. */
    EACH(spaced, 2) {
        if (rank == 0) OK(MPI_Isend(data, LARGE, spaced ? type : MPI_INT, 1, 0, world, &request));
        if (rank == 0) OK(MPI_Request_free(&request));
        if (rank == 1) OK(MPI_Recv(data, LARGE, MPI_INT, 0, 0, world, NO_STATUS));
        if (rank == 1) CHECK(data[LARGE - 1] == (LARGE - 1) << spaced && small[0] == 7 && small[2] == 8);
    }
}

static void truncation_is_reported_in_the_status(void) {
    int data[3] = {1, 2, 3}, got[3] = {0};
    MPI_Request requests[2];
    MPI_Status statuses[2];
    EACH(i, 2) OK(MPI_Irecv(&got[i], 1, MPI_INT, 1 - rank, i, world, &requests[i]));
    EACH(i, 2) OK(MPI_Send(data, 1 + i, MPI_INT, 1 - rank, i, world));
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    OK(statuses[0].MPI_ERROR);
    FAILS(MPI_ERR_TRUNCATE, statuses[1].MPI_ERROR);
    CHECK(got[0] == 1 && got[2] == 0 && requests[1] == MPI_REQUEST_NULL);
}

/* One test runs this with a low limit on open requests. */
static void many_requests_at_once(void) {
    enum { N = 3000 };
    static MPI_Request requests[N];
    int *data = ints(N, 0, !rank);
    EACH(i, N) {
        if (rank == 0) OK(MPI_Issend(&data[i], 1, MPI_INT, 1, 0, world, &requests[i]));
        else OK(MPI_Irecv(&data[i], 1, MPI_INT, 0, 0, world, &requests[i]));
    }
    OK(MPI_Waitall(N, requests, MPI_STATUSES_IGNORE));
    EACH(i, N) CHECK(data[i] == i);
}

MAIN(ROW(every_mode_and_size, 2, PLAIN),
     ROW(proc_null_and_empty_messages, 1, PLAIN),
     ROW(every_way_to_complete, 2, PLAIN),
     ROW(persistent_requests_outlive_their_type_and_communicator, 2, PLAIN),
     ROW(probes_and_matched_probes, 2, PLAIN),
     ROW(replace_round_a_ring_and_with_oneself, 3, PLAIN),
     ROW(cancelled_operations_have_no_effect, 2, PLAIN),
     ROW(a_cancel_is_exact_although_the_peer_computes, 2, PLAIN),
     ROW(freed_requests_still_complete, 2, PLAIN),
     ROW(truncation_is_reported_in_the_status, 2, PLAIN),
     ROW(many_requests_at_once, 2, PLAIN))
