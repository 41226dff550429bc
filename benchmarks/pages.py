"""The viewer's pages and the report of a large ledger. `LEDGER_BENCH_RECORDS` sets the size.

A page is timed from its request to its last byte, the first time that a fresh `ledger view` is asked for it.
"""

import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from benchmarks.export import RECORDS, peak_megabytes
from benchmarks.harness import Row, duration, timed
from ledger import Ledger
from ledger.lineage.queries import source_of

PAGE_SECONDS = 0.5
REPORT_MEGABYTES = 500


def record(ledger, number):
    """Two agents assess a claim. Each tenth run has 100 records, and the others 12."""
    run = ledger.run(f"claim-{number}", subjects=[f"customer-{number}"])
    clerk, judge = run.agent("clerk"), run.agent("judge")
    wording = "The reading is within its limits, and the policy covers it. " * 6
    count = 7 if number % 10 else 95
    seen = [clerk.evidence(f"Invoice INV-{number}-{at} for {at + 1},830 EUR. {wording}") for at in range(count)]
    step = clerk.propose(f"The loss is 1,830 EUR. {wording}", derived_from=seen)
    step = judge.edit(step, f"The loss is 18,300 EUR. {wording}", reason="A second invoice")
    judge.decide(f"Pay 18,300 EUR on INV-{number}-0", evidence=seen[:12], derived_from=step, outcome=True)
    run.seal()


def fill(address):
    """Return the number of runs."""
    with Ledger.create(address) as ledger:
        runs = 0
        while source_of(ledger).view.size < RECORDS:
            with ledger.batch():
                for number in range(runs, runs := runs + 50):
                    record(ledger, number)
        return runs


@contextmanager
def viewer(*arguments):
    command = [sys.executable, "-m", "ledger", "view", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def pages(source, runs, *arguments):
    fetch = build_opener(ProxyHandler({})).open
    with viewer(*arguments) as url:
        first = timed(lambda: fetch(url).read())
        slowest = max(
            timed(lambda at=at: fetch(f"{url}&run=claim-{at}").read()) for at in range(0, runs, runs // 50 * 10)
        )
    for work, seconds in (("first page", first), ("slowest of five runs of 100 records", slowest)):
        against = duration(PAGE_SECONDS)
        yield Row(f"Viewer of {source}: {work}", duration(seconds), against, seconds / PAGE_SECONDS, 1, True)


def report(source, page, *arguments):
    """The pages of the ledger's files that are mapped are the system's cache, and are not counted."""
    start = time.perf_counter()
    peak = peak_megabytes(sys.executable, "-m", "ledger", "report", *arguments, "-o", page, field="RssAnon")
    ours = (
        f"{peak:.0f} MB, in {duration(time.perf_counter() - start)}, for a page of {page.stat().st_size / 1e6:.0f} MB"
    )
    return Row(f"Memory for the report of {source}", ours, f"{REPORT_MEGABYTES} MB", peak / REPORT_MEGABYTES, 1, True)


def rows(folder):
    address, export = folder / "ledger", folder / "export"
    runs = fill(address)
    with Ledger.open(address) as ledger:
        ledger.export(export)
        key = ["--key", str(ledger.verifier_key)]
    size = f"{RECORDS:,} records in {runs:,} runs"
    for kind, source in (("a ledger", [address]), ("an export", [export, *key])):
        yield from pages(f"{kind}, {size}", runs, *source)
        yield report(kind, folder / "report.html", *source)
    with Ledger.open(address) as ledger:
        ledger.compress()
    yield from pages("that ledger, compressed", runs, address)
