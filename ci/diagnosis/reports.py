"""Runs each classic mistake, in C and in Rust, and holds rmpirun's report to what it should say.

    reports.py HOSTS C_PROGRAM RUST_PROGRAM

It runs in a scratch directory, with rmpirun on the PATH and the programs' sources beside itself.
"""

import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

DEADLOCK, MISTAKE, TIMEOUT = 111, 1, 110
SECONDS_PER_JOB = 150
JOBS_AT_ONCE = 12


@dataclass
class Case:
    name: str
    flags: str
    status: int
    # Regular expressions. HERE stands for the file and line that the case's comment marks.
    says: list[str]
    languages: str = "c rs"


WORLD = "with tag 7 on MPI_COMM_WORLD"
CASES = [
    Case("all_receive_first", "", DEADLOCK, [f"rank 2: in .*HERE, .* from rank 0 {WORLD}"]),
    Case("all_send_first", "", DEADLOCK, [f"rank 0: in .*HERE, .* send to rank 1 {WORLD}"]),
    Case("wrong_tag", "", DEADLOCK, ["HERE", "rank 1 with tag 8 .* only the tag differs"]),
    Case("wrong_source", "", DEADLOCK, ["HERE, .* from rank 1", "rank 2 .* the source differs"]),
    Case("wrong_communicator", "", DEADLOCK, ["HERE.* communicator ", "communicator differs"]),
    Case("missing_send", "", DEADLOCK, ["HERE, .* from rank 2", "rank 2, which has already fin"]),
    Case("skipped_barrier", "", DEADLOCK, ["ranks 0, 2: in .*HERE .*, waiting for rank 1"]),
    Case("other_collective", "--check", MISTAKE, ["0: broadcast in .*HERE", "1-2: barrier"]),
    Case("other_root", "--check", MISTAKE, ["rank 0: root 1 in .*HERE", "ranks 1-2: root 0"]),
    Case("other_operation", "--check", MISTAKE, ["rank 0: max in .*HERE", "ranks 1-2: sum"]),
    Case("other_size", "--check", MISTAKE, ["rank 0: 8 bytes in .*HERE", "ranks 1-2: 4 bytes"]),
    Case("other_element", "--check", MISTAKE, ["rank 0: i32 in .*HERE", "ranks 1-2: f32"], "c"),
    Case("other_type", "--check", MISTAKE, ["rank 1 sends 4 bytes of i32, .* as f32 in .*HERE"]),
    Case("relies_on_buffering", "--check", DEADLOCK, ["HERE", "small sends are buffered"]),
    Case("relies_on_buffering", "", 0, []),
    # Safe Rust cannot make this mistake.
    Case("changed_buffer", "--check", MISTAKE, ["buffer was changed", "HERE"], "c"),
    Case("leftover_request", "--check", MISTAKE, ["never waited for", "HERE"]),
    Case("leftover_message", "--check", MISTAKE, ["rank 0 never received 4 bytes from rank 1"]),
    Case("slow", "--check", 0, []),
    Case("polling", "", 0, []),
    Case("helper_thread", "", 0, []),
    Case("awaiting", "", 0, [], "rs"),
    Case("halo", "--check", 0, [], "c"),
    Case("wrong_tag", "--keep-deadlock --timeout 20", TIMEOUT, ["left alive", "doing\n.*HERE"]),
]


