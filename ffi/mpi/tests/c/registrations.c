/* Counts the registrations that large messages take. It needs an RDMA device. */
#include "checks.h"
#include <dlfcn.h>
#include <sys/mman.h>

enum { BYTES = 1 << 20, ROUNDS = 3 };

static int made, freed;

/* These take the place of the calls of libibverbs, whether the library links or loads it. */
static void *next_dlsym(void *library, const char *name) {
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return next(library, name);
}

static void *from_verbs(const char *name) {
    return next_dlsym(dlopen("libibverbs.so.1", RTLD_NOW), name);
}

void *ibv_reg_mr_iova2(void *domain, void *start, size_t len, uint64_t address, unsigned rights) {
    void *(*next)(void *, void *, size_t, uint64_t, unsigned) = from_verbs("ibv_reg_mr_iova2");
    void *region = next(domain, start, len, address, rights);
    made += region != NULL;
    return region;
}

void *ibv_reg_mr(void *domain, void *start, size_t len, int rights) {
    return ibv_reg_mr_iova2(domain, start, len, (uintptr_t)start, rights);
}

int ibv_dereg_mr(void *region) {
    int (*next)(void *) = from_verbs("ibv_dereg_mr");
    freed++;
    return next(region);
}

void *dlsym(void *library, const char *name) {
    if (!strcmp(name, "ibv_reg_mr")) return ibv_reg_mr;
    if (!strcmp(name, "ibv_reg_mr_iova2")) return ibv_reg_mr_iova2;
    if (!strcmp(name, "ibv_dereg_mr")) return ibv_dereg_mr;
    return next_dlsym(library, name);
}

static void expect(int registrations, int deregistrations) {
    FIGURE("%d made, %d freed", made, freed);
    CHECK(made == registrations && freed == deregistrations);
    made = freed = figure[0] = 0;
}

static char *mapped(void *at) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    char *memory = mmap(at, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Moves bytes from rank 0 to rank 1, with a persistent request if there is one. */
static void transfer(char *buffer, int len, MPI_Request *request) {
    static char fill;
    fill++;
    if (rank == 0) memset(buffer, fill, len);
    if (request) {
        OK(MPI_Start(request));
        OK(MPI_Wait(request, NO_STATUS));
    } else if (rank == 0) {
        OK(MPI_Send(buffer, len, MPI_BYTE, 1, 0, world));
    } else {
        OK(MPI_Recv(buffer, len, MPI_BYTE, 0, 0, world, NO_STATUS));
    }
    CHECK(buffer[0] == fill && !memcmp(buffer, buffer + 1, len - 1));
}

static MPI_Request persistent(char *buffer, int len) {
    MPI_Request request;
    if (rank == 0) OK(MPI_Send_init(buffer, len, MPI_BYTE, 1, 0, world, &request));
    else OK(MPI_Recv_init(buffer, len, MPI_BYTE, 0, 0, world, &request));
    return request;
}

static void plain_memory_is_never_registered(void) {
    char *buffer = mapped(NULL);
    /* The link's own buffers show that the counting works. */
    CHECK(made > 0);
    made = freed = 0;
    EACH(round, ROUNDS) transfer(buffer, 64 << 10, NULL);
    EACH(round, ROUNDS) transfer(buffer, BYTES, NULL);
    expect(0, 0);
}

static void allocated_memory_is_registered_once(void) {
    char *buffer;
    made = freed = 0;
    OK(MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &buffer));
    MPI_Request inside = persistent(buffer + 100, BYTES / 2);
    EACH(round, ROUNDS) transfer(buffer + 100, BYTES / 2, &inside);
    EACH(round, ROUNDS) transfer(buffer, BYTES, NULL);
    EACH(round, ROUNDS) transfer(buffer + round, BYTES - round, NULL);
    OK(MPI_Request_free(&inside));
    expect(1, 0);
    OK(MPI_Free_mem(buffer));
    expect(0, 1);
}

static void a_persistent_buffer_is_registered_once(void) {
    char *buffer = mapped(NULL);
    made = freed = 0;
    MPI_Request request = persistent(buffer, BYTES);
    EACH(round, ROUNDS) transfer(buffer, BYTES, &request);
    expect(1, 0);
    OK(MPI_Request_free(&request));
    expect(0, 1);
}

/* With the old registration, the card would move the old pages. */
static void new_memory_at_the_address_of_an_inactive_request_is_not_the_old(void) {
    char *buffer = mapped(NULL);
    MPI_Request request = persistent(buffer, BYTES);
    transfer(buffer, BYTES, &request);
    transfer(mapped(buffer), BYTES, NULL);
    OK(MPI_Request_free(&request));
}

static void a_read_only_persistent_buffer_is_sent(void) {
    char *buffer = memset(mapped(NULL), !rank, BYTES);
    if (rank == 0) CHECK(!mprotect(buffer, BYTES, PROT_READ));
    MPI_Request request = persistent(buffer, BYTES);
    OK(MPI_Start(&request));
    OK(MPI_Wait(&request, NO_STATUS));
    CHECK(buffer[0] == 1 && buffer[BYTES - 1] == 1);
    OK(MPI_Request_free(&request));
}

MAIN(ROW(plain_memory_is_never_registered, 2, PLAIN),
     ROW(allocated_memory_is_registered_once, 2, PLAIN),
     ROW(a_persistent_buffer_is_registered_once, 2, PLAIN),
     ROW(new_memory_at_the_address_of_an_inactive_request_is_not_the_old, 2, PLAIN),
     ROW(a_read_only_persistent_buffer_is_sent, 2, PLAIN))
