"""One rank of a run of mpi4py's tests: RESULTS TEST_FOLDER NAME...

Appends a line of JSON to RESULTS/RANK as each test starts and ends, so a crash loses nothing.
"""

import importlib
import json
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from cases(test)
        else:
            yield test


def main() -> None:
    results, sys.path[0], *names = sys.argv[1:]
    rank = importlib.import_module("mpi4py.MPI").COMM_WORLD.Get_rank()

    def record(test: unittest.TestCase, outcome: str, why: str) -> None:
        with Path(results, str(rank)).open("a") as log:
            print(json.dumps([test.id(), outcome, why]), file=log)

    class Recorder(unittest.TestResult):
        def startTest(self, test: unittest.TestCase) -> None:
            super().startTest(test)
            record(test, "failed", "it did not end")

        def stopTest(self, test: unittest.TestCase) -> None:
            faults = [text for _, text in self.errors + self.failures]
            # A skipped subtest is not the test itself.
            skips = [reason for skipped, reason in self.skipped if skipped is test]
            outcome = "failed" if faults else "skipped" if skips else "passed"
            record(test, outcome, "".join(faults or skips))
            self.errors, self.failures, self.skipped = [], [], []

    suite = unittest.defaultTestLoader.loadTestsFromNames(names)
    for test in cases(suite):
        record(test, "failed", "it was not reached")
    suite.run(Recorder())


main()
