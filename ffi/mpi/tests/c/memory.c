/* A process that may not grow gets MPI_ERR_NO_MEM, and goes on. */
#include "checks.h"
#include <sys/mman.h>

enum { MANY = 1 << 27 };

/* Zeros that take no memory, with room for MANY addresses. The process may then grow by 16 MiB. */
static void *zeros_and_a_limit(void) {
    long pages;
    struct rlimit limit;
    void *zeros = mmap(NULL, MANY * 8L, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(zeros != MAP_FAILED && fscanf(sizes, "%ld", &pages) == 1 && !fclose(sizes));
    CHECK(!getrlimit(RLIMIT_AS, &limit));
    limit.rlim_cur = pages * getpagesize() + (16 << 20);
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    return zeros;
}

static void huge_copies(void) {
    int *zeros = zeros_and_a_limit(), length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Request request;
    void *memory;
    FAILS(MPI_ERR_NO_MEM, MPI_Send(zeros, MANY, spaced_int(), 0, 0, world));
    OK(MPI_Error_string(MPI_ERR_NO_MEM, text, &length));
    CHECK(strstr(text, "MPI_Send") && strstr(text, "536870912 bytes"));
    FAILS(MPI_ERR_NO_MEM, MPI_Irecv(zeros, MANY, spaced_int(), 0, 0, world, &request));
    FAILS(MPI_ERR_NO_MEM, MPI_Allgather(zeros, MANY, MPI_INT, zeros + 1, MANY, MPI_INT, world));
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem(MANY, MPI_INFO_NULL, &memory));
}

static void huge_lists(void) {
    void *zeros = zeros_and_a_limit();
    MPI_Datatype type;
    MPI_Group group;
    OK(MPI_Comm_group(world, &group));
    FAILS(MPI_ERR_NO_MEM, MPI_Type_indexed(MANY, zeros, zeros, MPI_INT, &type));
    FAILS(MPI_ERR_NO_MEM, MPI_Type_create_hindexed_block(MANY, 1, zeros, MPI_INT, &type));
    FAILS(MPI_ERR_NO_MEM, MPI_Group_translate_ranks(group, MANY, zeros, group, zeros));
    FAILS(MPI_ERR_ARG, MPI_Type_create_subarray(MANY, zeros, zeros, zeros, 0, MPI_INT, &type));
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(1, MANY, zeros));
    OK(MPI_Dims_create(1, 1024, zeros));
}

static void unreached(void *from, void *into, int *count, MPI_Datatype *type) {
    CHECK(!from && !into && !count && !type);
}

/* The program's function gets its operands laid out with their gaps. */
static void huge_gaps_in_an_operand(void) {
    int *zeros = zeros_and_a_limit();
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm spoilt;
    OK(MPI_Type_vector(2, 1, MANY, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_Op_create(unreached, 1, &op));
    FAILS(MPI_ERR_NO_MEM, MPI_Reduce_local(zeros, zeros + 1, 1, type, op));
    OK(MPI_Comm_dup(world, &spoilt));
    int reduced = MPI_Reduce(zeros, zeros + 1, 1, type, op, 0, spoilt);
    CHECK(rank != 0 || reduced == MPI_ERR_NO_MEM);
}

/* The root cannot pack its first broadcast, in either form. Its second must not stand in for that. */
static void a_refused_collective_keeps_its_turn(void) {
    int *zeros = zeros_and_a_limit();
    EACH(blocks, 2) {
        int count = rank == 0 ? MANY : 1, value = rank == 0;
        MPI_Comm comm;
        MPI_Request request;
        OK(MPI_Comm_dup(world, &comm));
        int code = blocks ? MPI_Bcast(zeros, count, spaced_int(), 0, comm)
                          : MPI_Ibcast(zeros, count, spaced_int(), 0, comm, &request);
        if (!blocks && rank == 1) code = MPI_Wait(&request, NO_STATUS);
        CHECK(code == (rank == 0 ? MPI_ERR_NO_MEM : MPI_ERR_OTHER));
        CHECK(MPI_Bcast(&value, 1, MPI_INT, 0, comm) != MPI_SUCCESS || rank == 0);
    }
}

/* Makes objects until that fails, frees them all, and makes one more. */
#define EXHAUST(Handle, make, release)                             \
    do {                                                           \
        Handle *all = zeros_and_a_limit(), *made = all;            \
        int result;                                                \
        while ((result = make) == MPI_SUCCESS) made++;             \
        CHECK(result == MPI_ERR_NO_MEM && made - all > 1000);      \
        while (made > all) OK(release(--made));                    \
        OK(make);                                                  \
    } while (0)

static void endless_datatypes(void) { EXHAUST(MPI_Datatype, MPI_Type_contiguous(2, MPI_INT, made), MPI_Type_free); }
static void endless_info_objects(void) { EXHAUST(MPI_Info, MPI_Info_create(made), MPI_Info_free); }
static void endless_requests(void) {
    EXHAUST(MPI_Request, MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, world, made), MPI_Request_free);
}

MAIN(ROW(huge_copies, 1, PLAIN), ROW(huge_lists, 1, PLAIN),
     ROW(huge_gaps_in_an_operand, 2, PLAIN), ROW(a_refused_collective_keeps_its_turn, 2, PLAIN),
     ROW(endless_datatypes, 1, PLAIN), ROW(endless_info_objects, 1, PLAIN), ROW(endless_requests, 1, PLAIN))
