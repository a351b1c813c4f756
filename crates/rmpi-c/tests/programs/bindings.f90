! What mpif.h of MPICH asks of the C library: statuses, attributes, operations and handlers.
subroutine add(from, into, length, datatype)
  implicit none
  integer :: length, datatype, from(length), into(length)
  into = from + into
end subroutine

subroutine count_error(comm, code)
  implicit none
  integer :: comm, code, errors_seen
  common /errors/ errors_seen
  errors_seen = errors_seen + 1
end subroutine

program bindings
  implicit none
  include 'mpif.h'
  external add, count_error
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, ranks, status(MPI_STATUS_SIZE), heard, key, copy, op, handler, length, code
  integer :: errors_seen
  common /errors/ errors_seen
  integer(MPI_ADDRESS_KIND) :: value, state = 0
  logical :: found
  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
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

  heard = rank
  call MPI_Op_create(add, .true., op, code)
  call MPI_Allreduce(MPI_IN_PLACE, heard, 1, MPI_INTEGER, op, copy, code)
  if (heard /= ranks * (ranks - 1) / 2) error stop 'operation'
  call MPI_Op_free(op, code)

  errors_seen = 0
  call MPI_Comm_create_errhandler(count_error, handler, code)
  call MPI_Comm_set_errhandler(copy, handler, code)
  call MPI_Send(heard, 1, MPI_INTEGER, ranks, 0, copy, code)
  if (errors_seen /= 1) error stop 'error handler'
  call MPI_Comm_free(copy, code)

  call MPI_Get_library_version(version, length, code)
  if (rank == 0) print '(a, 1x, i0)', version(1:4), ranks
  call MPI_Finalize(code)
end program
