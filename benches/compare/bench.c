/* One benchmark source for every MPI library, so that all are timed on the same work.
 * Prints "name ns line_ns" rows: nanoseconds per operation (median of 7 batches, lower is
 * better), and what handing one cache line over cost meanwhile. A virtual machine's CPUs get
 * moved between caches, so only samples with a similar line_ns can be compared.
 * Usage: bench [name-prefix | latency@BYTES | stream@BYTES] ...
 * Point-to-point rows use ranks 0 and 1. One host only. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 7, MAX_BYTES = 16 << 20, MAX_DEPTH = 4096 };
#define WORLD MPI_COMM_WORLD

static int rank, size;
static char *out, *in;
static MPI_Request requests[MAX_DEPTH];
static MPI_Win window;
static _Atomic long *lines;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    MPI_Abort(WORLD, 1);
}

static void map_lines(void) {
    char path[] = "/dev/shm/bench-XXXXXX";
    int file = rank == 0 ? mkstemp(path) : -1;
    if (rank == 0 && ftruncate(file, 4096)) fail(path, "cannot be made");
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    if (rank != 0) file = open(path, O_RDWR);
    lines = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (lines == MAP_FAILED) fail(path, "cannot be mapped");
    MPI_Barrier(WORLD);
    if (rank == 0) unlink(path);
}

/* Spins, so it is skipped (0) when ranks share CPUs. */
static double line_cost(void) {
    enum { TRIPS = 2000 };
    static long turn;
    if (size > 2) return 0;
    MPI_Barrier(WORLD);
    double start = now();
    for (int i = 0; i < TRIPS; i++) {
        turn++;
        if (rank == 0) atomic_store_explicit(lines, turn, memory_order_release);
        while (atomic_load_explicit(lines + 32 * !rank, memory_order_acquire) != turn) {}
        if (rank == 1) atomic_store_explicit(lines + 32, turn, memory_order_release);
    }
    return (now() - start) / TRIPS / 2;
}

/* Each step returns how many operations it stands for. */
static int pingpong(int bytes) {
    if (rank == 0) MPI_Send(out, bytes, MPI_BYTE, 1, 0, WORLD);
    if (rank < 2) MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, bytes, MPI_BYTE, 0, 0, WORLD);
    return 2;
}

/* Sends back what it got. In a ping-pong, a reader finds the unchanged source in its own cache. */
static int echo(int bytes) {
    if (rank == 0) MPI_Send(in, bytes, MPI_BYTE, 1, 0, WORLD);
    if (rank < 2) MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(in, bytes, MPI_BYTE, 0, 0, WORLD);
    return 2;
}

static void acknowledge(void) {
    if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, MAX_DEPTH, WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, MAX_DEPTH, WORLD, MPI_STATUS_IGNORE);
}

static int stream_depth(int bytes) { return MAX_BYTES / bytes < 64 ? MAX_BYTES / bytes : 64; }

