"""Runs collected tests in forked processes, so that each trial costs no import and leaves nothing behind."""

import os
import pickle
import resource
import signal
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.mutation import switches

_PATIENCE = 300  # seconds for one test
_MEMORY = 4 << 30  # bytes; without its limits the verifier would read whatever a test hands it

items = {}  # by id; filled before the first fork


class Result(NamedTuple):
    outcomes: set  # of its set-up, call and tear-down
    seconds: float
    reached: set


class _Listener:
    def __init__(self):
        self.outcomes = set()

    def pytest_runtest_logreport(self, report):
        self.outcomes.add(report.outcome)


def run(tests, off=None):
    """Return each test's result with the check `off` disabled. One that hangs or kills its process has none."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("PYTEST_DEBUG_TEMPROOT"), ignore_cleanup_errors=True) as folder:
        answer = Path(folder, "results")
        if (child := os.fork()) == 0:
            try:
                os.environ["PYTEST_DEBUG_TEMPROOT"] = folder
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
                switches.turn_off(off)
                answer.write_bytes(pickle.dumps(dict(_run_here(tests))))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return pickle.loads(answer.read_bytes()) if answer.exists() else {}


def _run_here(tests):
    items[tests[0]].config.pluginmanager.register(listener := _Listener())
    for test, following in zip(tests, [*tests[1:], None], strict=True):
        signal.alarm(_PATIENCE)
        switches.reached.clear()
        listener.outcomes, start = set(), time.process_time()
        items[test].ihook.pytest_runtest_protocol(item=items[test], nextitem=items.get(following))
        yield test, Result(listener.outcomes, time.process_time() - start, set(switches.reached))


@cache
def _passes_alone(test):
    return any(result.outcomes == {"passed"} for result in run([test], off="").values())


def first_to_catch(check, tests):
    """Return the first test that fails without the check and passes with it, or None."""
    for test in tests:
        if any("failed" in result.outcomes for result in run([test], check).values()) and _passes_alone(test):
            return test
    return None
