"""mpi4py's messages, operations, windows, files and errors."""

from array import array

from mpi4py import MPI  # type: ignore[import-not-found]

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
status = MPI.Status()
sending = world.isend(list(range(10000 * (rank + 1))), (rank + 1) % size, tag=rank)
heard = world.recv(status=status)
sending.wait()
results = [sum(heard), status.source, status.tag, status.count]
results += [world.allreduce(str(rank)), world.Split(rank % 2).allreduce(rank, MPI.MAX)]

counter, one = array("q", [0]), array("q", [rank + 1])
window = MPI.Win.Create(counter, comm=world)
window.Fence()
window.Accumulate(one, size - 1)
window.Fence()
window.Free()

file = MPI.File.Open(world, "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Write_at_all(8 * rank, one)
file.Sync()
world.Barrier()
results += [counter[0], file.Get_size(), MPI.DOUBLE.py2f(), MPI.Comm.f2py(0) == world]
file.Close()
try:
    world.Send(one, size)
except MPI.Exception as error:
    results.append(error.Get_error_class())
for line in world.gather(results) or []:
    print("result", *line)
