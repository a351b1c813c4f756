! Each conversion of the integer bindings, through mpif.h or, with -DMODULE, through `use mpi`.
module bindings
#ifdef MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, ranks, code, heard = 0
contains
  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print *, 'wrong: ', what
    error stop
  end subroutine

  subroutine add(from, into, length, datatype)
    integer :: length, datatype, from(length), into(length)
    call check(datatype == MPI_INTEGER, 'the datatype of an operation')
    into = from + into
  end subroutine

  subroutine hear(comm, error)
    integer :: comm, error
    if (comm == MPI_COMM_SELF) heard = error
  end subroutine

  subroutine add_state(comm, key, state, value, copy, flag, error)
    integer :: comm, key, error
    integer(MPI_ADDRESS_KIND) :: state, value, copy
    logical :: flag
    flag = comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID
    copy = value + state
    error = MPI_SUCCESS
  end subroutine

  subroutine query(state, status, error)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), error
    status(MPI_TAG) = int(state)
    error = MPI_SUCCESS
  end subroutine

  subroutine release(state, error)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: error
    heard = int(state)
    error = MPI_SUCCESS
  end subroutine
end module

subroutine requests()
  use bindings
  implicit none
  integer :: handles(12), indices(12), statuses(MPI_STATUS_SIZE, 12), sent(1), index, count
  integer :: got(1)
  integer(MPI_ADDRESS_KIND), save :: state = 9
  logical :: flag
  handles = MPI_REQUEST_NULL
  sent = 7
  call MPI_Irecv(got, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, handles(11), code)
  call MPI_Testany(12, handles, index, flag, MPI_STATUS_IGNORE, code)
  call check(.not. flag .and. index == MPI_UNDEFINED, 'no index')
  call MPI_Isend(sent, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, handles(1), code)
  call MPI_Waitany(1, handles, index, MPI_STATUS_IGNORE, code)
  call check(index == 1 .and. handles(1) == MPI_REQUEST_NULL, 'an index')
  call MPI_Waitsome(12, handles, count, indices, statuses, code)
  call check(count == 1 .and. indices(1) == 11 .and. statuses(MPI_TAG, 1) == 5, 'indices')
  call MPI_Waitall(12, handles, MPI_STATUSES_IGNORE, code)
  call check(all(handles == MPI_REQUEST_NULL) .and. got(1) == 7, 'requests')
  call check(all(MPI_STATUS_IGNORE == 0) .and. all(MPI_STATUSES_IGNORE == 0), 'ignored statuses')

  call MPI_Grequest_start(query, release, release, state, handles(1), code)
  call MPI_Grequest_complete(handles(1), code)
  call MPI_Wait(handles(1), statuses(:, 1), code)
  call check(statuses(MPI_TAG, 1) == 9 .and. heard == 9, 'a generalized request')
end subroutine

subroutine collectives()
  use bindings
  implicit none
  integer :: total(1), op, ring, types(ranks + 2), ones(ranks + 2), offsets(ranks), all_ranks(ranks), sizes(1), place(1), i
  integer(MPI_ADDRESS_KIND) :: addresses(2)
  logical :: periods(1), weighted
  total = rank
  call MPI_Op_create(add, .true., op, code)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, code)
  call MPI_Op_free(op, code)
  call check(total(1) == ranks * (ranks - 1) / 2 .and. op == MPI_OP_NULL, 'an operation')

  types = MPI_INTEGER
  ones = 1
  offsets = [(4 * i, i = 0, ranks - 1)]
  all_ranks = rank
  call MPI_Alltoallw(MPI_IN_PLACE, ones, offsets, types, all_ranks, ones, offsets, types, MPI_COMM_WORLD, code)
  call check(all(all_ranks == offsets / 4), 'an array of datatypes')

  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring, code)
  call MPI_Cart_get(ring, 1, sizes, periods, place, code)
  call check(periods(1) .and. sizes(1) == ranks, 'logicals')
  addresses = [0, 4]
  call MPI_Neighbor_alltoallw([rank, rank], ones, addresses, types, all_ranks, ones, addresses, types, ring, code)
  call check(all(all_ranks(1:2) == modulo(rank + [-1, 1], ranks)), 'neighbours')
  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, &
                                      MPI_INFO_NULL, .false., ring, code)
  call MPI_Dist_graph_neighbors_count(ring, i, op, weighted, code)
  call check(.not. weighted, 'MPI_UNWEIGHTED')
end subroutine

