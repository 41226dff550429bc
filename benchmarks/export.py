"""Verifying an export against verifying its ledger.

LEDGER_BENCH_RECORDS sets the size of the log; the targets are stated for a million.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Row, duration, medians, rate, texts, timed
from ledger import Ledger

RECORDS = int(os.environ.get("LEDGER_BENCH_RECORDS", 1_000_000))
MEMORY_MB = 500

_COMMAND = str(Path(sys.executable).with_name("ledger"))


def fill(ledger, count):
    """Sealed runs of 100 records of 1 kB: evidence, a chain of steps that cite it, and a decision."""
    contents = texts(98)
    for first in range(0, count // 100, 50):
        with ledger.batch():
            for number in range(first, min(first + 50, count // 100)):
                run = ledger.run(f"run-{number}")
                agent = run.agent("analyst")
                evidence = [agent.evidence(text) for text in contents[:49]]
                steps = []
                for cited, text in zip(evidence, contents[49:], strict=True):
                    steps = [agent.propose(text, derived_from=[cited, *steps])]
                agent.decide("Decline", name="verdict", evidence=evidence[:5], derived_from=steps, outcome=True)
                run.seal()


def seconds(*command):
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def peaks_of(*command, fields):
    """Return, for each of these fields of Linux's /proc, the sum of its peaks in the process and its workers, in MB."""
    peaks = {field: {} for field in fields}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                for pid in (process.pid, *workers):
                    status = Path(f"/proc/{pid}/status").read_text()
                    for field, seen in peaks.items():
                        seen[pid] = max(int(status.split(f"{field}:")[1].split()[0]), seen.get(pid, 0))
            except (OSError, IndexError):  # it has just ended
                pass
            time.sleep(0.02)
    if process.returncode or not all(peaks.values()):
        raise RuntimeError(f"could not measure the memory of {command}")
    return [sum(seen.values()) * 1024 / 1e6 for seen in peaks.values()]


def peak_megabytes(*command, field="VmHWM"):
    return peaks_of(*command, fields=[field])[0]


def rows(folder):
    address, out = folder / "ledger", folder / "export"
    with Ledger.create(address) as ledger:
        fill(ledger, RECORDS)
        key, size = ledger.verifier_key, ledger.size
        writing = timed(lambda: ledger.export(out))
        updating = timed(lambda: ledger.export(out))

    def verify(path):
        return _COMMAND, "verify", str(path), "--key", key

    ours, theirs = medians(lambda: seconds(*verify(out)), lambda: seconds(*verify(address)), rounds=3)
    yield Row(
        f"Verify an export of {size:,} records", duration(ours), f"its ledger, {duration(theirs)}", theirs / ours, 1
    )
    if sys.platform == "linux":
        peak = peak_megabytes(*verify(out))
        yield Row("Its memory, all processes", f"{peak:.0f} MB", f"{MEMORY_MB} MB", peak / MEMORY_MB, 1, at_most=True)
    yield Row("Write that export", rate(size, writing), f"verifying it, {rate(size, ours)}", ours / writing)
    yield Row(
        "Check it and find it up to date", duration(updating), f"writing, {duration(writing)}", writing / updating
    )
