// The last rank throws what nobody catches.
#include <mpi.h>
#include <vector>

namespace grid {
template <class T> T cell(const std::vector<T> &cells, int place) {
  return cells.at(place); // uncaught
}
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == size - 1) grid::cell(std::vector<int>(1), size);
  return MPI_Finalize();
}
