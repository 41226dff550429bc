"""Disables each check of the verifier in turn, and lists the survivors: those without which no test fails."""

import argparse
import json
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import count, groupby
from multiprocessing import get_context

import pytest

from tests.mutation import switches, trials
from tests.mutation.scope import EXCUSED, TESTS
from tests.support import ROOT

_MEMORY = ROOT / ".checks.json"  # the test that last caught each check; it is tried first, never believed


class Campaign:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, checks, options):
        self.names = [check.name for check in checks]
        self.caught = set()
        self._options = options
        self._catchers = json.loads(_MEMORY.read_text()) if _MEMORY.exists() else {}

    def pytest_collectreport(self, report):
        if report.failed:
            print(report.longreprtext, file=sys.__stderr__)

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            return True
        # A test with random inputs could catch a check by luck.
        trials.items.update({item.nodeid: item for item in session.items if not hasattr(item.obj, "hypothesis")})
        with ProcessPoolExecutor(self._options.jobs, get_context("fork")) as pool:
            self._try(pool, {name: [test] for name in self.names if (test := self._catchers.get(name)) in trials.items})
            if left := [name for name in self.names if name not in self.caught and name not in EXCUSED]:
                results = self._survey(pool)
                cheapest = sorted(results, key=lambda test: results[test].seconds)
                reaching = {name: [test for test in cheapest if name in results[test].reached] for name in left}
                self._try(pool, {name: reaching[name][:2] for name in left})
                left = [name for name in left if name not in self.caught]
                self._try(pool, {name: self._likeliest(name, reaching[name][2:]) for name in left})
        return True

    def _likeliest(self, check, tests):
        """Put first the tests that caught the check's neighbours, and one case of each test before a second of any."""
        module = check.split()[0]
        proven = {test for name, test in self._catchers.items() if name.startswith(module)}
        cases = defaultdict(count)
        ranks = {test: (test not in proven, next(cases[test.partition("[")[0]])) for test in tests}
        return sorted(tests, key=ranks.get)[: self._options.tries]

    def _survey(self, pool):
        tests = [test for test in trials.items if test.startswith(tuple(self._options.tests))]
        files = [list(group) for _, group in groupby(tests, key=lambda test: test.partition("::")[0])]
        print(f"Noting which checks each of {len(tests):,} tests reaches", flush=True)
        return {test: result for results in pool.map(trials.run, files) for test, result in results.items()}

    def _try(self, pool, candidates):
        print(f"Disabling {len(candidates):,} checks in turn", flush=True)
        for name, test in zip(
            candidates, pool.map(trials.first_to_catch, candidates, candidates.values()), strict=True
        ):
            if test:
                self.caught.add(name)
            if test and test != self._catchers.get(name):  # at once, so that an interrupted run loses nothing
                self._catchers[name] = test
                _MEMORY.write_text(json.dumps(self._catchers, indent=1))


def main():
    parser = argparse.ArgumentParser("python -m tests.mutation", description=__doc__)
    parser.add_argument("only", nargs="*", help="take only the checks whose names hold one of these, as verify/proof")
    parser.add_argument("--tests", nargs="+", default=["tests"], metavar="PATH", help="seek new catches only here")
    parser.add_argument("--tries", type=int, help="give up on a check after about so many tests, for a first look")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.chdir(ROOT)
    checks = switches.install()
    if unknown := EXCUSED.keys() - {check.name for check in checks}:
        parser.error(f"these are excused, but are no longer checks: {sorted(unknown)}")
    checks = [check for check in checks if any(part in check.name for part in options.only or [""])]
    if not checks:
        parser.error("no check has such a name")
    campaign = Campaign(checks, options)
    quiet = ["-o", "addopts=--import-mode=importlib", "--capture=sys", "-p", "no:terminal", "-p", "no:cacheprovider"]
    if status := pytest.main([*quiet, *TESTS], [campaign]):
        return f"the tests could not be run: {status!r}"
    missed = [check for check in checks if check.name not in campaign.caught]
    survivors = [check for check in missed if check.name not in EXCUSED]
    for name, line in survivors:
        print("ledger/" + name.replace(" ", f":{line} ", 1))
    counts = len(checks), len(campaign.caught), len(missed) - len(survivors), len(survivors)
    print("{:,} checks: {:,} caught, {:,} excused, {:,} survived".format(*counts))
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