subroutine addresses()
  use bindings
  implicit none
  integer :: value
  integer :: datatype, parts(2), numbers(2)
  integer(MPI_ADDRESS_KIND) :: address(1)
  value = rank + 1
  call MPI_Get_address(value, address(1), code)
  call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], datatype, code)
  call MPI_Type_commit(datatype, code)
  call MPI_Bcast(MPI_BOTTOM, 1, datatype, 0, MPI_COMM_WORLD, code)
  call MPI_Type_get_contents(datatype, 2, 1, 1, numbers, address, parts, code)
  call check(value == 1 .and. parts(1) == MPI_INTEGER, 'MPI_BOTTOM')
#ifdef MODULE
  call MPI_Sizeof(address, datatype, code)
  call MPI_Sizeof(1_2, parts(1), code)
  call check(datatype == 8 .and. parts(1) == 2, 'MPI_Sizeof')
#else
  call MPI_Type_struct(2, [1, 1], [-4, 8], [MPI_INTEGER, MPI_INTEGER], datatype, code)
  numbers = -1
  call MPI_Type_extent(datatype, numbers(1), code)
  call check(all(numbers == [16, -1]), 'the addresses of MPI 1')
#endif
end subroutine

subroutine attributes()
  use bindings
  implicit none
  integer(MPI_ADDRESS_KIND) :: value
  integer :: key, old_key, copy, handler, narrow(2)
  logical :: found
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, code)
  call check(found .and. value == huge(0), 'MPI_TAG_UB')
  value = 2_MPI_ADDRESS_KIND**40
  call MPI_Comm_create_keyval(add_state, MPI_COMM_NULL_DELETE_FN, key, value, code)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, code)
  value = 2
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value, code)
  call MPI_Attr_put(MPI_COMM_WORLD, old_key, -3, code)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, code)
  call MPI_Comm_get_attr(copy, key, value, found, code)
  call check(found .and. value == 2_MPI_ADDRESS_KIND**40 + 2, 'an attribute')
  narrow = 1
  call MPI_Attr_get(copy, old_key, narrow(1), found, code)
  call check(found .and. all(narrow == [-3, 1]), 'an attribute of MPI 1')

  call MPI_Comm_create_errhandler(hear, handler, code)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, code)
  call MPI_Send(narrow, 1, MPI_INTEGER, 1, 0, MPI_COMM_SELF, code)
  call check(heard == MPI_ERR_RANK .and. code == MPI_ERR_RANK, 'an error handler')
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL, code)
end subroutine

subroutine strings()
  use bindings
  implicit none
  character(MPI_MAX_OBJECT_NAME) :: text
  integer :: info, length
  logical :: found
  call MPI_Info_create(info, code)
  call MPI_Info_set(info, ' key  ', '  a value ', code)
  text = repeat('x', len(text))
  call MPI_Info_get(info, 'other', len(text), text, found, code)
  call check(.not. found .and. text == repeat('x', len(text)), 'a missing string')
  call MPI_Info_get(info, 'key', len(text), text, found, code)
  call check(found .and. text == 'a value', 'a string')
  call MPI_Comm_set_name(MPI_COMM_SELF, ' me  ', code)
  call MPI_Comm_get_name(MPI_COMM_SELF, text, length, code)
  call check(text == ' me' .and. length == 3, 'a name')
end subroutine

subroutine spawn()
  use bindings
  implicit none
  character(4096) :: commands(2)
  character(8) :: arguments(2, 3)
  integer :: children
  call get_command_argument(0, commands(1))
  commands(2) = commands(1)
  arguments(1, :) = [character(8) :: ' one', '', 'never']
  arguments(2, :) = [character(8) :: 't w o', 'more', '']
  call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
                               MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE, code)
  call MPI_Barrier(children, code)
  call MPI_Comm_disconnect(children, code)
end subroutine

program tour
  use bindings
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: text
  integer :: parent, length
  double precision :: began
  call MPI_Init(code)
  began = MPI_Wtime()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call PMPI_Comm_size(MPI_COMM_WORLD, ranks, code)
  call MPI_Comm_get_parent(parent, code)
  if (parent /= MPI_COMM_NULL) then
    call get_command_argument(1, text)
    call check(command_argument_count() == rank + 1 .and. text == merge('one  ', 't w o', rank == 0), 'arguments')
    call MPI_Barrier(parent, code)
    call MPI_Comm_disconnect(parent, code)
  else
    call requests()
    call collectives()
    call addresses()
    call attributes()
    call strings()
    call spawn()
    call check(MPI_Wtime() > began .and. MPI_Wtime() < began + 600, 'the time')
    call MPI_Get_library_version(text, length, code)
    if (rank == 0) print '(a, 1x, i0)', text(1:4), ranks
  end if
  call MPI_Finalize(code)
end program
