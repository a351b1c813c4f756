"""Tests of how the script `mpich` judges and schedules entries: python3 -m unittest test_mpich"""

import threading
import unittest
from pathlib import Path

from mpich_programs import Entry
from mpich_schedule import gigabytes, run_side_by_side
from mpich_verdicts import TRANSPORTS, Ending, KnownFailure, judge, known_failures

PLAIN = Entry(Path("pt2pt/scancel"), 2)
FATAL = Entry(Path("errhan/errfatal"), 1, options={"resultTest": "TestErrFatal"})
TIMEOUT = Entry(Path("init/timeout"), 2, options={"resultTest": "TestErrFatal"})
KNOWN = KnownFailure(["pt2pt/scancel"], 1, "Found 2 errors", "it cancels a small send")
CLEAN = Ending(0, " No Errors\n")
SYMPTOM = Ending(1, " Found 2 errors\n")
UNBUILT = Ending(1, SYMPTOM.output, built=False)


class Verdicts(unittest.TestCase):
    def expect(
        self, verdict: str, entry: Entry, known: KnownFailure | None, *endings: Ending
    ) -> None:
        for ending in endings:
            self.assertEqual(judge(entry, ending, known)[0], verdict, ending)

    def test_only_a_clean_end_passes(self) -> None:
        self.expect("ok", PLAIN, None, CLEAN)
        unclean = [Ending(0, ""), Ending(1, CLEAN.output), Ending(0, f"Skipped\n{CLEAN.output}")]
        self.expect(
            "FAILED", PLAIN, None, UNBUILT, SYMPTOM, Ending(0, CLEAN.output, True), *unclean
        )

    def test_a_known_failure_is_excused_only_by_its_symptom(self) -> None:
        self.expect("known", PLAIN, KNOWN, SYMPTOM)
        others = [Ending(1, "Found 3 errors"), Ending(1, f"{SYMPTOM.output}panicked")]
        self.expect("FAILED", PLAIN, KNOWN, *others)

    def test_a_crash_a_hang_or_a_failed_build_is_never_excused(self) -> None:
        crashes = [Ending(status, SYMPTOM.output) for status in (110, 111, 124, 127, 134, 139)]
        self.expect("FAILED", PLAIN, KNOWN, UNBUILT, Ending(1, SYMPTOM.output, True), *crashes)
        self.expect("FAILED", FATAL, None, UNBUILT, CLEAN, *crashes)
        for crash in crashes:
            self.assertRaises(ValueError, KnownFailure, ["pt2pt/scancel"], crash.status, "", "")

    def test_an_invalid_program_is_excused_only_by_its_compilers_words(self) -> None:
        invalid = KnownFailure(KNOWN.programs, 1, KNOWN.output, "it is invalid", builds=False)
        self.expect("known", PLAIN, invalid, UNBUILT)
        self.expect("FAILED", PLAIN, invalid, CLEAN, SYMPTOM, Ending(1, "Error: no", built=False))

    def test_a_known_failure_that_passes_is_reported(self) -> None:
        verdict, why = judge(PLAIN, CLEAN, KNOWN)
        self.assertEqual(verdict, "FAILED")
        self.assertIn("it passes", why)

    def test_an_entry_that_must_fail_does_so_in_its_own_way(self) -> None:
        self.expect("ok", FATAL, None, Ending(1, ""))
        self.expect("ok", TIMEOUT, None, Ending(110, ""))
        self.expect("FAILED", TIMEOUT, None, Ending(1, ""), Ending(110, "", True))

    def test_the_file_excuses_by_transport_and_fixes_the_whole_output(self) -> None:
        self.assertRaises(ValueError, KnownFailure, [], 1, "", "", ("openib",))
        for transport in TRANSPORTS:
            for known in known_failures(transport).values():
                self.assertIn(transport, known.transports)
                self.expect("FAILED", PLAIN, known, Ending(known.status, "panicked"))


class Schedule(unittest.TestCase):
    def test_each_entry_runs_once_and_large_ones_never_together(self) -> None:
        sizes = [0, 3, 0, 9, 3, 0, 3]
        entries = [Entry(Path(str(n)), 2, options={"mem": str(it)}) for n, it in enumerate(sizes)]
        started: list[Entry] = []
        overlaps = []
        large, small_ran = threading.Lock(), threading.Event()

        def run(entry: Entry) -> None:
            started.append(entry)
            if not gigabytes(entry):
                small_ran.set()
            elif large.acquire(blocking=False):
                # The other workers have passed over the large entries once a small one runs.
                self.assertTrue(small_ran.wait(60))
                large.release()
            else:
                overlaps.append(entry)

        run_side_by_side(entries, run, jobs=3, memory=5)
        self.assertCountEqual(started, entries)
        self.assertEqual(overlaps, [])
