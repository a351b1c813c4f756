"""One rank of a parallel h5py program, which writes datasets in several ways and reads them back."""

import h5py  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy  # type: ignore[import-not-found, unused-ignore]
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

world = MPI.COMM_WORLD
assert "rmpi" in MPI.Get_library_version(), MPI.Get_library_version()
grid = numpy.arange(300 * 240, dtype="f8").reshape(300, 240)
own = numpy.s_[:, world.rank :: world.size]
layouts: dict[str, dict[str, object]] = {
    "plain": {},
    "chunked": {"chunks": (50, 40)},
    "compressed": {"chunks": (50, 40), "compression": "gzip"},
}

with h5py.File("grid.h5", "w", driver="mpio", comm=world) as file:
    for name, layout in layouts.items():
        dataset = file.create_dataset(name, grid.shape, grid.dtype, **layout)
        with dataset.collective:
            dataset[own] = grid[own]
    file.atomic = True
    file.create_dataset("independent", grid.shape, grid.dtype)[own] = grid[own]

with h5py.File("grid.h5", "r", driver="mpio", comm=world) as file:
    for dataset in file.values():
        with dataset.collective:
            assert (dataset[own] == grid[own]).all(), dataset.name

if world.rank == 0:
    with h5py.File("grid.h5", "r") as file:
        assert len(file) == 4 and all((dataset[...] == grid).all() for dataset in file.values())
    print(f"h5py on {world.size} ranks: a serial reader finds every value")