@dataclass
class Program:
    hosts: str
    executable: str
    source: Path

    def command(self, flags: str, case: str) -> list[str]:
        launch = f"rmpirun --bind-to none --host {self.hosts} {flags}"
        return [*launch.split(), self.executable, case]

    def run(self, flags: str, case: str) -> tuple[int, str]:
        command = ["timeout", str(SECONDS_PER_JOB), *self.command(flags, case)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stderr

    def pattern(self, saying: str, case: str) -> str:
        for number, line in enumerate(self.source.read_text().splitlines(), 1):
            if line.endswith(f"// {case}"):
                return saying.replace("HERE", rf"{re.escape(self.source.name)}:{number}\b")
        return saying


def require(holds: object, complaint: str, report: str) -> None:
    if not holds:
        raise AssertionError(f"{complaint}. The report was:\n{report}")


def check_report(program: Program, case: Case) -> None:
    status, report = program.run(case.flags, case.name)
    title = f"{case.name} of {program.source.name} {case.flags}"
    require(status == case.status, f"{title} gave status {status}", report)
    require(status != 0 or not re.search("deadlock|check", report), f"{title} was accused", report)
    for saying in case.says + ["deadlock"] * (status == DEADLOCK):
        pattern = program.pattern(saying, case.name)
        require(re.search(pattern, report), f"{title} does not say {pattern!r}", report)


def check_sigquit(program: Program) -> None:
    log, release = Path("sigquit.log"), Path("release")
    release.unlink(missing_ok=True)
    pattern = program.pattern(
        r"rank 0: computing.*\n  ranks 1-2: in .*HERE.*\nwhere they run:\n(.*process.*\n)+.*stacks\n"
        r"  rank 0:\n(    .*\n)+  ranks 1-2:\n    #0 MPI_Barrier\n    #1 busy at .*HERE",
        "busy",
    )
    with log.open("w") as errors:
        job = subprocess.Popen(
            program.command(f"--timeout {SECONDS_PER_JOB}", "busy"), stderr=errors
        )
        while job.poll() is None and not re.search(pattern, log.read_text()):
            if "ready" in log.read_text():
                job.send_signal(signal.SIGQUIT)
            time.sleep(0.3)
    release.touch()
    require(re.search(pattern, log.read_text()), "SIGQUIT showed no picture", log.read_text())
    require(job.wait(SECONDS_PER_JOB) == 0, "SIGQUIT ended the job", log.read_text())


def check_profile_and_trace(program: Program) -> None:
    status, report = program.run("--profile --trace trace.json", "halo")
    require(status == 0 and re.search(r"MPI_Allreduce +60 ", report), "no profile", report)
    page = Path("rmpi-profile.html").read_text()
    require("rank 2 to rank 0: 80." in page, "the page lacks the traffic", page)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    sent, received = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    require(len(sent) == 60 and sent.keys() == received.keys(), "arrows are missing", report)
    marks = {(e["tid"], e["ts"]): e["name"] for e in events if e.get("dur") == 0}
    for number, start in sent.items():
        end, arrow = received[number], f"{start} to {received[number]}"
        require(end["pid"] == start["pid"] % 3 + 1, "an arrow goes astray", arrow)
        mark = marks.get((end["tid"], end["ts"]))
        require(mark == f"from rank {start['pid'] - 1}", "an arrow lacks its mark", arrow)
        # The hosts' clocks are days apart, and the reading of one errs by up to half a round trip.
        require(-5e4 < end["ts"] - start["ts"] < 6e7, "the clocks are not aligned", arrow)


def check_pictures_of_a_deadlock(program: Program) -> None:
    flags = "--profile-page stuck.html --trace stuck.json"
    status, report = program.run(flags, "all_receive_first")
    require(status == DEADLOCK and re.search(r"MPI_Recv +3 ", report), "no stuck call", report)
    events = json.loads(Path("stuck.json").read_text())["traceEvents"]
    stuck = [e["pid"] for e in events if e["name"] == "MPI_Recv"]
    require(stuck == [1, 2, 3], "each stuck call is not in the trace once", str(events))


def main() -> None:
    hosts, c_executable, rust_executable = sys.argv[1:]
    c = Program(hosts, c_executable, Path(__file__).with_name("mistakes.c"))
    rust = Program(hosts, rust_executable, Path(__file__).with_name("rmpi-mistakes.rs"))
    checks: list[Callable[[], None]] = [
        partial(check_report, program, case)
        for case in reversed(CASES)
        for program in (c, rust)
        if program.source.suffix[1:] in case.languages.split()
    ]
    others = check_sigquit, check_profile_and_trace, check_pictures_of_a_deadlock
    checks += [partial(check, c) for check in others]
    run_all(checks, f"jobs on {hosts}")


def run_all(checks: list[Callable[[], None]], title: str) -> None:
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        outcomes = [pool.submit(check) for check in checks]
    failures = [str(error) for outcome in outcomes if (error := outcome.exception())]
    if failures:
        sys.exit("\n".join(failures))
    print(f"{len(checks)} {title} were reported as they should be")


if __name__ == "__main__":
    main()
