/* Looks for cliffs where a library changes protocol. For each SIZE, prints PingPong's bandwidth at
 * SIZE + 1 bytes over that at SIZE: the median of many short pairs of rounds, so that drift cancels.
 *
 *   mpicc -O2 cliffs.c -o cliffs && mpirun -n 2 ./cliffs SIZE...
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE = 64, PAIRS = 41, BYTES_PER_ROUND = 8 << 20, COST_OF_A_MESSAGE = 16 << 10 };

static int rank;

/* Buffers are written before each send and read after each receive, as in IMB-P2P. */
static double bandwidth(volatile char *out, volatile char *in, long bytes) {
  long trips = 4 + BYTES_PER_ROUND / (bytes + COST_OF_A_MESSAGE);
  double start = 0;
  for (long trip = -2; trip < trips; trip++) {
    if (trip == 0) start = MPI_Wtime();
    for (int turn = 0; turn < 2; turn++) {
      if (rank == turn) {
        for (long at = 0; at < bytes; at += LINE) out[at] = (char)trip;
        MPI_Send((char *)out, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv((char *)in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (long at = 0; at < bytes; at += LINE) (void)in[at];
      }
    }
  }
  return bytes * trips / (MPI_Wtime() - start);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int arg = 1; arg < argc && rank < 2; arg++) {
    long size = atol(argv[arg]);
    char *out, *in;
    double ratios[PAIRS];
    MPI_Alloc_mem(size + 1, MPI_INFO_NULL, &out);
    MPI_Alloc_mem(size + 1, MPI_INFO_NULL, &in);
    for (int pair = 0; pair < PAIRS; pair++) {
      double below = bandwidth(out, in, size);
      ratios[pair] = bandwidth(out, in, size + 1) / below;
    }
    qsort(ratios, PAIRS, sizeof *ratios, ascending);
    if (rank == 0) printf("%ld %.2f\n", size, ratios[PAIRS / 2]);
    MPI_Free_mem(out);
    MPI_Free_mem(in);
  }
  MPI_Finalize();
  return 0;
}
