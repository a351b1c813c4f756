"""The choices of docs/command-lines.md. Each says what other line means what rmpirun makes of this one.

rmpirun must then still agree with a real launcher on the other line.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from command_lines_drawn import PROGRAM, Line

# The words that each rank printed, in the order of ranks. None if the launcher failed.
Ranks = list[list[str]] | None
# A further host of the lab, which stands in for the launcher's own.
STAND_IN = "h5"


def edited(line: Line, edit: Callable[[str], str]) -> Line:
    return replace(
        line,
        words=edit(" ".join(line.words)).split(),
        files={name: edit(text) for name, text in line.files.items()},
        variables={edit(name): value for name, value in line.variables.items()},
    )


def has(line: Line, pattern: str) -> bool:
    return bool(re.search(pattern, " ".join([*line.variables, *line.words, line.files.get("programs", "")])))


def flags_beside_app(line: Line) -> Line | None:
    if "--app" not in line.words:
        return None
    return replace(line, words=line.words[:-2] + " : ".join(line.files["programs"].splitlines()).split())


def unmarked_intel(line: Line) -> Line | None:
    marks = "I_MPI_|-perhost|-grr|-rr|-genvexcl|-gwdir|-s all"
    return replace(line, launcher="hydra4") if line.launcher == "intel" and not has(line, marks) else None


def unmarked_hostfile(line: Line) -> Line | None:
    marks = "-ppn|-g?env|-launcher|-bootstrap|-usize|-disable-x|-configfile"
    is_bare = ":" not in line.files.get("hosts", "")
    is_shared = has(line, "-hostfile") or (has(line, "-machinefile") and not has(line, "-np? "))
    if not (line.launcher.startswith("hydra") and is_shared and is_bare and not has(line, marks)):
        return None
    return replace(line, launcher="ompi4", traits=line.traits | {"this host later"})


def every_core(line: Line) -> Line | None:
    if not line.launcher.startswith("hydra") or has(line, "-np? |-ppn|-hosts|-f |file|FILE"):
        return None
    with open("/proc/cpuinfo") as cpus:
        cores = len(set(re.findall(r"physical id.*|core id.*", cpus.read()))) - 1
    return edited(line, lambda it: it.replace(PROGRAM, f"-n {min(cores, len(os.sched_getaffinity(0)))} {PROGRAM}"))


def extra_ranks(line: Line) -> Line | None:
    if line.launcher != "ompi5" or "--oversubscribe" not in line.words:
        return None
    older = edited(line, lambda it: it.replace("PRTE_MCA_prte", "OMPI_MCA_orte").replace("prtemca rmaps_default", "mca rmaps_base"))
    return replace(older, launcher="ompi4")


def span_keeps_to_slots(line: Line) -> Line | None:
    if line.launcher != "ompi4" or not has(line, "socket:span"):
        return None
    return edited(line, lambda it: it.replace("--map-by socket:span", "--map-by node --rank-by slot"))


def span_numbering(line: Line) -> Line | None:
    if line.launcher != "ompi5" or not has(line, "socket:span"):
        return None
    return replace(line, words=["--rank-by", "slot", *line.words])


def first_exports(line: Line) -> Line | None:
    exports = " ".join(re.findall(r"-x \S+", " ".join(line.words).split(PROGRAM)[0]))
    if line.launcher != "ompi4" or not exports or ":" not in line.words:
        return None
    return edited(line, lambda it: it.replace(" : ", f" : {exports} "))


def listed_order(line: Line) -> Line | None:
    if "this host later" not in line.traits or has(line, "(?i)nolocal"):
        return None
    return edited(line, lambda it: it.replace("h1", STAND_IN))


def own_directory(line: Line) -> Line | None:
    if line.launcher != "intel" or not has(line, "-wdir"):
        return None
    here = f"-wdir {os.path.dirname(PROGRAM)}/work"
    own = r"(-np? \d+) (?!-wdir)"
    return edited(line, lambda it: re.sub(own, rf"\1 {here} ", it))


def comments(line: Line) -> Line | None:
    if line.launcher != "intel" or "#" not in line.files.get("hosts", ""):
        return None
    return edited(line, lambda it: re.sub(" #.*", "", it))


REWRITES = [
    flags_beside_app, own_directory, comments, unmarked_intel, unmarked_hostfile, every_core, extra_ranks, span_keeps_to_slots,
    span_numbering, first_exports, listed_order,
]


def extra_ranks_of_programs(line: Line, ranks: Ranks) -> Ranks:
    """No launcher spreads these as rmpirun does, so their hosts are left out of the comparison."""
    if "oversubscribed" not in line.traits or not has(line, " p1"):
        return ranks
    return [[rank, *rest] for rank, _, *rest, _ in ranks or []]


def one_host_a_name(ranks: Ranks) -> Ranks:
    """Hydra counts local ranks anew at each mention of a host."""
    seen: Counter[str] = Counter()
    counted = []
    for rank, host, *rest, _ in ranks or []:
        counted.append([rank, host.replace(STAND_IN, "h1"), *rest, f"local={seen[host]}"])
        seen[host] += 1
    return counted or None
