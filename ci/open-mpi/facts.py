"""Holds our table and exports against an installed Open MPI.

facts.py PREFIX INCLUDE LIB
"""

import re
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parents[2] / "crates/rmpi-c/table/constants.txt"
SOURCE = "#define OMPI_OMIT_MPI1_COMPAT_DECLS 0\n#include <mpi.h>\n#include <mpi-ext.h>\n"
# What the headers name in capitals and is no constant of ours: fields, variables, functions, flags.
NO_CONSTANT = re.compile(
    r"MPI_(SOURCE|TAG|ERROR|F(08)?_STATUS(ES)?_IGNORE|ATTR_PREDEFINED_KEY_MAX|INFO_KEY_\w+)"
    r"|\w+_FN(_NULL)?|MPIX_\w+_AWARE_SUPPORT"
)
# Other names for constants that the table has.
ALIASES = re.compile(
    r"OMPI_COMM_TYPE_NODE|MPI_CXX_COMPLEX|MPIX_SHORT_FLOAT|MPIX_FT|MPI_ERR_(PROC_FAILED\w*|REVOKED)"
)

prefix, include, lib = map(Path, sys.argv[1:])


def output(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def exported(library: Path) -> dict[str, int | None]:
    """Each symbol, with its size if it is data."""
    rows = [line.split() for line in output("nm", "-DS", "--defined-only", library).splitlines()]
    return {row[-1]: None if row[-2] in "TWA" else int(row[1], 16) for row in rows}


def imported(library: Path) -> set[str]:
    return {line.split()[-1] for line in output("nm", "-Du", library).splitlines()}


def expect_none(what: str, found: list[str]) -> None:
    if found:
        sys.exit(f"{lib}: {what}: {sorted(found)}")


header = output("cc", "-E", "-dD", f"-I{include}", "-xc", "-", text=SOURCE)
words = set(re.findall(r"\w+", header))
real = exported(lib / "libmpi.so.40")
ours = exported(prefix / "lib/libmpi_mpifh.so.40") | exported(prefix / "lib/libmpi.so.40")

beside = ["cxx", "usempif08", "usempi_ignore_tkr"]
companions = [path for name in beside for path in lib.glob(f"libmpi_{name}.so.40")]
asked = words | {name for path in companions for name in imported(path)}
public = [name for name in real if name in asked or re.match(r"(?i)p?mpix?_", name)]
expect_none("not exported", [name for name in public if name not in ours])
# Open MPI 4 makes its Fortran statuses too short, but programs bring their own common blocks.
sized = [name for name in public if not name.endswith("_ignore_")]
expect_none("of another size", [name for name in sized if ours[name] != real[name]])

rows = [line.split() for line in TABLE.read_text().splitlines() if line.startswith(("MPI", "OMPI"))]
table = {row[0]: row[3] for row in rows if row[3] != "-"}
constants = [word for word in words if re.fullmatch(r"MPIX?_[A-Z0-9_]+|OMPI_COMM_TYPE_\w+", word)]
constants = [name for name in constants if not NO_CONSTANT.fullmatch(name)]
expect_none("not in the table", [it for it in constants if it not in table and not ALIASES.fullmatch(it)])

macros = dict(re.findall(r"(?m)^#define (\w+) (.*)$", header))
lines, expected = [], []
for name in sorted(table.keys() & constants):
    definition = macros.get(macros.get(name, ""), macros.get(name, ""))
    if "THIS_SYMBOL_WAS_REMOVED" in definition:
        continue
    if handle := re.search(r"GLOBAL\(\s*MPI_(\w+), *(\w+)", definition):
        kind = handle[1].replace("Datatype", "Type")
        lines.append(f'printf("{name} {handle[2]}:%d\\n", MPI_{kind}_c2f({name}));')
        lines.append(f"if (MPI_{kind}_f2c(MPI_{kind}_c2f({name})) != {name}) return 1;")
        if kind == "Type" and name != "MPI_DATATYPE_NULL":
            lines.append(f'measure("{name}", {name});')
    else:
        lines.append(f'printf("{name} %lld\\n", (long long){name});')
    expected.append(f"{name} {table[name]}")

Path("facts.c").write_text(
    SOURCE + "#include <stdio.h>\n"
    "void measure(const char *name, MPI_Datatype type) {\n"
    "  MPI_Aint low, extent; int size;\n"
    "  MPI_Type_size(type, &size); MPI_Type_get_extent(type, &low, &extent);\n"
    '  printf("size of %s %d %ld\\n", name, size, extent);\n}\n'
    "int main(void) { MPI_Init(0, 0);\n" + "\n".join(lines) + "\nreturn MPI_Finalize(); }\n"
)
output("cc", "-w", f"-I{include}", "facts.c", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi", "-o", "facts")
alone = ["OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self", "OMPI_MCA_ess_singleton_isolated=1"]
theirs = set(output("env", *alone, "./facts").splitlines())
on_ours = set(output(prefix / "bin/mpirun", "-n", "1", "./facts").splitlines())
expect_none("the table has other values", list(set(expected) - theirs))
# A build of Open MPI gives no size to the types that its compilers lack.
lacked = tuple(line.removesuffix("0 0") for line in theirs if line.endswith(" 0 0"))
expect_none("the libraries differ", [it for it in theirs ^ on_ours if not it.startswith(lacked)])
print(f"{len(expected)} constants and {len(public)} symbols agree with {lib}")
