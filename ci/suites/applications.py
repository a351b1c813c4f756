"""Installing LAMMPS and HPCC, for the scripts that check them and the one that times them."""

import re
from pathlib import Path

from outside import python_with, run

LAMMPS_WHEEL = "lammps==2025.7.22.4.0"


def install_lammps() -> tuple[Path, Path]:
    """The program, and the folder of its benchmark inputs."""
    tools = python_with(LAMMPS_WHEEL)
    return tools / "lmp", next(tools.parent.glob("lib/*/site-packages/lammps/share/lammps/bench"))


def build_hpcc(prefix: Path, folder: Path, optimisation: str) -> None:
    """Builds `folder/hpcc` from Debian's source package, with the prefix's mpicc."""
    archive = run([str(Path(__file__).with_name("debian-source")), "hpcc"]).splitlines()[-1]
    run(["tar", "-xf", archive, "--strip-components=1"], folder)
    changes = {
        "CC": f'"{prefix}/bin/mpicc"',
        "LINKER": "$(CC)",
        "CCFLAGS": f"$(HPL_DEFS) {optimisation} -w",
        "MPinc": "",
        "MPlib": "",
        "LAlib": "-lblas",
    }
    settings = (folder / "hpl/setup/Make.Linux_PII_CBLAS").read_text()
    settings += "".join(f"{name} = {value}\n" for name, value in changes.items())
    (folder / "hpl/Make.rmpi").write_text(settings)
    run(["make", "-j2", "arch=rmpi"], folder)


def write_hpcc_problem(folder: Path, ranks: int, size: int) -> None:
    """Writes the input file, for the squarest grid of these ranks."""
    problem = (folder / "_hpccinf.txt").read_text()
    rows = max(rows for rows in range(1, int(ranks**0.5) + 1) if ranks % rows == 0)
    for key, value in {"Ps": rows, "Qs": ranks // rows, "Ns": size}.items():
        problem = re.sub(rf"(?m)^\d+(\s+{key})$", rf"{value}\1", problem)
    (folder / "hpccinf.txt").write_text(problem)


def hpcc_faults(report: str) -> list[str]:
    """What the report's summary and checks say went wrong."""
    summary = dict(re.findall(r"(?m)^(\w+)=(.*)$", report))
    wanted = {"Success": "1", "MPIRandomAccess_Errors": "0", "MPIRandomAccess_LCG_Errors": "0"}
    found = [
        f"{key}={summary.get(key)}" for key, value in wanted.items() if summary.get(key) != value
    ]
    return found + re.findall(r"(?m)^.*(?:FAILED|[1-9]\d* tests completed and failed).*$", report)
