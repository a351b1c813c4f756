/* Loses rank 1 of 4 in the middle of a series of sums, and goes on through ULFM's calls. */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

static int class_of(int code) {
  int class;
  MPI_Error_class(code, &class);
  return class;
}

int main(int argc, char **argv) {
  int rank, sum, count, flag = 7, code = MPI_SUCCESS;
  MPI_Comm survivors;
  MPI_Group failed;
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; code == MPI_SUCCESS; step++) {
    if (rank == 1 && step == 40) raise(SIGKILL);
    code = MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(code != MPI_SUCCESS || sum == 6);
  }
  assert(class_of(code) == MPIX_ERR_PROC_FAILED || class_of(code) == MPIX_ERR_REVOKED);
  MPIX_Comm_revoke(MPI_COMM_WORLD);
  assert(class_of(MPI_Barrier(MPI_COMM_WORLD)) == MPIX_ERR_REVOKED);

  assert(class_of(MPIX_Comm_agree(MPI_COMM_WORLD, &flag)) == MPIX_ERR_PROC_FAILED);
  MPIX_Comm_failure_ack(MPI_COMM_WORLD);
  MPIX_Comm_failure_get_acked(MPI_COMM_WORLD, &failed);
  MPI_Group_size(failed, &count);
  assert(count == 1);
  flag = rank == 2 ? 5 : 7;
  assert(MPIX_Comm_agree(MPI_COMM_WORLD, &flag) == MPI_SUCCESS && flag == 5);

  assert(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS);
  assert(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, survivors) == MPI_SUCCESS);
  if (rank == 0) printf("the survivors' ranks add up to %d\n", sum);
  return MPI_Finalize();
}
