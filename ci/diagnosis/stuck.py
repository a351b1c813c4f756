"""Hangs beside an idle thread, as a script with numpy does, or crashes on the last rank.

It calls the library as mpi4py would, with Python's lock released.
"""

import ctypes
import sys
import threading

WORLD, BYTE, MULTIPLE = 0x44000000, 0x4C00010D, 3
mpi = ctypes.CDLL("libmpi.so.12")


def exchange(case: str, rank: int) -> None:
    if case == "bad_pointer" and rank == 2:
        ctypes.string_at(8)  # // bad_pointer
    mpi.MPI_Recv(None, 0, BYTE, (rank + 1) % 3, 7, WORLD, ctypes.c_void_p(1))  # // idle_pool


def main() -> None:
    number = ctypes.c_int()
    mpi.MPI_Init_thread(None, None, MULTIPLE, ctypes.byref(number))
    mpi.MPI_Comm_rank(WORLD, ctypes.byref(number))
    threading.Thread(target=threading.Event().wait).start()
    exchange(sys.argv[1], number.value)


main()
