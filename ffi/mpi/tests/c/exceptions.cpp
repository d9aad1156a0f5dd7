// An exception from any callback reaches the caller, and the library goes on working.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <initializer_list>

#define CHECK(condition) \
    ((condition) ? (void)0 : (std::printf("FAIL line %d\n", __LINE__), std::exit(1)))
#define THROWS(wanted, call)                              \
    do {                                                  \
        int caught = -1;                                  \
        try { call; } catch (Thrown &it) { caught = it.code; } \
        CHECK(caught == (wanted));                        \
    } while (0)

static int alive, armed = 1;

struct Thrown {
    int code;
    explicit Thrown(int code) : code(code) { alive++; }
    Thrown(const Thrown &other) : Thrown(other.code) {}
    ~Thrown() { alive--; }
};

enum { COPY = 1001, DELETE, REDUCE, OTHER_REDUCE };

static void on_comm(MPI_Comm *, int *code, ...) { throw Thrown(*code); }
static void on_win(MPI_Win *, int *code, ...) { throw Thrown(*code); }
static int copy(MPI_Comm, int, void *, void *, void *, int *) { throw Thrown(COPY); }
static int erase(MPI_Comm, int, void *, void *) { return armed ? throw Thrown(DELETE) : MPI_SUCCESS; }
static int erase_wrongly(MPI_Comm comm, int, void *, void *) { return armed ? MPI_Send(0, 0, MPI_INT, 99, 0, comm) : 0; }
template <int code> static void reduce(void *, void *, int *, MPI_Datatype *) { throw Thrown(code); }

static void handlers(MPI_Comm world) {
    int value = 0;
    THROWS(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, 99, 0, world));
    THROWS(MPI_ERR_ROOT, MPI_Bcast(&value, 1, MPI_INT, 99, world));
    THROWS(MPI_ERR_TYPE, MPI_Type_size(MPI_DATATYPE_NULL, &value));
    THROWS(MPI_ERR_OTHER, MPI_Comm_call_errhandler(world, MPI_ERR_OTHER));
    MPI_Request request;
    MPI_Irecv(&value, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPI_Send(&armed, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    THROWS(MPI_ERR_TRUNCATE, MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Win win;
    MPI_Errhandler handler;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, world, &win);
    MPI_Win_create_errhandler(on_win, &handler);
    MPI_Win_set_errhandler(win, handler);
    THROWS(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, 99, 0, win));
    MPI_Win_free(&win);
}

static void attributes(MPI_Comm world) {
    int key, nested;
    MPI_Comm comm, second;
    MPI_Comm_dup(world, &comm);
    MPI_Comm_create_keyval(copy, erase, &key, nullptr);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, erase_wrongly, &nested, nullptr);
    MPI_Comm_set_attr(comm, key, nullptr);
    THROWS(COPY, MPI_Comm_dup(comm, &second));
    THROWS(DELETE, MPI_Comm_free(&comm));
    MPI_Comm_set_attr(comm, nested, nullptr);
    THROWS(MPI_ERR_RANK, MPI_Comm_delete_attr(comm, nested));
    armed = 0;
    MPI_Comm_free(&comm);
    CHECK(second == MPI_COMM_NULL && comm == MPI_COMM_NULL);
}

// Each exception belongs to its own collective, whichever call runs the function.
static void operations(MPI_Comm world, int rank) {
    int in = 1, out[2];
    MPI_Op ops[2];
    MPI_Comm comms[3];
    MPI_Request requests[2];
    MPI_Op_create(reduce<REDUCE>, 1, &ops[0]);
    MPI_Op_create(reduce<OTHER_REDUCE>, 1, &ops[1]);
    THROWS(REDUCE, MPI_Reduce_local(&in, out, 1, MPI_INT, ops[0]));
    for (MPI_Comm &comm : comms) MPI_Comm_dup(world, &comm);
    for (int i : {0, 1}) MPI_Ireduce(&in, &out[i], 1, MPI_INT, ops[i], 0, comms[i], &requests[i]);
    MPI_Barrier(world);
    THROWS(rank ? -1 : REDUCE, MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    THROWS(rank ? -1 : OTHER_REDUCE, MPI_Wait(&requests[1], MPI_STATUS_IGNORE));
    THROWS(rank ? -1 : REDUCE, MPI_Reduce(&in, out, 1, MPI_INT, ops[0], 0, comms[2]));
}

int main() {
    int rank, one = 1, sum;
    MPI_Errhandler handler;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_create_errhandler(on_comm, &handler);
    for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) MPI_Comm_set_errhandler(comm, handler);
    handlers(MPI_COMM_WORLD);
    attributes(MPI_COMM_WORLD);
    operations(MPI_COMM_WORLD, rank);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == 2 && alive == 0 && std::uncaught_exceptions() == 0);
    MPI_Finalize();
    if (rank == 0) std::puts("ok");
}