static int stream(int bytes) {
    int depth = stream_depth(bytes);
    if (rank > 1) return depth;
    for (int i = 0; i < depth; i++) {
        size_t at = (size_t)i * bytes;
        if (rank == 0) MPI_Isend(out + at, bytes, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        else MPI_Irecv(in + at, bytes, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    acknowledge();
    return depth;
}

/* Messages arrive in the opposite order to `depth` posted receives. */
static int match_posted(int depth) {
    for (int i = 0; rank == 1 && i < depth; i++)
        MPI_Irecv(in + 8 * i, 8, MPI_BYTE, 0, i, WORLD, &requests[i]);
    acknowledge();
    for (int i = depth - 1; rank == 0 && i >= 0; i--) MPI_Send(out + 8 * i, 8, MPI_BYTE, 1, i, WORLD);
    if (rank == 1) MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    return depth;
}

/* Receives are posted in the opposite order to `depth` waiting messages. */
static int match_unexpected(int depth) {
    for (int i = 0; rank == 0 && i < depth; i++)
        MPI_Isend(out + 8 * i, 8, MPI_BYTE, 1, i, WORLD, &requests[i]);
    if (rank == 0) MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    for (int i = depth - 1; rank == 1 && i >= 0; i--)
        MPI_Recv(in + 8 * i, 8, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE);
    acknowledge();
    return depth;
}

static int barrier(int unused) { (void)unused; MPI_Barrier(WORLD); return 1; }
static int bcast(int bytes) { MPI_Bcast(rank ? in : out, bytes, MPI_BYTE, 0, WORLD); MPI_Barrier(WORLD); return 1; }
static int allreduce(int bytes) { MPI_Allreduce(out, in, bytes / 8, MPI_INT64_T, MPI_MAX, WORLD); return 1; }

static int put_fence(int bytes) {
    if (rank == 0) MPI_Put(out, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    return 1;
}

static const struct row { const char *name; int (*step)(int); int arg, delivered; } rows[] = {
    {"latency_8", pingpong, 8, 8},
    {"latency_256", pingpong, 256, 256},
    {"latency_4k", pingpong, 4 << 10, 4 << 10},
    {"latency_64k", pingpong, 64 << 10, 64 << 10},
    {"echo_64k", echo, 64 << 10, 64 << 10},
    {"echo_1m", echo, 1 << 20, 1 << 20},
    {"stream_8", stream, 8, 8 * 64},
    {"stream_4k", stream, 4 << 10, 256 << 10},
    {"stream_1m", stream, 1 << 20, MAX_BYTES},
    {"match_posted_4096", match_posted, MAX_DEPTH, 8 * MAX_DEPTH},
    {"match_unexpected_4096", match_unexpected, MAX_DEPTH, 8 * MAX_DEPTH},
    {"barrier", barrier, 0, 0},
    {"bcast_1m", bcast, 1 << 20, 1 << 20},
    {"allreduce_8", allreduce, 8, 8},
    {"allreduce_1m", allreduce, 1 << 20, 1 << 20},
    {"put_fence_8", put_fence, 8, 8},
};

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double batch(const struct row *row, int steps, double *elapsed) {
    long operations = 0;
    MPI_Barrier(WORLD);
    double start = now();
    for (int i = 0; i < steps; i++) operations += row->step(row->arg);
    *elapsed = now() - start;
    MPI_Bcast(elapsed, 1, MPI_DOUBLE, 0, WORLD);
    return *elapsed / operations;
}

static void measure(const struct row *row) {
    double elapsed, samples[BATCHES], line[BATCHES];
    int steps = 1;
    memset(in, 0, MAX_BYTES);
    if (row->step == echo && rank == 0) memcpy(in, out, row->arg);
    if (row->step == put_fence) {
        MPI_Win_create(in, MAX_BYTES, 1, MPI_INFO_NULL, WORLD, &window);
        MPI_Win_fence(0, window);
    }
    batch(row, 1, &elapsed);
    while (batch(row, steps, &elapsed), elapsed < 4e6) steps *= 2;
    for (int i = 0; i < BATCHES; i++) {
        samples[i] = batch(row, steps, &elapsed);
        line[i] = line_cost();
    }
    if (row->step == put_fence) MPI_Win_free(&window);
    if (rank == 1 && memcmp(in, out, row->delivered) != 0) fail(row->name, "wrong bytes delivered");
    qsort(samples, BATCHES, sizeof *samples, ascending);
    qsort(line, BATCHES, sizeof *line, ascending);
    if (rank == 0) printf("%s %.1f %.1f\n", row->name, samples[BATCHES / 2], line[BATCHES / 2]);
    fflush(stdout);
}

static void measure_size(const char *name) {
    long bytes = strtol(strchr(name, '@') + 1, NULL, 10);
    if (bytes < 1 || bytes > MAX_BYTES) fail(name, "the size must be from 1 byte to 16 MiB");
    else if (!strncmp(name, "latency@", 8)) measure(&(struct row){name, pingpong, bytes, bytes});
    else if (!strncmp(name, "stream@", 7))
        measure(&(struct row){name, stream, bytes, bytes * stream_depth(bytes)});
    else fail(name, "only latency and stream take a size");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (size < 2) return fprintf(stderr, "bench needs at least 2 ranks\n"), 2;
    map_lines();
    out = aligned_alloc(4096, MAX_BYTES);
    in = aligned_alloc(4096, MAX_BYTES);
    for (size_t i = 0; i < MAX_BYTES; i++) out[i] = (char)(1 + i % 251);
    for (size_t r = 0; r < sizeof rows / sizeof *rows; r++) {
        int wanted = argc == 1;
        for (int a = 1; a < argc; a++) wanted |= !strncmp(rows[r].name, argv[a], strlen(argv[a]));
        if (wanted) measure(&rows[r]);
    }
    for (int a = 1; a < argc; a++)
        if (strchr(argv[a], '@')) measure_size(argv[a]);
    return MPI_Finalize();
}
