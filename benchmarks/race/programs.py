"""The applications that `apps` times: how to get each for an ABI, its input, and its result.

Each input gives a rank the small part of a problem that it has at the very end of strong scaling.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from libraries import run

sys.path.append(str(Path(__file__).resolve().parents[2] / "ci/suites"))
from applications import install_lammps
from outside import CACHE, conda_with, debian_with

MPICH_ABI, OPEN_MPI_ABI = "MPICH", "Open MPI"


@dataclass
class Build:
    # May begin with settings, as for `env`.
    command: list[str]
    preloaded: Sequence[Path] = ()


@dataclass
class Program:
    """`prepare` installs the build for an ABI, and fills a folder for some ranks."""

    prepare: Callable[[str, Path, int], Build]
    # Calls of MPI_Allreduce that take about 3 ms.
    round_reductions: int
    # Finds figures in the output that must not depend on the library.
    result: str


# A liquid of discs that only repel, under a thermostat, with 36 to a rank.
LIQUID = """
dimension 2
lattice sq 0.8
region box block 0 $(6*{ranks}) 0 6 -0.5 0.5
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create 1 1 loop geom
pair_style lj/cut 1.122462
pair_coeff 1 1 1 1
neighbor 0.4 bin
neigh_modify every 1 delay 0 check yes
fix step all nvt temp 1 1 0.5
run 100
print "result $(pe)"
run 30000
# Only a sum of two has no order. With more ranks, the paths have parted by now.
if "{ranks} <= 2" then "print 'result $(pe)'"
"""


def lammps(abi: str, folder: Path, ranks: int) -> Build:
    (folder / "input").write_text(LIQUID.format(ranks=ranks))
    if abi == MPICH_ABI:
        # The wheel's command is a Python script that starts this.
        program = str(install_lammps()[1].parents[2] / "lmp")
    else:
        debian_with("lammps")
        program = "/usr/bin/lmp"
    return Build([program, "-log", "none", "-in", "input"])


# Flow in a box under a moving lid, in two dimensions, with 144 cells to a rank.
# Multigrid finds the pressure.
CAVITY = {
    "system/blockMeshDict": """
        vertices ((0 0 0) (RANKS 0 0) (RANKS 1 0) (0 1 0) (0 0 1) (RANKS 0 1) (RANKS 1 1) (0 1 1));
        blocks (hex (0 1 2 3 4 5 6 7) (LENGTH 12 1) simpleGrading (1 1 1));
        boundary (
            lid { type wall; faces ((3 7 6 2)); }
            sides { type empty; faces ((0 3 2 1) (4 5 6 7)); }
        );
        defaultPatch { name walls; type wall; }""",
    "system/decomposeParDict": """
        numberOfSubdomains RANKS; method simple; coeffs { n (RANKS 1 1); }""",
    "system/controlDict": """
        startFrom startTime; startTime 0; stopAt endTime; endTime 1.2; deltaT 0.01;
        writeControl timeStep; writeInterval 1000000; runTimeModifiable false;""",
    "system/fvSchemes": """
        ddtSchemes { default Euler; }
        gradSchemes { default Gauss linear; }
        divSchemes { default Gauss linear; }
        laplacianSchemes { default Gauss linear orthogonal; }
        interpolationSchemes { default linear; }
        snGradSchemes { default orthogonal; }""",
    "system/fvSolution": """
        solvers {
            "p.*" { solver GAMG; smoother GaussSeidel; nCellsInCoarsestLevel 4; tolerance 1e-10; }
            U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-6; }
        }
        PISO { nCorrectors 2; nNonOrthogonalCorrectors 0; pRefCell 0; pRefValue 0; }""",
    "constant/transportProperties": "nu 0.01;",
    "0/p": """
        dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;
        boundaryField { "lid|walls" { type zeroGradient; } sides { type empty; } }""",
    "0/U": """
        dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);
        boundaryField {
            lid { type fixedValue; value uniform (1 0 0); }
            walls { type noSlip; }
            sides { type empty; }
        }""",
}
FIELDS = {"p": "volScalarField", "U": "volVectorField"}


def openfoam(abi: str, folder: Path, ranks: int) -> Build:
    for name, text in CAVITY.items():
        file = folder / name
        kind = FIELDS.get(file.name, "dictionary")
        header = f"FoamFile {{ version 2.0; format ascii; class {kind}; object {file.name}; }}\n"
        file.parent.mkdir(exist_ok=True)
        file.write_text(
            header + text.replace("RANKS", str(ranks)).replace("LENGTH", str(12 * ranks))
        )
    if abi == MPICH_ABI:
        home = conda_with(CACHE / "openfoam", "openfoam=2412")
        tools, setting = home / "bin", f"WM_PROJECT_DIR={home}"
        # The build's RPATH leads to the stub for serial runs.
        preloaded = [home / "lib/mpich-3.3/libPstream.so"]
    else:
        debian_with("openfoam")
        tools, setting = Path("/usr/bin"), "WM_PROJECT_DIR=/usr/share/openfoam"
        preloaded = []
    for tool in ("blockMesh", "decomposePar"):
        run(["env", setting, str(tools / tool)], folder=folder)
    return Build([setting, str(tools / "icoFoam"), "-parallel"], preloaded)


PROGRAMS = {
    "lammps": Program(lammps, 1200, r"(?m)^result (\S+)"),
    "openfoam": Program(openfoam, 1000, r"Courant Number .* max: (\S+)"),
}
