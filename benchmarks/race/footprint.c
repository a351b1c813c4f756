/* Measures what a library costs apart from time. Rank 0 prints "NAME VALUE" for:
 *
 *   resident   the largest resident memory of a rank after a little small traffic, in MiB;
 *   idle_cpu   the most CPU that a rank uses, all threads counted, while it waits 2 s, in percent;
 *   overlap    how many 4 MiB non-blocking sends are received before their sender, which computes
 *              and makes no MPI call, comes back to wait, in percent. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { IDLE_SECONDS = 2, TRANSFER = 4 << 20, TRIALS = 5 };
#define COMPUTE_SECONDS 0.1

static int rank, ranks;

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static double resident_mebibytes(void) {
  for (int step = 0; step < 1000; step++) {
    int out = step, in;
    MPI_Sendrecv(&out, 1, MPI_INT, (rank + 1) % ranks, 0, &in, 1, MPI_INT, (rank + ranks - 1) % ranks,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }
  long pages = 0;
  FILE *statm = fopen("/proc/self/statm", "r");
  if (!statm || fscanf(statm, "%*d %ld", &pages) != 1) MPI_Abort(MPI_COMM_WORLD, 1);
  fclose(statm);
  return (double)pages * sysconf(_SC_PAGESIZE) / (1 << 20);
}

static double idle_percent(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    sleep(IDLE_SECONDS);
    for (int other = 1; other < ranks; other++) MPI_Send(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD);
    return 0;
  }
  double wall = seconds_on(CLOCK_MONOTONIC), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return 100 * (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used) / (seconds_on(CLOCK_MONOTONIC) - wall);
}

/* The first trial, which may have to connect and register, is not counted. */
static double overlap_percent(void) {
  char *buffer = malloc(TRANSFER);
  int early = 0;
  for (int trial = 0; trial <= TRIALS; trial++) {
    memset(buffer, trial, TRANSFER);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = seconds_on(CLOCK_MONOTONIC);
    if (rank == 0) {
      MPI_Request request;
      MPI_Isend(buffer, TRANSFER, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
      while (seconds_on(CLOCK_MONOTONIC) - start < COMPUTE_SECONDS) {}
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
      MPI_Recv(buffer, TRANSFER, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      early += trial > 0 && seconds_on(CLOCK_MONOTONIC) - start < COMPUTE_SECONDS / 2;
    }
  }
  free(buffer);
  return 100.0 * early / TRIALS;
}

static void print_largest(const char *name, double value) {
  double largest;
  MPI_Reduce(&value, &largest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%s %.3f\n", name, largest);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  print_largest("resident", resident_mebibytes());
  print_largest("idle_cpu", idle_percent());
  print_largest("overlap", overlap_percent());
  MPI_Finalize();
  return 0;
}
