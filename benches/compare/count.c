/* Makes two ranks pass messages while callgrind counts. It dumps one profile for each batch, under
 * the name "messages row". Usage: count NEW-FILE ROW-PREFIX. Both ranks map the file.
 *
 * The ranks take turns, and one sleeps while the other calls the library. So whatever a call needs
 * has arrived before it, and nothing spins. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { BATCHES = 3, MESSAGES = 64, WINDOW = 32, SMALL = 8, LARGE = 16 << 10, SLOWDOWN = 20000 };
enum { SENDER, RECEIVER };
#define WORLD MPI_COMM_WORLD
#define COUNTED(calls) do { CALLGRIND_TOGGLE_COLLECT; calls; CALLGRIND_TOGGLE_COLLECT; } while (0)

static int rank;
static char buffers[WINDOW][LARGE];
static MPI_Request requests[WINDOW];
static struct { sem_t turn[2]; int done[2]; } *shared;
static long long slowed_since_ns;

/* Takes the place of the C library's. A library does periodic work by the clock, and under valgrind
 * that would fall due in nearly every call, so time passes slowly while messages are counted. */
int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && clock == CLOCK_MONOTONIC && slowed_since_ns) {
        long long ns = now->tv_sec * 1000000000LL + now->tv_nsec;
        ns = slowed_since_ns + (ns - slowed_since_ns) / SLOWDOWN;
        *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return result;
}

static void fail(const char *why) {
    fprintf(stderr, "count: %s\n", why);
    MPI_Abort(WORLD, 1);
}

/* Ends the turn of rank `from`. The pause lets a kernel or a card deliver what it has sent. */
static void hand_over(int from) {
    if (rank == from) {
        usleep(500);
        sem_post(&shared->turn[!from]);
    } else {
        while (sem_wait(&shared->turn[rank]) != 0) {}
    }
}

static void send_each(int count) {
    for (int i = 0; rank == SENDER && i < count; i++)
        COUNTED(MPI_Send(buffers[i], SMALL, MPI_BYTE, RECEIVER, i, WORLD));
}

static void receive_each(int count) {
    for (int i = 0; rank == RECEIVER && i < count; i++)
        COUNTED(MPI_Recv(buffers[i], SMALL, MPI_BYTE, SENDER, i, WORLD, MPI_STATUS_IGNORE));
}

static void start_sends(int count, int bytes, __typeof__(MPI_Isend) start) {
    for (int i = 0; rank == SENDER && i < count; i++)
        COUNTED(start(buffers[i], bytes, MPI_BYTE, RECEIVER, i, WORLD, &requests[i]));
}

static void start_receives(int count, int bytes) {
    for (int i = 0; rank == RECEIVER && i < count; i++)
        COUNTED(MPI_Irecv(buffers[i], bytes, MPI_BYTE, SENDER, i, WORLD, &requests[i]));
}

