/* An 8-byte ping-pong of as many rounds as given. It polls, so neither rank ever sleeps. */
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long turn = 0; turn < 2 * atol(argv[1]); turn++) {
        long value = turn;
        if (turn % 2 == rank) {
            MPI_Send(&value, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD);
            continue;
        }
        MPI_Request request;
        MPI_Irecv(&value, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, &request);
        for (int done = 0; !done; sched_yield())
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (value != turn)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    return 0;
}
