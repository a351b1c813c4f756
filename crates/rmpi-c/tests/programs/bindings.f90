! What MPICH's Fortran library asks of the C library: sentinels, attributes, operations, handlers.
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

subroutine older_interface(rank, ranks)
  use mpi
  implicit none
  integer :: rank, ranks, status(MPI_STATUS_SIZE), heard, key, copy, code
  integer(MPI_ADDRESS_KIND) :: value, state = 0
  logical :: found
  call MPI_Sendrecv(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 3, heard, 1, MPI_INTEGER, &
                    MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, code)
  if (status(MPI_SOURCE) /= heard .or. status(MPI_TAG) /= 3) error stop 'status'
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, code)
  if (.not. found .or. value /= huge(0)) error stop 'MPI_TAG_UB'
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, state, code)
  value = 42
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value, code)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, code)
  value = 0
  call MPI_Comm_get_attr(copy, key, value, found, code)
  if (.not. found .or. value /= 42) error stop 'attribute'
  call MPI_Comm_free(copy, code)
end subroutine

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
  call older_interface(rank, ranks)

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
