/* Times a step in short rounds. Rank 0 prints "NAME MICROSECONDS PLACE PACE" for each round.
 *
 * A virtual machine's cores move between sharing a cache and not, which changes every library's time
 * by a factor of two or more. So two ranks pass a cache line back and forth, without MPI, before and
 * after each round. PLACE is "near" or "far" where both probes agree, "moved" where they do not, and
 * "any" in jobs of more ranks or two machines. Only rounds of the same place can be compared.
 *
 * A core also runs at half its speed while another machine uses its second hardware thread. PACE is the
 * ranks' mean time for a fixed piece of work, before and after the round. */
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROUNDS = 12, PASSES = 64, PROBES = 3, SPINS_BEFORE_YIELD = 20000 };
#define ROUND_SECONDS 0.004
#define FAR_SECONDS 100e-9 /* for one pass; cores that share a cache take under half of this */
#ifndef COUNTER_BESIDE
#define COUNTER_BESIDE "/proc/self/exe"
#endif

static int rank, ranks;
static atomic_long *counter;

/* The lab's hosts have their own names, but one kernel. */
static int ranks_share_a_kernel(void) {
  char own[64] = "", both[2][64];
  int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY), known = read(file, own, sizeof own - 1) > 0;
  close(file);
  MPI_Allgather(own, sizeof own, MPI_CHAR, both, sizeof own, MPI_CHAR, MPI_COMM_WORLD);
  return known && !strcmp(both[0], both[1]);
}

/* Two ranks on one machine map a file beside the program, which Open MPI's argv[0] does not lead to. */
static void start_timing(void) {
  char path[4096] = "";
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2 || !ranks_share_a_kernel()) return;
  if (readlink(COUNTER_BESIDE, path, sizeof path - sizeof ".counter") > 0) strcat(path, ".counter");
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, 4096) || (counter = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) {
    perror(path);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (rank == 0) *counter = 0;
  MPI_Barrier(MPI_COMM_WORLD);
}

static int cores_are_far(void) {
  static long passed;
  double least = 1;
  for (int probe = 0; counter && probe < PROBES; probe++) {
    double start = MPI_Wtime();
    for (int pass = 0; pass < PASSES; pass += 2, passed += 2) {
      for (long spins = 0; atomic_load_explicit(counter, memory_order_acquire) != passed + rank; spins++)
        if (spins > SPINS_BEFORE_YIELD) sched_yield();
      atomic_store_explicit(counter, passed + rank + 1, memory_order_release);
    }
    double each = (MPI_Wtime() - start) / PASSES;
    least = each < least ? each : least;
  }
  return least > FAR_SECONDS;
}

/* Independent additions, which a second hardware thread slows the most. */
__attribute__((noinline, aligned(64))) static double pace_of_cores(void) {
  double least = 1;
  for (int probe = 0; probe < PROBES; probe++) {
    double start = MPI_Wtime();
    long a = 0, b = 0, c = 0, d = 0, e = 0, f = 0;
    for (long i = 0; i < 4000; i++) {
      a += i, b += i, c += i, d += i, e += i, f += i;
      __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f));
    }
    double each = MPI_Wtime() - start;
    least = each < least ? each : least;
  }
  MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return least * 1e6 / ranks;
}

static const char *place_of(int far_before, int far_after) {
  return !counter ? "any" : far_before != far_after ? "moved" : far_before ? "far" : "near";
}

/* For a round whose pace is not known. */
static void print_round(const char *name, double microseconds, int far_before, int far_after) {
  printf("%s %.4f %s\n", name, microseconds, place_of(far_before, far_after));
}

static double time_steps(void (*run)(int), int steps) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int step = 1; step <= steps; step++) run(step);
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

/* `operations` is how many operations one step's time is divided by. */
static void print_rounds(const char *name, void (*run)(int), long operations) {
  int steps = 2, far[ROUNDS + 1];
  double seconds[ROUNDS], pace[ROUNDS + 1];
  time_steps(run, steps);
  while (time_steps(run, steps) < ROUND_SECONDS || time_steps(run, steps) < ROUND_SECONDS) steps *= 2;
  far[0] = cores_are_far(), pace[0] = pace_of_cores();
  for (int round = 0; round < ROUNDS; round++) {
    seconds[round] = time_steps(run, steps);
    far[round + 1] = cores_are_far(), pace[round + 1] = pace_of_cores();
  }
  for (int round = 0; rank == 0 && round < ROUNDS; round++)
    printf("%s %.4f %s %.3f\n", name, seconds[round] * 1e6 / steps / operations, place_of(far[round], far[round + 1]),
           (pace[round] + pace[round + 1]) / 2);
}
