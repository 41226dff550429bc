"""The memory of `ledger impact --agent`, for an agent on whose work a whole ledger of 500,000 records rests."""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.export import peaks_of
from benchmarks.harness import Row
from benchmarks.scale import record_run
from ledger import Ledger

RUNS, RUN_SIZE = 20_000, 25
MEMORY_MB = 200
FORMS = [], ["--json"]
COUNTED = {"RssAnon": "its own memory", "VmHWM": "with the mapped pages of the ledger's files"}


def fill(ledger, runs):
    for first in range(0, runs, 100):
        with ledger.batch():
            for number in range(first, first + 100):
                record_run(ledger, f"run-{number}", RUN_SIZE).seal()


def rows(folder):
    if sys.platform != "linux":
        return
    with Ledger.create(folder / "ledger") as ledger:
        fill(ledger, RUNS)
    command = (sys.executable, "-m", "ledger", "impact", folder / "ledger", "--agent=analyst")
    with ThreadPoolExecutor() as pool:  # side by side, since only memory is measured
        measured = list(pool.map(lambda options: peaks_of(*command, *options, fields=COUNTED), FORMS))
    for options, peaks in zip(FORMS, measured, strict=True):
        work = f"`{' '.join(['ledger impact --agent', *options])}` on {RUNS * RUN_SIZE:,} records"
        for which, peak in zip(COUNTED.values(), peaks, strict=True):
            yield Row(f"{work}: {which}", f"{peak:.0f} MB", f"{MEMORY_MB} MB", peak / MEMORY_MB, 1, at_most=True)
