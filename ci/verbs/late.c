/* The first message of a job goes to a rank that stays out of MPI for as many seconds as given.
 * With a second argument, that rank is stopped meanwhile, with all its threads. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void stop_for(int seconds) {
    char command[64];
    snprintf(command, sizeof command, "(sleep %d; kill -CONT %d) &", seconds, (int)getpid());
    if (system(command) == 0) raise(SIGSTOP);
}

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        value = 42;
        if (argc > 2) sleep(5);
        MPI_Ssend(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else {
        if (argc > 2) stop_for(atoi(argv[1]));
        else sleep(atoi(argv[1]));
        MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("received %d\n", value);
    }
    MPI_Finalize();
    return 0;
}
