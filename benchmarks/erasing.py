"""Erasing all of a large ledger: the longest wait of a writer beside it, and the memory that it takes."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from benchmarks.export import peak_megabytes
from benchmarks.harness import Row, duration
from benchmarks.impact import RUN_SIZE, fill
from benchmarks.retention import copy_of
from ledger import Ledger

RECORDS = 300_000
LONGEST_WAIT = 0.2


def filled(address, records):
    with Ledger.create(address) as ledger:
        fill(ledger, records // RUN_SIZE)
    return address


def beside_a_writer(ledger, erase):
    """Return what `erase` returns, and the longest time that one of a writer's calls took meanwhile."""
    agent, longest = ledger.run("beside").agent("writer"), 0.0
    os.sync()  # or a writer's sync would wait for the making of the ledger
    with ThreadPoolExecutor(1) as pool:
        erasing = pool.submit(erase)
        while not erasing.done():
            start = time.perf_counter()
            agent.evidence("Recorded during the erasure")
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.02)
        return erasing.result(), longest


def by_command(address, before):
    command = sys.executable, "-m", "ledger", "erase", address, f"--before={before}", "--reason=expired", "--yes"
    with Ledger.open(address) as ledger:
        return beside_a_writer(ledger, lambda: peak_megabytes(*command, field="RssAnon"))


def wait_row(writer, seconds):
    work = f"Longest wait of {writer}, while all of {RECORDS:,} records are erased"
    return Row(work, duration(seconds), duration(LONGEST_WAIT), seconds / LONGEST_WAIT, 1, at_most=True)


def rows(folder):
    if sys.platform != "linux":
        return
    large, small = filled(folder / "large", RECORDS), filled(folder / "small", RECORDS // 10)
    before = datetime.now(UTC).isoformat()
    with Ledger.open(copy_of(large)) as ledger:
        erased, wait = beside_a_writer(ledger, lambda: len(ledger.erase(before=before, reason="expired").erased))
    assert erased >= RECORDS
    yield wait_row("a thread of the same process", wait)
    (many, wait), (few, _) = by_command(large, before), by_command(small, before)
    yield wait_row("another process", wait)
    yield Row("Memory of that `ledger erase`", f"{many:.0f} MB", f"a tenth as many, {few:.0f} MB", many / few, 2, True)
