"""Calls the Rust module beside it with mpi4py's communicators, and checks the answers."""

import math

import sums  # type: ignore[import-not-found]
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

world = MPI.COMM_WORLD
half = world.Split(world.rank % 2)
numbers = [1e100, 0.1, -1e100, 0.2] * 25

total = sums.exact_sum(half, numbers[half.rank :: half.size])
assert total == math.fsum(numbers), total

local = sums.neighbours(world)
assert local.allreduce(1) == world.Split_type(MPI.COMM_TYPE_SHARED).size
local.Free()

try:
    sums.exact_sum(MPI.COMM_NULL, [])
except RuntimeError as error:
    assert "MPI_COMM_NULL" in str(error), error
else:
    raise AssertionError("a null communicator was taken")

if world.rank == 0:
    print(f"the sum is {total}, which is correct")
