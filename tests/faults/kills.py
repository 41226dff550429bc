"""`python -m tests.faults.kills ADDRESS KILLS`: prints what four writers acknowledged while they were being killed.

A fifth process compresses and erases, and is killed too.

It has a process of its own so that it can fork, which starts a writer in a millisecond.
"""

import itertools
import json
import mmap
import os
import random
import signal
import sys
import time
import traceback

from ledger import Ledger

WRITERS = 4
WROTE, COMPRESSED = range(2)

progress = mmap.mmap(-1, 2)  # shared with the children


def text_of(name):
    return f"text of {name} " * (30_000 if name.endswith("-9") else 3)  # some are too large for the journal


def write(address, life):
    ledger = Ledger.open(address)
    run = ledger.run(f"run-{life % 7}")
    agent = run.agent(f"agent-{life % 5}")
    for number in itertools.count(life % 13):
        name = f"{life}-{number}"
        with run.batch():
            evidence = agent.evidence(text_of(name), name=name)
            agent.decide("Agreed", name=f"on {name}", evidence=[evidence])
        line = json.dumps([run.name, name, evidence.id, evidence.receipt.checkpoint.decode()])
        os.write(1, line.encode() + b"\n")
        progress[WROTE] = 1


def compress(address, life):
    """Compress what the writers add, and erase a text of its own each time."""
    ledger = Ledger.open(address)
    for number in itertools.count():
        ledger.compress(level=1)
        doomed = ledger.run("doomed").agent("a").propose(f"doomed text {life}-{number}.", name=f"{life}-{number}")
        ledger.erase(doomed, reason="Request")
        progress[COMPRESSED] = 1


def start(job, *arguments):
    if pid := os.fork():
        return pid
    try:
        job(*arguments)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL:
        print("a process ended by itself", file=sys.stderr)


def await_progress(kind):
    """On a slow machine, every process might otherwise be killed before it has done anything."""
    progress[kind], deadline = 0, time.monotonic() + 120
    while not progress[kind]:
        if time.monotonic() > deadline:
            print("the processes are stuck", file=sys.stderr)
            return
        time.sleep(0.001)


def main(address, kills):
    Ledger.open(address).close()  # loads the store's modules for all children
    chance = random.Random(kills)
    jobs = [write] * WRITERS + [compress]
    running = [start(job, address, life) for life, job in enumerate(jobs)]
    for life in range(len(jobs), len(jobs) + kills):
        if life % 25 == 0:
            await_progress(WROTE if life % min(kills // 2, 500) else COMPRESSED)
        time.sleep(chance.uniform(0, 0.02))
        (victim,) = chance.choices(range(len(jobs)), [10] * WRITERS + [1])  # compressing needs time to get anywhere
        kill(running[victim])
        running[victim] = start(jobs[victim], address, life)
    for pid in running:
        kill(pid)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
