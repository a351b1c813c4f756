"""Holds the reports of crashes, of jobs that look stuck and of stacks to what they should say.

It runs on the first of two hosts, where on-two-hosts.sh has built the programs.
"""

import json
import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reports import DEADLOCK, SECONDS_PER_JOB, TIMEOUT, Program, require, run_all

SEGV, ABRT = 139, 134
STUCK_WITHIN_SECONDS = 30
# Well past the time after which an idle job is called stuck.
LOOKS_STUCK_AFTER_SECONDS = 22


def program(executable: str, source: str) -> Program:
    return Program("h1:2,h2", executable, Path(__file__).with_name(source))


C, CXX = program("./crashes", "crashes.c"), program("./crashes++", "crashes.cpp")
FORTRAN = program("./crashes-f", "crashes.f90")
RUST = program("/run/rmpi-mistakes", "rmpi-mistakes.rs")
PYTHON, MISTAKES = program("./stuck", "stuck.py"), program("./mistakes", "mistakes.c")

CRASHED = r"rmpirun: rank 2 on h2 \(process \d+\) crashed with "
UNMAPPED = CRASHED + "SIGSEGV: nothing is mapped at address "
OVERFLOW = CRASHED + "SIGSEGV: stack overflow at address 0x"
RECURSION = r"descend at \S*HERE\n    #\d+ to #255 repeat that\n    and more"
PROCESSES = r"where they run:\n  ranks 0-1 on h1: processes \d+, \d+\n  rank 2 on h2: process \d+"

# The status, and what the report says. HERE stands for the line that the case's comment marks.
CRASHES = [
    (C, "bad_pointer", SEGV, [UNMAPPED + r"0x8\n    #0 bad_pointer at \S*HERE\n    #1 main at \S+\n[^ ]"]),
    (C, "aborts", ABRT, [CRASHED + "SIGABRT\n", r"abort at .*\n.* aborts at \S*HERE"]),
    (C, "null_call", SEGV, [UNMAPPED + r"0x0\n.*\n    #1 null_call at \S*HERE"]),
    (C, "overflow", SEGV, [OVERFLOW, RECURSION]),
    (C, "huge_frame", SEGV, [OVERFLOW, "#0 huge_frame at .*\n    #1 main at"]),
    (C, "broken_heap", ABRT, ["double free", r"free_twice at \S*HERE"]),
    (C, "smashed_stack", SEGV, [r"#0 smashed_stack at \S*HERE"]),
    (C, "bad_buffer", SEGV, [UNMAPPED, r"MPI_Send.*\n.* bad_buffer at \S*HERE"]),
    (C, "no_descriptors", SEGV, [UNMAPPED + "0x8\n"]),
    (C, "restored_handler", SEGV, [CRASHED + "SIGSEGV", r"restored_handler at \S*HERE"]),
    (C, "forked_child", 0, []),
    (C, "early_handler", 0, []),
    (C, "late_handler", 0, []),
    (program("./crashes-address", "crashes.c"), "bad_pointer", 1, ["AddressSanitizer: SEGV"]),
    (CXX, "uncaught", ABRT, ["out_of_range", CRASHED, r"int grid::cell<int>.* at \S*HERE"]),
    (FORTRAN, "bad_pointer", SEGV, ["Program received signal", UNMAPPED, r"grid::poke at \S*HERE"]),
    (FORTRAN, "overflow", SEGV, [OVERFLOW, RECURSION]),
    (RUST, "bad_pointer", SEGV, [UNMAPPED + "0x8", r"rmpi_mistakes::crash at \S*HERE"]),
    (RUST, "aborts", ABRT, [CRASHED + "SIGABRT", r"rmpi_mistakes::crash at \S*HERE"]),
    (RUST, "overflow", ABRT, ["has overflowed its stack", OVERFLOW, RECURSION]),
    (RUST, "thread_overflow", ABRT, ["has overflowed its stack", OVERFLOW, "repeat that"]),
    (PYTHON, "bad_pointer", SEGV, [UNMAPPED + "0x8", r"in Python:\n.*\n.* exchange at \S*HERE"]),
]


def require_sayings(subject: Program, case: str, sayings: list[str], report: str) -> None:
    for saying in sayings:
        pattern = subject.pattern(saying, case)
        complaint = f"{case} of {subject.executable} does not say {pattern!r}"
        require(re.search(pattern, report), complaint, report)


def check_crash(subject: Program, case: str, expected: int, sayings: list[str]) -> None:
    status, report = subject.run("", case)
    title = f"{case} of {subject.executable}"
    require(status == expected, f"{title} gave status {status}", report)
    require(report.count("crashed with") == (status > 128), f"{title} is misreported", report)
    require_sayings(subject, case, sayings, report)
    if status > 128 and (process := re.search(r"the last rank is (process \d+)", report)):
        require(f"({process[1]}) crashed" in report, f"{title} names another process", report)