static void wait_all(int who, int count) {
    if (rank == who) COUNTED(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
}

/* Makes the receiver take in so many messages before it has a receive for any. */
static void take_in(int count) {
    if (rank == RECEIVER) COUNTED(MPI_Probe(SENDER, count - 1, WORLD, MPI_STATUS_IGNORE));
}

/* Each rank tests its request once a turn, until both are done. It ends in the sender's turn. */
static void test_in_turns(void) {
    for (int done = 0, both = 0; !both;) {
        for (int who = RECEIVER; who >= SENDER; who--) {
            if (rank == who && !done) COUNTED(MPI_Test(requests, &done, MPI_STATUS_IGNORE));
            if (rank == who) shared->done[rank] = done;
            if (rank == who && who == SENDER) both = done && shared->done[RECEIVER];
            hand_over(who);
            if (rank != who && who == SENDER) both = done && shared->done[SENDER];
        }
    }
    hand_over(RECEIVER);
}

/* Each step begins and ends in the sender's turn, and returns how many messages it stands for. */
static int ping_pong(int unused) {
    (void)unused;
    send_each(1);
    hand_over(SENDER);
    receive_each(1);
    if (rank == RECEIVER) MPI_Send(buffers, SMALL, MPI_BYTE, SENDER, 0, WORLD);
    hand_over(RECEIVER);
    if (rank == SENDER) MPI_Recv(buffers, SMALL, MPI_BYTE, RECEIVER, 0, WORLD, MPI_STATUS_IGNORE);
    return 1;
}

static int blocking(int unexpected) {
    send_each(WINDOW);
    hand_over(SENDER);
    if (unexpected) take_in(WINDOW);
    receive_each(WINDOW);
    hand_over(RECEIVER);
    return WINDOW;
}

/* Lets the receiver post before anything is sent. */
static void expect(int count, int bytes) {
    hand_over(SENDER);
    start_receives(count, bytes);
    hand_over(RECEIVER);
}

static int non_blocking(int unexpected) {
    if (!unexpected) expect(WINDOW, SMALL);
    start_sends(WINDOW, SMALL, MPI_Isend);
    wait_all(SENDER, WINDOW);
    hand_over(SENDER);
    if (unexpected) take_in(WINDOW), start_receives(WINDOW, SMALL);
    wait_all(RECEIVER, WINDOW);
    hand_over(RECEIVER);
    return WINDOW;
}

static int matched(int unexpected, int bytes, __typeof__(MPI_Isend) start) {
    if (!unexpected) expect(1, bytes);
    start_sends(1, bytes, start);
    hand_over(SENDER);
    if (unexpected) take_in(1), start_receives(1, bytes);
    test_in_turns();
    return 1;
}

static int synchronous(int unexpected) { return matched(unexpected, SMALL, MPI_Issend); }
static int rendezvous(int unexpected) { return matched(unexpected, LARGE, MPI_Isend); }

static const struct row { const char *name; int (*step)(int); int unexpected; } rows[] = {
    {"eager, blocking, ping-pong", ping_pong, 0},
    {"eager, blocking, expected", blocking, 0},
    {"eager, blocking, unexpected", blocking, 1},
    {"eager, non-blocking, expected", non_blocking, 0},
    {"eager, non-blocking, unexpected", non_blocking, 1},
    {"synchronous, expected", synchronous, 0},
    {"synchronous, unexpected", synchronous, 1},
    {"rendezvous, expected", rendezvous, 0},
    {"rendezvous, unexpected", rendezvous, 1},
};

/* Makes progress with nothing arriving. Only then does UCX free its send queue's entries, and a
 * message that waited for one would never leave a rank that sleeps. */
static void idle(int who) {
    if (rank == who) {
        int done;
        MPI_Irecv(buffers, SMALL, MPI_BYTE, !rank, WINDOW, WORLD, requests);
        for (int i = 0; i < 4; i++) MPI_Test(requests, &done, MPI_STATUS_IGNORE);
        MPI_Cancel(requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    }
    hand_over(who);
}

static void batch(const struct row *row, int kept) {
    int messages = 0;
    char name[80];
    idle(SENDER);
    idle(RECEIVER);
    CALLGRIND_ZERO_STATS;
    while (messages < MESSAGES) messages += row->step(row->unexpected);
    snprintf(name, sizeof name, "%d %s", messages, row->name);
    if (kept) CALLGRIND_DUMP_STATS_AT(name);
}

static void share(const char *path) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *shared)) fail("cannot make the shared file");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) fail("cannot map the shared file");
    sem_init(&shared->turn[rank], 1, 0);
}

int main(int argc, char **argv) {
    int size;
    struct timespec now;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (size != 2 || argc != 3) fail("it takes two ranks, a file and a prefix");
    share(argv[1]);
    for (int i = 0; i < 100; i++) MPI_Barrier(WORLD);

    CALLGRIND_START_INSTRUMENTATION;
    clock_gettime(CLOCK_MONOTONIC, &now);
    slowed_since_ns = now.tv_sec * 1000000000LL + now.tv_nsec;
    hand_over(RECEIVER);
    for (size_t r = 0; r < sizeof rows / sizeof *rows; r++) {
        if (strncmp(rows[r].name, argv[2], strlen(argv[2])) != 0) continue;
        for (int i = 0; i <= BATCHES; i++) batch(&rows[r], i > 0);
    }
    slowed_since_ns = 0;
    CALLGRIND_STOP_INSTRUMENTATION;
    return MPI_Finalize();
}
