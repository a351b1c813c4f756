"""Judging how an entry of MPICH's suite ended, beside the failures in mpich-known-failures.toml."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mpich_programs import Entry

TRANSPORTS = ("shm", "tcp", "verbs")
CLEAN = r"(\s*(No [Ee]rrors|Test Passed))+"
# The status of rmpirun at its time limit. A deadlock, a missing program and a signal lie above it.
TIMED_OUT = 110
TABLES = tomllib.loads(Path(__file__).with_name("mpich-known-failures.toml").read_text())

Verdict = Literal["ok", "known", "FAILED"]


@dataclass
class Ending:
    status: int
    output: str
    timed_out: bool = False
    built: bool = True


@dataclass
class KnownFailure:
    programs: list[str]
    status: int
    output: str
    reason: str
    transports: tuple[str, ...] = TRANSPORTS
    # Only where the program itself has a race, which `reason` names.
    may_pass: bool = False
    # Where the program is invalid, `output` is the compiler's errors.
    builds: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.status < TIMED_OUT:
            raise ValueError(f"{self.programs}: status {self.status} is a crash or a hang")
        if not set(self.transports) <= set(TRANSPORTS):
            raise ValueError(f"{self.programs}: the transports are {', '.join(TRANSPORTS)}")


def known_failures(transport: str) -> dict[str, KnownFailure]:
    """By program."""
    failures = [KnownFailure(**table) for table in TABLES["failure"]]
    return {name: it for it in failures if transport in it.transports for name in it.programs}


def why_unportable(entry: Entry) -> str | None:
    """Why another MPI's mpicc cannot make a test of this entry, once the suite is built."""
    reason: str | None = TABLES["unportable"].get(str(entry.program))
    return reason if entry.path.exists() else "that mpicc cannot build it"


def judge(entry: Entry, ending: Ending, known: KnownFailure | None) -> tuple[Verdict, str]:
    """The verdict and its reason."""
    status, output = ending.status, ending.output.strip()
    if not ending.built:
        if known and not known.builds and re.fullmatch(known.output, output):
            return "known", known.reason
        return "FAILED", f"does not build\n{output}"
    if ending.timed_out:
        return "FAILED", f"timed out\n{output}"
    if entry.must_fail:
        # One entry is there to see that mpiexec keeps to MPIEXEC_TIMEOUT.
        wanted = [TIMED_OUT] if entry.program.name == "timeout" else range(1, TIMED_OUT)
        passed = status in wanted
    else:
        passed = status == 0 and bool(re.fullmatch(CLEAN, output))
    if known is None:
        return ("ok", "") if passed else ("FAILED", f"status {status}\n{output}")
    if passed and known.may_pass:
        return "ok", ""
    if passed:
        return "FAILED", "it passes, so take it out of mpich-known-failures.toml"
    if known.builds and status == known.status and re.fullmatch(known.output, output):
        return "known", known.reason
    return "FAILED", f"status {status}, and not as in mpich-known-failures.toml\n{output}"
