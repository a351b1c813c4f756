! What the mpi_f08 module of MPICH asks of the C library: sentinels, operations and handlers.
module callbacks
  use mpi_f08
  implicit none
  integer :: errors_seen = 0
contains
  subroutine add(from, into, length, datatype)
    use, intrinsic :: iso_c_binding
    type(c_ptr), value :: from, into
    integer :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(from, left, [length])
    call c_f_pointer(into, right, [length])
    if (datatype /= MPI_INTEGER) error stop 'datatype'
    right = left + right
  end subroutine

  subroutine count_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    if (comm == MPI_COMM_WORLD .and. code /= MPI_SUCCESS) errors_seen = errors_seen + 1
  end subroutine
end module

program bindings
  use callbacks
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, ranks, length, total, code, grid(4, 2)
  type(MPI_Op) :: op
  type(MPI_Errhandler) :: handler
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)

  total = rank
  call MPI_Op_create(add, .true., op)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD)
  if (total /= ranks * (ranks - 1) / 2) error stop 'operation'
  call MPI_Op_free(op)
  grid = rank
  call MPI_Bcast(grid(1, :), 2, MPI_INTEGER, 0, MPI_COMM_WORLD)
  if (any(grid(1, :) /= 0) .or. any(grid(2, :) /= rank)) error stop 'array section'
  call MPI_Recv(total, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)

  call MPI_Comm_create_errhandler(count_error, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler)
  call MPI_Send(total, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, code)
  if (errors_seen /= 1) error stop 'error handler'

  call MPI_Get_library_version(version, length)
  if (rank == 0) print '(a, 1x, i0)', version(1:4), ranks
  call MPI_Finalize()
end program
