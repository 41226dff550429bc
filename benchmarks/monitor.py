"""The audit that resumes, the monitor and complete proofs, on a log of sealed runs of 25 records.

LEDGER_BENCH_RECORDS sets its size; the targets are stated for a million. With LEDGER_BENCH_CPU set, times are the CPU
time of all processes, which a busy machine disturbs less. The monitor's is always CPU time, from Linux's /proc.
"""

import gc
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Row, duration, medians, rate, texts, timed
from benchmarks.recording import record_batches
from benchmarks.startup import COMMAND
from ledger import Ledger, verify_path, verify_proof

RECORDS = int(os.environ.get("LEDGER_BENCH_RECORDS", 1_000_000))
RUN = 25  # 22 contributions, two signatures and a seal
BULK = 50_000
MEMORY_MB = 500
PROOF_BYTES = 8_000
TEXTS = texts(11, 256)


def cpu_time(action):
    def spent():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    gc.collect()
    start = spent()
    action()
    return spent() - start


seconds = cpu_time if os.environ.get("LEDGER_BENCH_CPU") else timed


def record_runs(ledger, numbers):
    for first in numbers[::40]:
        with ledger.batch():
            for number in range(first, min(first + 40, numbers.stop)):
                run = ledger.run(f"run-{number}")
                analyst, steps = run.agent("analyst"), []
                evidence = [analyst.evidence(text) for text in TEXTS]
                for cited, text in zip(evidence[1:], TEXTS, strict=False):
                    steps = [analyst.propose(text, derived_from=[cited, *steps])]
                run.agent("reviewer").decide("Decline", evidence=evidence[:3], derived_from=steps, outcome=True)
                run.seal()


def command(*arguments):
    line = [sys.executable, "-c", COMMAND, *arguments]
    return lambda: seconds(lambda: subprocess.run(line, check=True, capture_output=True))


class MonitorProcess:
    def __init__(self, process):
        started = json.loads(process.stdout.readline())
        self.url, self.key, self._proc = started["url"], started["key"], Path(f"/proc/{process.pid}")

    def read(self, ledger):
        """Return the CPU time that it takes over the ledger's new leaves."""
        before = self._spent()
        assert ledger.anchor(monitor=self.url, timeout="1min").complete
        return self._spent() - before

    def _spent(self):
        return sum(map(int, (self._proc / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_megabytes(self):
        return int((self._proc / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def monitoring(folder, *keys):
    line = [
        sys.executable,
        "-c",
        COMMAND,
        "monitor",
        folder,
        "--port",
        "0",
        "--json",
        *(f"--key={key}" for key in keys),
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        try:
            yield MonitorProcess(process)
        finally:
            process.terminate()


def audit_rows(folder, ledger, address):
    key, runs, cache = ledger.verifier_key, RECORDS // RUN, folder / "cache"
    verify_path(address, key, cache=folder / "earlier")
    record_runs(ledger, range(runs, runs + runs // 100))

    def resumed():
        shutil.copytree(folder / "earlier", cache, dirs_exist_ok=True)
        return seconds(lambda: verify_path(address, key, cache=cache))

    (part,), whole = medians(resumed), seconds(lambda: verify_path(address, key))
    against = f"a full audit of {ledger.size:,}: {duration(whole)}"
    yield Row("Audit after 1% new records", duration(part), against, part / whole, 0.05, at_most=True)
    for name in ("attribution", "argument"):
        question = name, address, "--run", f"run-{runs // 2}"
        ours, bare = medians(command(*question, "--key", key, "--cache", cache), command(*question))
        work = f"`ledger {name} --key --cache`"
        yield Row(work, duration(ours), f"with no key: {duration(bare)}", ours / bare, 3, at_most=True)


def proof_costs(address, key, **trust):
    """Return a run's proof, and the times to make it in a ledger that was just opened, and to verify it."""

    def make():
        with Ledger.open(address, readonly=True) as ledger:
            return seconds(lambda: made.append(bytes(ledger.prove(run=f"run-{RECORDS // RUN // 2}"))))

    made = []
    times = medians(make, lambda: seconds(lambda: verify_proof(made[-1], key, **trust)), rounds=31)
    return made[-1], *times


def rows(folder):
    address, items = folder / "ledger", texts(BULK)
    with Ledger.create(address) as ledger, Ledger.create(folder / "bulk") as bulk:
        key = ledger.verifier_key
        writing = seconds(lambda: record_runs(ledger, range(RECORDS // RUN)))
        yield from audit_rows(folder, ledger, address)
        plain, *before = proof_costs(address, key)

        def write(name):
            return seconds(lambda: record_batches(bulk.run(f"{name}-{bulk.size}"), items))

        with monitoring(folder / "monitor", key, bulk.verifier_key) as monitor:
            reading, peak = monitor.read(ledger), monitor.peak_megabytes
            alone, watched, own = medians(lambda: write("a"), lambda: write("b"), lambda: monitor.read(bulk), rounds=3)
        # In each round but the first, "a" is written just after a statement was stored, and "b" is not.
        writer = f"batches of 1,000: {rate(BULK, watched)}"
        yield Row("The monitor on the fastest writer's log", rate(2 * BULK, own), writer, 2 * watched / own, 1)
        ours = ledger.size / reading
        for against, speed in ((f"writing it: {rate(RECORDS, writing)}", RECORDS / writing), (writer, BULK / watched)):
            yield Row("The monitor on this log", rate(ledger.size, reading), against, ours / speed, 1)
        yield Row("Its memory", f"{peak:.0f} MB", f"{MEMORY_MB} MB", peak / MEMORY_MB, 1, at_most=True)
        yield Row("Recording after a statement", rate(BULK, alone), writer, watched / alone)

        whole, *after = proof_costs(address, key, monitor=monitor.key)
        added = len(whole) - len(plain)
        yield Row("Completeness adds to a proof", f"{added:,} bytes", "8 KB", added / PROOF_BYTES, 1, at_most=True)
        for work, ours, bare in zip(("Make", "Verify"), after, before, strict=True):
            against = f"an ordinary one: {duration(bare)}"
            yield Row(f"{work} a complete proof", duration(ours), against, ours / bare, 2, at_most=True)
