"""Programs that Debian and conda-forge built on Open MPI: how to set each up, and what its result is."""

import gzip
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from applications import hpcc_faults, write_hpcc_problem
from outside import run

PROGRAMS = Path(__file__).resolve().parents[1] / "open-mpi"
EXAMPLES = Path("/usr/share/doc")
FOAM = ["env", "WM_PROJECT_DIR=/usr/share/openfoam"]


@dataclass
class Application:
    """`prepare` fills a folder for some ranks and gives the command. `result` reads the output."""

    packages: list[str]
    prepare: Callable[[Path, int], list[str]]
    result: Callable[[Path, str], list[str]]
    # Sums in another order differ in their last bits, and iterations amplify that.
    tolerance: float = 0.0
    from_conda: bool = False


def matches(pattern: str) -> Callable[[Path, str], list[str]]:
    """The words that a pattern finds in the output."""
    return lambda _, output: " ".join(re.findall(pattern, output)).split()


def hpcc(folder: Path, ranks: int) -> list[str]:
    shutil.copy(EXAMPLES / "hpcc/examples/_hpccinf.txt", folder)
    write_hpcc_problem(folder, ranks, 500)
    return ["hpcc"]


def hpcc_result(folder: Path, _: str) -> list[str]:
    report = (folder / "hpccoutf.txt").read_text()
    values = re.findall(r"(?m)^(?:Success|CommWorldProcs|HPL_[ABX]norm[1I]|\w+_Errors)=(.*)", report)
    return values + hpcc_faults(report)


def lammps(folder: Path, _: int) -> list[str]:
    script = Path("/usr/share/lammps/examples/melt/in.melt").read_text()
    precise = re.sub(r"(?m)^run\b", "thermo_modify format float %.17g\nrun", script)
    (folder / "input").write_text(precise)
    return ["lmp", "-log", "none", "-in", "input"]


def gromacs(folder: Path, _: int) -> list[str]:
    run(["gmx_d", "solvate", "-cs", "spc216.gro", "-box", "3", "-o", "water.gro"], folder)
    molecules = int((folder / "water.gro").read_text().splitlines()[1]) // 3
    (folder / "topol.top").write_text(
        '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n'
        f"[ system ]\nwater\n[ molecules ]\nSOL {molecules}\n"
    )
    settings = "nsteps=50 dt=0.001 coulombtype=PME rcoulomb=0.9 rvdw=0.9 nstenergy=10 nstcalcenergy=10"
    (folder / "grompp.mdp").write_text(settings.replace(" ", "\n") + "\n")
    run(["gmx_d", "grompp", "-c", "water.gro"], folder)
    return ["gmx_mpi_d", "mdrun", "-ntomp", "1", "-dlb", "no", "-notunepme"]


def gromacs_result(folder: Path, _: str) -> list[str]:
    energies = run(["gmx_d", "dump", "-e", "ener.edr"], folder)
    return re.findall(r"(?m)^ *(?:Potential|Kinetic En\.|Pressure) +(\S+)", energies)


def espresso(folder: Path, _: int) -> list[str]:
    potential = EXAMPLES / "quantum-espresso/examples/EPW/sic/pp/Si.pz-vbc.UPF.gz"
    (folder / "Si.upf").write_bytes(gzip.decompress(potential.read_bytes()))
    (folder / "input").write_text(
        "&control pseudo_dir='.' tstress=.true. /\n"
        "&system ibrav=2 celldm(1)=10.2 nat=2 ntyp=1 ecutwfc=18 /\n"
        "&electrons conv_thr=1e-11 /\n"
        "ATOMIC_SPECIES\nSi 28.086 Si.upf\n"
        "ATOMIC_POSITIONS alat\nSi 0 0 0\nSi 0.25 0.25 0.25\n"
        "K_POINTS automatic\n2 2 2 1 1 1\n"
    )
    return ["pw.x", "-in", "input"]


def openfoam(folder: Path, ranks: int) -> list[str]:
    case = EXAMPLES / "openfoam-examples/examples/incompressible/icoFoam/cavity/cavity"
    shutil.copytree(case, folder, dirs_exist_ok=True)
    (folder / "system/decomposeParDict").write_text(
        "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }\n"
        f"numberOfSubdomains {ranks}; method simple; coeffs {{ n ({ranks // 2} 2 1); }}\n"
    )
    run([*FOAM, "blockMesh"], folder)
    run([*FOAM, "decomposePar"], folder)
    return [*FOAM, "icoFoam", "-parallel"]


def boost(folder: Path, _: int) -> list[str]:
    libraries = ["-lboost_mpi", "-lboost_serialization"]
    run(["mpicxx.openmpi", "-DNDEBUG", str(PROGRAMS / "boost.cpp"), "-o", "boost", *libraries], folder)
    return ["./boost"]


def script(*command: str) -> Callable[[Path, int], list[str]]:
    return lambda _folder, _ranks: [*command[:-1], str(PROGRAMS / command[-1])]


THERMO = matches(r"(?s)\n *Step [^\n]*\n(.*)Loop time")
ENERGIES = matches(r"(?:!\s+total energy|contribution)\s+=\s+(\S+)")
PRINTED = matches(r"(?m)^result (.*)")
LAMMPS = ["lammps", "lammps-examples"]
ESPRESSO = ["quantum-espresso", "quantum-espresso-data"]

APPLICATIONS = {
    "hpcc": Application(["hpcc"], hpcc, hpcc_result, 1e-5),
    "lammps": Application(LAMMPS, lammps, THERMO, 1e-9),
    "gromacs": Application(["gromacs"], gromacs, gromacs_result, 1e-5),
    "espresso": Application(ESPRESSO, espresso, ENERGIES, 1e-6),
    "openfoam": Application(
        ["openfoam", "openfoam-examples"], openfoam, matches(r"Courant Number .* max: (\S+)"), 1e-5
    ),
    "boost": Application(["libboost-mpi-dev"], boost, PRINTED),
    "r": Application(["r-cran-rmpi"], script("Rscript", "messages.R"), PRINTED),
    "python": Application(["python3-mpi4py"], script("/usr/bin/python3", "messages.py"), PRINTED),
    "conda-lammps": Application(LAMMPS, lammps, THERMO, 1e-9, from_conda=True),
    "conda-espresso": Application(ESPRESSO, espresso, ENERGIES, 1e-6, from_conda=True),
}
