/* Classic MPI mistakes, and programs that only look stuck. A comment that names a case marks the
 * line that its report must point to. The same cases in Rust are in crates/rmpi-conformance. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { LARGE = 8 << 20, PATIENCE_SECONDS = 6 };

static int rank, size, value, result;
static char large[LARGE];

static int next(void) { return (rank + 1) % size; }
static void give(int to, int tag) { MPI_Send(&value, 1, MPI_INT, to, tag, WORLD); }
static void take(int from, int tag) { MPI_Recv(&value, 1, MPI_INT, from, tag, WORLD, IGNORE); }

static void all_receive_first(void) {
  MPI_Recv(&value, 1, MPI_INT, next(), 7, WORLD, IGNORE); // all_receive_first
}

static void all_send_first(void) {
  MPI_Send(large, LARGE, MPI_CHAR, next(), 7, WORLD); // all_send_first
}

static void wrong_tag(void) {
  if (rank == 1) give(0, 8);
  if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 7, WORLD, IGNORE); // wrong_tag
}

static void wrong_source(void) {
  if (rank == 2) give(0, 7);
  if (rank == 0) MPI_Probe(1, 7, WORLD, IGNORE); // wrong_source
}

static void wrong_communicator(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  if (rank == 1) give(0, 7);
  if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 7, copy, IGNORE); // wrong_communicator
}

static void missing_send(void) {
  MPI_Request requests[2];
  if (rank == 1) give(0, 7);
  if (rank != 0) return;
  MPI_Irecv(&value, 1, MPI_INT, 1, 7, WORLD, &requests[0]);
  MPI_Irecv(&result, 1, MPI_INT, 2, 7, WORLD, &requests[1]);
  MPI_Status statuses[2];
  MPI_Waitall(2, requests, statuses); // missing_send
}

static void skipped_barrier(void) {
  for (int warm = 0; warm < 50; warm++) MPI_Barrier(WORLD);
  if (rank != 1) MPI_Barrier(WORLD); // skipped_barrier
}

static void other_collective(void) {
  if (rank == 0) MPI_Bcast(&value, 1, MPI_INT, 0, WORLD); // other_collective
  else MPI_Barrier(WORLD);
}

static void other_root(void) {
  MPI_Bcast(&value, 1, MPI_INT, rank == 0, WORLD); // other_root
}

static void other_operation(void) {
  MPI_Allreduce(&value, &result, 1, MPI_INT, rank ? MPI_SUM : MPI_MAX, WORLD); // other_operation
}

static void other_size(void) {
  MPI_Bcast(large, rank ? 4 : 8, MPI_CHAR, 0, WORLD); // other_size
}

static void other_element(void) {
  MPI_Bcast(large, 2, rank ? MPI_FLOAT : MPI_INT, 0, WORLD); // other_element
}

static void other_type(void) {
  float real;
  if (rank == 1) give(0, 7);
  if (rank == 0) MPI_Recv(&real, 1, MPI_FLOAT, 1, 7, WORLD, IGNORE); // other_type
}

static void relies_on_buffering(void) {
  MPI_Send(&value, 1, MPI_INT, next(), 7, WORLD); // relies_on_buffering
  take(MPI_ANY_SOURCE, 7);
}

static void changed_buffer(void) {
  MPI_Request request;
  if (rank == 1) take(0, 7);
  if (rank != 0) return;
  MPI_Isend(&value, 1, MPI_INT, 1, 7, WORLD, &request); // changed_buffer
  value++;
  MPI_Wait(&request, IGNORE);
}

static void leftover_request(void) {
  MPI_Request request;
  if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, 1, 7, WORLD, &request); // leftover_request
}

static void leftover_message(void) {
  MPI_Request request;
  if (rank != 1) return;
  MPI_Isend(&value, 1, MPI_INT, 0, 7, WORLD, &request);
  MPI_Request_free(&request);
}

static void slow(void) {
  if (rank == 0) sleep(PATIENCE_SECONDS);
  MPI_Barrier(WORLD);
}

/* Rank 0 is busy until the file "release" appears. */
static void busy(void) {
  if (rank == 0) fputs("ready\n", stderr);
  while (rank == 0 && access("release", F_OK)) usleep(10000);
  MPI_Barrier(WORLD); // busy
}

/* Rank 0 gives up on a message that never comes, and then frees the others. */
static void polling(void) {
  int arrived;
  for (double start = MPI_Wtime(); rank == 0 && MPI_Wtime() - start < PATIENCE_SECONDS; usleep(1000))
    MPI_Iprobe(1, 7, WORLD, &arrived, IGNORE);
  MPI_Barrier(WORLD);
}

static void *send_late(void *unused) {
  sleep(PATIENCE_SECONDS);
  give(next(), 7);
  return unused;
}

static void helper_thread(void) {
  pthread_t helper;
  pthread_create(&helper, NULL, send_late, NULL);
  take(MPI_ANY_SOURCE, 7);
  pthread_join(helper, NULL);
}

/* OpenMP's threads outlive their region, and could still send. */
static void idle_pool(void) {
#pragma omp parallel num_threads(3)
  usleep(1000);
  MPI_Recv(&value, 1, MPI_INT, next(), 7, WORLD, IGNORE); // idle_pool
}

/* It takes a twentieth of a CPU, since other jobs run beside this one. */
static void *compute(void *unused) {
  for (;; usleep(95000))
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 200;) {}
  return unused;
}

static void busy_thread(void) {
  pthread_t helper;
  if (rank == size - 1) pthread_create(&helper, NULL, compute, NULL);
  idle_pool();
}

/* A correct program with uneven work, for the profile and the trace. */
static void halo(void) {
  for (int step = 0; step < 20; step++) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    usleep(200 * (1 + rank % 8));
    MPI_Irecv(large + 65536, 65536, MPI_CHAR, (rank + size - 1) % size, 1, WORLD, &requests[0]);
    MPI_Isend(large, 1024 << rank % 6, MPI_CHAR, next(), 1, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    MPI_Allreduce(&value, &result, 1, MPI_INT, MPI_SUM, WORLD);
  }
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
  const struct { const char *name; void (*run)(void); } cases[] = {
      CASE(all_receive_first), CASE(all_send_first), CASE(wrong_tag), CASE(wrong_source),
      CASE(wrong_communicator), CASE(missing_send), CASE(skipped_barrier), CASE(other_collective),
      CASE(other_root), CASE(other_operation), CASE(other_size), CASE(other_type),
      CASE(other_element),
      CASE(relies_on_buffering), CASE(changed_buffer), CASE(leftover_request), CASE(leftover_message),
      CASE(slow), CASE(busy), CASE(polling), CASE(helper_thread), CASE(halo), CASE(idle_pool),
      CASE(busy_thread)};
  int provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++)
    if (!strcmp(argv[1], cases[i].name)) {
      cases[i].run();
      return MPI_Finalize();
    }
  fprintf(stderr, "usage: mistakes CASE\n");
  return 2;
}
