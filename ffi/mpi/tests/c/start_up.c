/* Every rank revokes the world, or dies, as soon as it has left MPI_Init. Those that are still in
 * MPI_Init must get through it. Each survivor prints "survived". */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    MPI_Comm survivors;
    int rank, one = 1, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "die") && rank % 2) raise(SIGKILL);
    MPIX_Comm_revoke(MPI_COMM_WORLD);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    if (sum == 1 && MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS) puts("survived");
    return MPI_Finalize();
}
