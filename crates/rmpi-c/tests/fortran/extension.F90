! One of several modules that a program opens apart, each with its own copy of the sentinels.
subroutine run(place) bind(C)
  use MODULE
  implicit none
  integer, value :: place
  integer :: ranks, rank, total, error
#ifdef TYPED
  type(MPI_Request) :: requests(100000)
#else
  integer :: requests(100000)
#endif
  if (place == 1) call MPI_Init(error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  total = 7
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (total /= 7 * ranks) error stop 'MPI_IN_PLACE was taken for a buffer'
  requests = MPI_REQUEST_NULL
  call MPI_Waitall(size(requests), requests, MPI_STATUSES_IGNORE, error)
  if (place < 3) return
  if (rank == 0) print '(a, i0)', 'rmpi ', ranks
  call MPI_Finalize(error)
end subroutine
