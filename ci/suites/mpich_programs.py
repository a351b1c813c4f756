"""The entries of MPICH's test suite, and building their programs from Debian's source package."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from outside import CACHE, attempt

HERE = Path(__file__).resolve().parent
# testlist.cvar only repeats entries under MPICH's own algorithm settings.
LISTS = ("testlist", "testlist.dtp")
MUST_FAIL = ("TestStatus", "TestErrFatal")
MAKE = f"make -j{len(os.sched_getaffinity(0))}"
CONFIGURE = (
    "./configure --enable-strictmpi --enable-threads=multiple --disable-fortran --disable-cxx "
    "--disable-spawn --disable-dependency-tracking --disable-shared "
    "CC=mpicc MPICC=mpicc MPIEXEC=mpiexec CFLAGS='-O1 -w'"
)
FORTRAN_DIRECTORIES = ("f77", "f90", "f08")
CONFIGURE_FORTRAN = (
    # Outside MPICH's own tree, it would leave out f08.
    """sed -i '/enable_f08" = "yes"/s/ -a "$FROM_MPICH" = "yes"//' configure && """
    # This file uses a variable that it never declares.
    "sed -i 's/MTestReturnValue(errs)/0/' f08/io/c2f902cio.c && "
    "./configure --enable-fortran=all --enable-threads=multiple --disable-cxx "
    "--disable-dependency-tracking --disable-shared CC=mpicc MPICC=mpicc F77=mpif77 MPIF77=mpif77 "
    "FC=mpifort MPIFC=mpifort MPIEXEC=mpiexec CFLAGS='-O0 -w' "
    "FFLAGS='-O0 -w -fallow-argument-mismatch' FCFLAGS='-O0 -w -fallow-argument-mismatch' "
    "&& make -C dtpools && make -C util"
)
SHORTCUT = HERE / "mpich_dtpools.h"
LIBRARIES = (
    # The entries that try datatypes spend their time in dtpools.
    r"sed -i -E 's/ DTPI_init_verify\((dtp|obj_priv)/ init_verify_quickly(\1/' dtpools/src/*.c"
    f" && make -C dtpools CFLAGS=\"-O2 -w -include '$PWD/../../{SHORTCUT.name}'\""
    # The barrier for threads spins through whole time slices where threads outnumber cores.
    " && sed -i 's/while (num_left > 0) {/& sched_yield();/' util/mtest_thread.c"
    " && make -C util CFLAGS='-O1 -w -include sched.h'"
)


@dataclass(frozen=True)
class Tree:
    """A copy of the suite, and the commands that configure it."""

    name: str
    recipe: str

    @property
    def suite(self) -> Path:
        return CACHE / self.name / "test/mpi"

    @property
    def log(self) -> Path:
        return CACHE / f"{self.name}.log"


C_TREE = Tree("mpich-tests", f"{CONFIGURE} && {LIBRARIES}")
FORTRAN_TREE = Tree("mpich-tests-fortran", CONFIGURE_FORTRAN)


def tree_for(directory: Path, mpicc: str | None) -> Tree:
    if directory.parts[0] in FORTRAN_DIRECTORIES:
        return FORTRAN_TREE
    if mpicc is None:
        return C_TREE
    found = shutil.which(mpicc) or sys.exit(f"--mpicc: there is no program {mpicc}")
    path = os.path.abspath(found)
    recipe = C_TREE.recipe.replace("CC=mpicc", f"CC={shlex.quote(path)}")
    # Without this, Open MPI's header hides the names that MPI 3 removed, which the suite uses.
    recipe = recipe.replace("./configure", "./configure CPPFLAGS=-DOMPI_BUILDING=1")
    return Tree("mpich-tests" + path.replace("/", "-"), recipe)


@dataclass
class Entry:
    """One line of a testlist."""

    program: Path
    ranks: int
    arguments: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    tree: Tree = C_TREE

    def __str__(self) -> str:
        return " ".join([str(self.program), str(self.ranks), *self.arguments])

    def command(self, launch: list[str]) -> list[str]:
        variables = [word for variable in self.variables for word in ("-x", variable)]
        program = f"./{self.program.name}"
        return [*launch, "-n", str(self.ranks), *variables, program, *self.arguments]

    @property
    def path(self) -> Path:
        return self.tree.suite / self.program

    @property
    def must_fail(self) -> bool:
        return self.options.get("resultTest") in MUST_FAIL


def entries(tree: Tree, directory: Path) -> list[Entry]:
    found: list[Entry] = []
    lists = [tree.suite / directory / name for name in LISTS]
    lines = [line for path in lists if path.exists() for line in path.read_text().splitlines()]
    for name, *words in filter(None, (line.partition("#")[0].split() for line in lines)):
        if (tree.suite / directory / name).is_dir():
            found += entries(tree, directory / name)
            continue
        entry = Entry(directory / name, int(words[0]) if words else 2, tree=tree)
        for key, _, value in (word.partition("=") for word in words[1:]):
            if key == "arg":
                entry.arguments.append(value)
            elif key == "env":
                entry.variables.append(value)
            else:
                entry.options[key] = value
        # --enable-strictmpi leaves out what tests MPICH's extensions.
        if entry.options.get("strict", "").lower() != "false":
            found.append(entry)
    return found


def shell(command: str, directory: Path, tree: Tree) -> bool:
    with tree.log.open("a") as log:
        done = subprocess.run(
            command, shell=True, cwd=directory, stdout=log, stderr=log, check=False
        )
    return done.returncode == 0


@contextmanager
def only_builder(tree: Tree) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tree.log.open("a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        yield


def configure(tree: Tree) -> None:
    """Uses the wrappers on PATH. The programs take their libraries from whichever rmpirun starts them."""
    root = CACHE / tree.name
    ready, version = root / "ready", f"{tree.recipe}\n{SHORTCUT.read_text()}"
    with only_builder(tree):
        if ready.exists() and ready.read_text() == version:
            return
        archive = subprocess.check_output([HERE / "debian-source", "mpich"], text=True).strip()
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        shutil.copy(SHORTCUT, root)
        unpack = f"tar xf {shlex.quote(archive)} --strip-components=1 --wildcards '*/test/mpi'"
        if not shell(f"{unpack} && cd test/mpi && {tree.recipe}", root, tree):
            sys.exit(f"cannot configure the suite; see {tree.log}")
        ready.write_text(version)


def make_variables(directory: Path) -> list[str]:
    """They link without libtool, which takes longer than the compiler."""
    util, top = "$(top_builddir)/util/.libs", directory.parts[0]
    # The one program in f90types is C.
    if top in FORTRAN_DIRECTORIES and directory.name != "f90types":
        return [
            "LINK=$(CC) -o $@",
            "F77LINK=$(F77) -o $@",
            "FCLINK=$(FC) -o $@",
            f"LDADD={util}/libmtest_{top}.a",
            f"mtest_c_objects={util}/libmtest_single.a",
        ]
    kind = "thread" if top == "threads" else "single"
    return [
        "LINK=$(CC) $(CFLAGS) -pthread -o $@",
        f"LDADD={util}/libmtest_{kind}.a $(top_builddir)/dtpools/src/.libs/libdtpools.a",
        f"LDADDDATA={util}/libdtypes.a",
    ]


def build(chosen: list[Entry]) -> None:
    """Builds what is missing."""
    missing: dict[tuple[Tree, Path], set[str]] = {}
    for entry in (entry for entry in chosen if not entry.path.exists()):
        missing.setdefault((entry.tree, entry.program.parent), set()).add(entry.program.name)
    for (tree, directory), names in missing.items():
        words = shlex.join([*make_variables(directory), *sorted(names)])
        with only_builder(tree):
            shell(f"{MAKE} -k {words}", tree.suite / directory, tree)


def build_errors(entry: Entry) -> str:
    """What the compiler says of a program that does not build."""
    command = ["make", "-s", *make_variables(entry.program.parent), entry.program.name]
    with only_builder(entry.tree):
        output = attempt(["env", "LC_ALL=C", *command], entry.path.parent).stdout
    return "\n".join(line for line in output.splitlines() if "rror:" in line)
