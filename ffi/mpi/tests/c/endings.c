/* How a job begins and ends: `endings HOW`. This is C99, and C++ too. */
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int barriers;

/* As a profiler would. */
int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

static int last_words(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    return MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, level, key, before, after;
    const char *how = argv[1];
    if (!strcmp(how, "early")) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(how, "output")) puts("starting"), fflush(stdout);
    MPI_Initialized(&before);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(how, "well")) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        MPI_Finalize();
        MPI_Finalized(&after);
        return before || !after || level != MPI_THREAD_SERIALIZED || barriers != 1;
    }
    if (!strcmp(how, "output")) {
        if (rank == 0) puts("step 1");
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) raise(SIGKILL);
    }
    if (!strcmp(how, "waiting")) {
        if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 42);
        return MPI_Barrier(MPI_COMM_WORLD);
    }
    if (!strcmp(how, "parent")) {
        /* The child's abort ends only the child. Its exit status is the size of its job. */
        int status = 0;
        if (rank == 0 && fork() == 0) execl(argv[0], argv[0], "child", (char *)NULL);
        if (rank == 0) wait(&status), printf("a job of %d\n", WEXITSTATUS(status));
        MPI_Finalize();
        if (rank == 1) sleep(1), puts("went on");
        return 0;
    }
    if (!strcmp(how, "child")) {
        MPI_Comm_size(MPI_COMM_WORLD, &after);
        MPI_Abort(MPI_COMM_WORLD, after);
    }
    if (rank == 0) pause();
    printf("buffered");
    if (!strcmp(how, "fatal")) MPI_Send(&rank, 1, MPI_INT, 9, 0, MPI_COMM_WORLD);
    return MPI_Abort(MPI_COMM_WORLD, atoi(how));
}