def check_records_survive(case: str) -> None:
    _, report = C.run(f"--profile-page {case}.html --trace {case}.json", case)
    require(re.search(r"on 3 of 3 ranks(.|\n)*MPI_Allreduce +15 ", report), "no profile", report)
    events = json.loads(Path(f"{case}.json").read_text())["traceEvents"]
    last = [event["name"] for event in events if event["pid"] == 3]
    require(last.count("MPI_Allreduce") == 5, f"{case} lost a part of the trace", str(last))
    require(("MPI_Send" in last) == (case == "bad_buffer"), "the last call is wrong", str(last))


def check_core_file() -> None:
    if Path("/proc/sys/kernel/core_pattern").read_text() != "core\n":
        print("skipped the core file: this machine's core_pattern sends it elsewhere")
        return
    Path("cores").mkdir()
    status, report = program("./with-core", "crashes.c").run("", "bad_pointer")
    cores = list(Path("cores").iterdir())
    require(status == SEGV and len(cores) == 1, "there is no core file", report)
    # The note NT_SIGINFO: the signal, no error, SEGV_MAPERR, padding and the address.
    fault = b"IGISCORE\0\0\0\0" + b"".join(n.to_bytes(4, "little") for n in (11, 0, 1, 0, 8, 0))
    require(fault in cores[0].read_bytes(), "the core file is not that of the fault", report)


def check_looks_stuck(subject: Program) -> None:
    log = Path(f"{subject.source.name}.log")
    with log.open("w") as errors:
        command = subject.command(f"--timeout {SECONDS_PER_JOB}", "idle_pool")
        job, started = subprocess.Popen(command, stderr=errors), time.monotonic()
    while job.poll() is None and "where they run" not in log.read_text():
        time.sleep(0.2)
    seconds = time.monotonic() - started
    time.sleep(4)
    has_gone_on = job.poll() is None
    job.terminate()
    job.wait()
    report = log.read_text()
    require(has_gone_on and report.count("looks stuck") == 1, "not said once to a live job", report)
    require(seconds < STUCK_WITHIN_SECONDS, f"it took {seconds:.0f} s", report)
    waits = r"rank 2: in \S+ at \S*HERE, waiting for a message from rank 0 with tag 7"
    require_sayings(subject, "idle_pool", [waits, PROCESSES], report)


def check_a_thread_that_computes() -> None:
    status, report = MISTAKES.run(f"--timeout {LOOKS_STUCK_AFTER_SECONDS}", "busy_thread")
    require(status == TIMEOUT and "in MPI_Recv" in report, "it did not wait", report)
    require("stuck" not in report and "stacks" not in report, "it was accused", report)


def check_stacks_of_a_deadlock() -> None:
    status, report = MISTAKES.run("--get-stack-traces", "all_receive_first")
    require(status == DEADLOCK, f"it gave status {status}", report)
    stack = r"stacks\n  ranks 0-2:\n    #0 MPI_Recv\n    #1 all_receive_first at \S*HERE\n.* main "
    require_sayings(MISTAKES, "all_receive_first", [PROCESSES, stack], report)


def check_stacks_at_a_timeout() -> None:
    status, report = RUST.run("--get-stack-traces --timeout 12", "idle_pool")
    require(status == TIMEOUT, f"it gave status {status}", report)
    waiting = r"  ranks 0-2:\n    #0 rmpi::.*recv\n    #1 rmpi_mistakes::main at \S*HERE\n"
    require_sayings(RUST, "idle_pool", [waiting, r"  ranks 0-2:\n.*sleep"], report)


def check_cargo_test() -> None:
    done = subprocess.run(["/run/harness", "--ignored"], capture_output=True, text=True, check=False)
    report = done.stdout + done.stderr
    require(done.returncode == 0 and "1 passed" in report, "the test failed", report)
    require(re.search(r"looks stuck.*\n  rank 0: in recv at", done.stderr), "it was silent", report)


def main() -> None:
    checks: list[Callable[[], None]] = [check_cargo_test, check_a_thread_that_computes]
    checks += [partial(check_looks_stuck, subject) for subject in (MISTAKES, RUST, PYTHON)]
    checks += [check_stacks_at_a_timeout, check_stacks_of_a_deadlock, check_core_file]
    checks += [partial(check_crash, *case) for case in CRASHES]
    cases = "bad_buffer", "broken_heap", "exits"
    checks += [partial(check_records_survive, case) for case in cases]
    run_all(checks, "failures on two hosts")


if __name__ == "__main__":
    main()
