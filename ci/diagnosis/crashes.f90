! The last rank crashes, as the argument says.
module grid
contains
  subroutine poke()
    integer, pointer, volatile :: nowhere
    nullify(nowhere)
    nowhere = 1 ! // bad_pointer
  end subroutine

  recursive subroutine descend(depth)
    integer :: depth
    if (depth > 0) call descend(depth + 1) ! // overflow
  end subroutine
end module

program crashes
  use grid
  implicit none
  include 'mpif.h'
  integer :: rank, ranks, error
  character(32) :: name
  call get_command_argument(1, name)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  if (rank == ranks - 1 .and. name == 'bad_pointer') call poke()
  if (rank == ranks - 1 .and. name == 'overflow') call descend(1)
  call MPI_Finalize(error)
end program
