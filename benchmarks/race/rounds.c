/* Preloaded into an application, this times it in the rounds of timing.h. A round ends after every
 * $ROUND_REDUCTIONS calls of MPI_Allreduce, which all of the job's ranks must make together. So round
 * N is the same work under every library, and start-up is in none.
 *
 * At the end rank 0 prints "time MICROSECONDS PLACE" for a round, or for every fourth one "share
 * PERCENT PLACE": the part of it spent in the calls below. Only those rounds pay for reading the clock
 * at each call. The share is the least of any rank, which leaves out waiting for a rank with more work. */
#define COUNTER_BESIDE "/proc/self/cwd" /* The program is in a folder of the system. */
#include "timing.h"
#include <stdlib.h>

enum { MOST_ROUNDS = 4096, SHARE_EVERY = 4 };

static long reductions, round_reductions;
static int rounds = -1, clocked, far[MOST_ROUNDS + 1];
static double began, in_mpi, seconds[MOST_ROUNDS], shares[MOST_ROUNDS];

static int measures_share(int round) { return round % SHARE_EVERY == SHARE_EVERY - 1; }

static void next_round(void) {
  clocked = 0;
  if (rounds < 0) {
    start_timing();
  } else {
    seconds[rounds] = MPI_Wtime() - began;
    shares[rounds] = 100 * in_mpi / seconds[rounds];
  }
  far[++rounds] = cores_are_far();
  clocked = measures_share(rounds);
  in_mpi = 0;
  began = MPI_Wtime();
}

#define CLOCKED(call)                                                                              \
  if (!clocked) return P##call;                                                                    \
  double start = MPI_Wtime();                                                                      \
  int code = P##call;                                                                              \
  in_mpi += MPI_Wtime() - start;                                                                   \
  return code

#define MESSAGE int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm
#define PASSED buffer, count, type, peer, tag, comm

int MPI_Send(const void *buffer, MESSAGE) { CLOCKED(MPI_Send(PASSED)); }
int MPI_Bsend(const void *buffer, MESSAGE) { CLOCKED(MPI_Bsend(PASSED)); }
int MPI_Isend(const void *buffer, MESSAGE, MPI_Request *request) { CLOCKED(MPI_Isend(PASSED, request)); }
int MPI_Recv(void *buffer, MESSAGE, MPI_Status *status) { CLOCKED(MPI_Recv(PASSED, status)); }
int MPI_Irecv(void *buffer, MESSAGE, MPI_Request *request) { CLOCKED(MPI_Irecv(PASSED, request)); }
int MPI_Probe(int peer, int tag, MPI_Comm comm, MPI_Status *status) { CLOCKED(MPI_Probe(peer, tag, comm, status)); }
int MPI_Wait(MPI_Request *request, MPI_Status *status) { CLOCKED(MPI_Wait(request, status)); }
int MPI_Test(MPI_Request *request, int *done, MPI_Status *status) { CLOCKED(MPI_Test(request, done, status)); }

int MPI_Waitall(int count, MPI_Request *requests, MPI_Status *statuses) {
  CLOCKED(MPI_Waitall(count, requests, statuses));
}

int MPI_Waitany(int count, MPI_Request *requests, int *index, MPI_Status *status) {
  CLOCKED(MPI_Waitany(count, requests, index, status));
}

int MPI_Waitsome(int count, MPI_Request *requests, int *done, int *indices, MPI_Status *statuses) {
  CLOCKED(MPI_Waitsome(count, requests, done, indices, statuses));
}

int MPI_Testall(int count, MPI_Request *requests, int *done, MPI_Status *statuses) {
  CLOCKED(MPI_Testall(count, requests, done, statuses));
}

int MPI_Sendrecv(const void *sent, int sent_count, MPI_Datatype sent_type, int to, int sent_tag, void *buffer,
                 MESSAGE, MPI_Status *status) {
  CLOCKED(MPI_Sendrecv(sent, sent_count, sent_type, to, sent_tag, PASSED, status));
}

static int allreduce(const void *sent, void *result, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  CLOCKED(MPI_Allreduce(sent, result, count, type, op, comm));
}

int MPI_Allreduce(const void *sent, void *result, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  int code = allreduce(sent, result, count, type, op, comm);
  if (!round_reductions) round_reductions = atol(getenv("ROUND_REDUCTIONS"));
  if (++reductions == round_reductions && rounds < MOST_ROUNDS) {
    reductions = 0;
    next_round();
  }
  return code;
}

int MPI_Finalize(void) {
  PMPI_Allreduce(MPI_IN_PLACE, shares, MOST_ROUNDS, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
  for (int round = 0; rank == 0 && round < rounds; round++) {
    int share = measures_share(round);
    print_round(share ? "share" : "time", share ? shares[round] : seconds[round] * 1e6, far[round], far[round + 1]);
  }
  fflush(stdout);
  return PMPI_Finalize();
}
