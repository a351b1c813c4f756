! What only mpi_f08 has: array sections, large counts, typed handles and its profiling names.
module trials
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: rank, ranks, next, previous, i
contains
  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print *, 'wrong: ', what
    error stop
  end subroutine

  ! Where the root alone allocates, the others pass bounds that are whatever the stack held.
  subroutine dirty_the_stack()
    integer(8), volatile :: words(400)
    words = [(i, i = 1, 400)]
  end subroutine

  subroutine unallocated()
    integer, allocatable :: all(:, :)
    integer :: own(4)
    if (rank == 0) allocate (all(4, ranks))
    own = rank
    call MPI_Gather(own, 4, MPI_INTEGER, all, 4, MPI_INTEGER, 0, MPI_COMM_WORLD)
    if (rank == 0) call check(all(4, ranks) == ranks - 1, 'a gather beside unallocated arrays')
  end subroutine

  ! Each send works on a copy of 800 kB, which must not outlive it.
  subroutine freed_sends()
    integer, asynchronous, save :: numbers(2, 200000) = 1
    integer :: before, round
    type(MPI_Datatype) :: pair
    type(MPI_Request) :: request
    call MPI_Type_contiguous(2, MPI_INTEGER, pair)
    call MPI_Type_commit(pair)
    do round = 0, 40
      if (round == 5) before = resident_pages()
      if (rank == 0) call MPI_Isend(numbers(1, :), 100000, pair, 1, 0, MPI_COMM_WORLD, request)
      if (rank == 0) call MPI_Request_free(request)
      if (rank == 1) call MPI_Recv(numbers, 100000, pair, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      call MPI_Barrier(MPI_COMM_WORLD)
    end do
    call check(resident_pages() - before < 2000, 'the copies of freed sends')
    call MPI_Type_free(pair)
  end subroutine

  integer function resident_pages()
    integer :: unit, mapped
    open (newunit=unit, file='/proc/self/statm', action='read')
    read (unit, *) mapped, resident_pages
    close (unit)
  end function

  ! Every count of a section with three dimensions, one of them backwards.
  subroutine point_to_point()
    integer, asynchronous :: from(4, 6, 5), into(6, 5, 4)
    integer :: wanted(6, 5, 4), sent(24), count, got
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    from = reshape([(i, i = 1, 120)], shape(from))
    sent = reshape(from(1:4:2, 6:1:-2, 2:5), [24])
    do count = 0, 24
      into = 0
      call MPI_Irecv(into(2:5, 1:5:2, 4:1:-3), count, MPI_INTEGER, previous, 0, MPI_COMM_WORLD, requests(1))
      call MPI_Isend(from(1:4:2, 6:1:-2, 2:5), int(count, MPI_COUNT_KIND), MPI_INTEGER, next, 0, MPI_COMM_WORLD, requests(2))
      call MPI_Waitall(2, requests, statuses)
      call MPI_Get_count(statuses(1), MPI_INTEGER, got)
      wanted = 0
      wanted(2:5, 1:5:2, 4:1:-3) = reshape(sent(1:count), [4, 3, 2], pad=[0])
      call check(all(into == wanted) .and. got == count .and. all(requests == MPI_REQUEST_NULL), 'a section')
    end do
  end subroutine

  ! The datatype spans elements of the section, and the program writes those that it skips.
  subroutine datatype_over_a_section()
    integer, asynchronous :: into(8)
    type(MPI_Datatype) :: alternate
    type(MPI_Request) :: request
    logical :: done
    into = 0
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, alternate)
    call MPI_Type_commit(alternate)
    call MPI_Irecv(into(1::2), 1, alternate, 0, 0, MPI_COMM_SELF, request)
    into(3) = 9
    call MPI_Send([1, 2], 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(request, done, MPI_STATUS_IGNORE)
    end do
    call check(all(into == [1, 0, 9, 0, 2, 0, 0, 0]), 'a datatype over a section')
    into(1) = 5
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call check(into(1) == 5, 'a second copy')
  end subroutine

  ! Their strides are no multiples of their elements' sizes.
  subroutine parts_of_elements()
    type cell
      complex :: wave
      integer :: label
    end type
    type(cell), target, asynchronous :: cells(3, 2)
    character(5), asynchronous :: words(3)
    integer, pointer :: labels(:)
    type(MPI_Request) :: requests(2)
    cells = cell(0, -1)
    words = '.....'
    call MPI_Irecv(cells(1:3:2, :)%wave, 4, MPI_COMPLEX, 0, 0, MPI_COMM_SELF, requests(1))
    call MPI_Irecv(words(:)(2:3), 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, requests(2))
    call send_assumed_size([(cmplx(i, 0), i = 1, 4)])
    call MPI_Send('abcdef', 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check(all(nint(real(cells%wave)) == reshape([1, 0, 2, 3, 0, 4], [3, 2])) .and. all(cells%label == -1), 'components')
    call check(all(words == ['.ab..', '.cd..', '.ef..']), 'substrings')
    labels => cells(:, 1)%label
    call receive_through(labels)
    call check(all(cells(:, 1)%label == [7, 8, 9]) .and. nint(real(cells(3, 1)%wave)) == 2, 'a pointer to components')
  end subroutine

  subroutine send_assumed_size(values)
    complex :: values(2, *)
    type(MPI_Request) :: request
    call MPI_Isend(values, 4, MPI_COMPLEX, 0, 0, MPI_COMM_SELF, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
  end subroutine

  subroutine receive_through(labels)
    integer, pointer, intent(in) :: labels(:)
    call MPI_Sendrecv([7, 8, 9], 3, MPI_INTEGER, 0, 0, labels, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
  end subroutine

  subroutine collectives()
    integer, asynchronous :: mine(6), sums(9), everyone(2, ranks)
    type(MPI_Request) :: requests(2)
    integer :: round
    mine = [(i * (rank + 1), i = 1, 6)]
    sums = -1
    everyone = -1
    call MPI_Iallreduce(mine(1::2), sums(1::3), 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
    call MPI_Iallgather(rank, 1, MPI_INTEGER, everyone(2, :), 1, MPI_INTEGER, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check(all(sums(1::3) == [1, 3, 5] * ranks * (ranks + 1) / 2) .and. count(sums == -1) == 6, 'MPI_Iallreduce')
    call check(all(everyone(1, :) == -1) .and. all(everyone(2, :) == [(i, i = 0, ranks - 1)]), 'MPI_Iallgather')

    call MPI_Allreduce_init(MPI_IN_PLACE, mine(2::2), 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, requests(1))
    do round = 1, 3
      mine = round
      call MPI_Start(requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      call check(all(mine(2::2) == round * ranks) .and. all(mine(1::2) == round), 'a persistent collective')
    end do
    mine = 0
    call MPI_Request_free(requests(1))
    call check(all(mine == 0), 'a copy after the end')
    mine = rank
    call MPI_Allreduce(MPI_IN_PLACE, mine(6:1:-5), 2, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
    call check(all(mine([1, 6]) == ranks - 1) .and. all(mine(2:5) == rank), 'MPI_Allreduce')
  end subroutine

  subroutine one_sided()
    integer, pointer, asynchronous :: memory(:)
    integer, asynchronous :: values(6)
    type(c_ptr) :: address
    type(MPI_Win) :: window
    values = [(i, i = 1, 6)]
    call MPI_Win_allocate(12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, address, window)
    call c_f_pointer(address, memory, [3])
    memory = 10
    call MPI_Win_fence(0, window)
    call MPI_Accumulate(values(2::2), 3, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call check(all(memory == [12, 14, 16]), 'MPI_Accumulate')
    call MPI_Win_free(window)
  end subroutine

  subroutine refusals()
    integer :: values(6), code, class
    type(MPI_Win) :: window
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Send(values(1::2), 4, MPI_INTEGER, 0, 0, MPI_COMM_SELF, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_COUNT, 'a count beyond the section')
    call MPI_Win_create(values(1::2), 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_SELF, window, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_BUFFER, 'a window over a section')
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL)
  end subroutine

  subroutine multiply(from, into, length, datatype)
    type(c_ptr), value :: from, into
    integer(MPI_COUNT_KIND) :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:), b(:)
    call c_f_pointer(from, a, [length])
    call c_f_pointer(into, b, [length])
    if (datatype /= MPI_INTEGER) error stop 'datatype'
    b = a * b
  end subroutine

  subroutine the_rest()
    integer, target, asynchronous :: buffer(100)
    integer(MPI_COUNT_KIND) :: bytes
    integer :: product, length
    character(8) :: text
    logical :: found
    type(c_ptr) :: address
    type(MPI_Datatype) :: vast
    type(MPI_Info) :: info
    type(MPI_Op) :: op
    call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, vast)
    call MPI_Type_size(vast, bytes)
    call check(bytes == 2_MPI_COUNT_KIND**35, 'a large count')
    call MPI_Op_create_c(multiply, .true., op)
    call MPI_Allreduce(2, product, 1, MPI_INTEGER, op, MPI_COMM_WORLD)
    call check(product == 2**ranks, 'an operation')
    call MPI_Buffer_attach(buffer, 400)
    call MPI_Buffer_detach(address, length)
    call check(c_associated(address, c_loc(buffer)) .and. length == 400, 'MPI_Buffer_detach')
    call MPI_Sizeof(buffer(1::2), length)
    call check(length == 4, 'MPI_Sizeof')
    call MPI_Info_create(info)
    call MPI_Info_set(info, key='key', value='abcdef')
    length = 3
    call MPI_Info_get_string(info, 'key', length, text, found)
    call check(found .and. text == 'abc' .and. length == 6, 'MPI_Info_get_string')
    call MPI_Register_datarep('plain', MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, no_extent, 0_MPI_ADDRESS_KIND, length)
    call check(length == MPI_SUCCESS, 'MPI_CONVERSION_FN_NULL')
  end subroutine

  subroutine no_extent(datatype, extent, state, code)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: code
    error stop 'it is never called'
  end subroutine
end module

! A profiler's own MPI_Ibcast, which ignores the root that it is given.
subroutine MPI_Ibcast_f08ts(buffer, count, datatype, root, comm, request, ierror)
  use mpi_f08, only: MPI_Comm, MPI_Datatype, MPI_Request, PMPI_Ibcast
  type(*), asynchronous, target :: buffer(..)
  type(MPI_Request), intent(out) :: request
  integer, intent(in) :: count, root
  type(MPI_Datatype), intent(in) :: datatype
  type(MPI_Comm), intent(in) :: comm
  integer, optional, intent(out) :: ierror
  call PMPI_Ibcast(buffer, count, datatype, 1, comm, request, ierror)
end subroutine

program sections
  use trials
  implicit none
  character(3), asynchronous :: words(4)
  type(MPI_Request) :: request
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call point_to_point()
  call datatype_over_a_section()
  call parts_of_elements()
  call collectives()
  call one_sided()
  call dirty_the_stack()
  call unallocated()
  call freed_sends()
  call refusals()
  call the_rest()
  words = merge('one', 'not', rank == 1)
  call MPI_Ibcast(words(1::3), 6, MPI_CHARACTER, 0, MPI_COMM_WORLD, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call check(all(words(1::3) == 'one') .and. (words(2) == 'one' .eqv. rank == 1), 'a profiler')
  if (rank == 0) print '(a, i0)', 'rmpi ', ranks
  call MPI_Finalize()
end program
