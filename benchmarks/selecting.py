"""Finding things in a large ledger: by subject, text, date and state, and the first page of runs.

`RUNS` sets the size; each run has 25 leaves. The commands are timed whole, with their start.
"""

import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice

from benchmarks.harness import Row, duration, medians, texts, timed
from ledger import Ledger
from ledger.lineage.queries import source_of
from ledger.lineage.selection import Selection
from tests.postgres import Server, programs

RUNS = int(os.environ.get("RUNS", 20_000))
TEXTS = texts(997, 400)


def fill(address):
    """Return the time from which the last ten runs were recorded."""
    with Ledger.create(address) as ledger:
        for first in range(0, RUNS, 10):
            lately = datetime.now(UTC)
            with ledger.batch():
                for number in range(first, first + 10):
                    run = ledger.run(f"run-{number}", subjects=[f"customer-{number}"])
                    agent = run.agent("analyst")
                    seen = [agent.evidence(f"{TEXTS[(number + at) % 997]} file {number}/{at}.") for at in range(21)]
                    agent.decide("Approve", evidence=seen[:3], outcome=True, metadata={"case": number})
                    run.seal()
        ledger.erase(run="run-3", reason="asked")
    return lately


def command(*arguments):
    line = [sys.executable, "-m", "ledger", *map(str, arguments)]
    return lambda: timed(lambda: subprocess.run(line, check=True, capture_output=True))


def by_subject(store, address):
    number, dry = RUNS // 2, ("--reason", "asked", "--dry-run")
    for name, *by_run in (("log", "--run"), ("erase", *dry, "--run"), ("runs", "--name")):
        ours = command(name, address, *by_run[:-1], "--subject", f"customer-{number}")
        subject, run = medians(ours, command(name, address, *by_run, f"run-{number}"), rounds=3)
        yield Row(f"`{name} --subject`, {store}", duration(subject), f"by run {duration(run)}", subject / run, 3, True)


def on_cpu(address, question):
    def measure():
        with Ledger.open(address, readonly=True) as ledger:
            start = time.process_time()
            assert list(question(ledger))
            return time.process_time() - start

    return measure


def every_record(share, **criteria):
    """Judge the first `share` of the records one by one, as a search without any index must."""

    def question(ledger):
        view, selection = source_of(ledger).view, Selection(**criteria)
        return [selection.matches(view, entry) for entry in view.entries(0, int(share * view.size))]

    return question


def searches(address, lately):
    for name, criteria, target in (
        ("--grep", {"grep": "FILE 77/7."}, 3),
        ("--body erased", {"body": "erased"}, 30),
        ("--after", {"after": lately}, 30),
    ):
        ours = on_cpu(address, lambda ledger, criteria=criteria: ledger.records(**criteria))
        [found], read = medians(ours, rounds=3), 10 * on_cpu(address, every_record(0.1, **criteria))()
        against = f"judging every record, ten times a tenth: {duration(read)}"
        yield Row(f"`log {name}`, CPU", duration(found), against, read / found, target)
    for name, question in (
        ("The first 50 runs", lambda ledger: islice(ledger.find_runs(newest_first=True), 50)),
        ("`status`", lambda ledger: [ledger.status()]),
    ):
        [seconds] = medians(on_cpu(address, question), rounds=3)
        yield Row(f"{name}, CPU", duration(seconds), "half a second", seconds / 0.5, 1, True)


def rows(folder):
    lately = fill(address := folder / "audit")
    yield from by_subject("folder", address)
    yield from searches(address, lately)
    if programs():
        with closing(Server()) as server:
            database = server.new_address()
            with Ledger.open(address) as ledger:
                ledger.backup(database)
            yield from by_subject("PostgreSQL", database)
