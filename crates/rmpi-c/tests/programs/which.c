/* Sums the ranks, and prints the first word of the library's version. */
#include "check.h"

int main(int argc, char **argv) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, size, sum, length;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size * (size - 1) / 2);
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%s %d\n", strtok(version, " "), size);
    return MPI_Finalize();
}
