"""Recording 1 KB records through the Python API, all durable."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Row, medians, rate, texts, timed
from benchmarks.peers import ReceiptChain, SignedTree
from ledger import Ledger

BATCH = 1_000
CALLERS = 16
_numbers = itertools.count()


def fresh(folder):
    return folder / f"store-{next(_numbers)}"


def batches(items, size=BATCH):
    return [items[at : at + size] for at in range(0, len(items), size)]


def record_batches(run, items, linked=False):
    agent = run.agent("analyst")
    last = agent.evidence("start")
    for batch in batches(items):
        with run.batch():
            for text in batch:
                last = agent.propose(text, derived_from=[last]) if linked else agent.evidence(text)


def record_decisions(run, items):
    """Every fourth record is a decision on the three before it."""
    agent = run.agent("analyst")
    for batch in batches(items):
        with run.batch():
            for *seen, decided in batches(batch, 4):
                agent.decide(decided, evidence=[agent.evidence(text) for text in seen])


def record_singly(run, items):
    agent = run.agent("analyst")
    for text in items:
        agent.evidence(text)


def ours(folder, record):
    def measure():
        with Ledger.create(fresh(folder)) as ledger:
            return timed(lambda: record(ledger))

    return measure


def theirs(folder, peer, method, items):
    def measure():
        call = getattr(peer(fresh(folder)), method)
        return timed(lambda: [call(item) for item in items])

    return measure


def in_threads(ledger, items, runs):
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda n: record_singly(ledger.run(f"run-{n % runs}"), items[n::CALLERS]), range(CALLERS)))


def in_tasks(ledger, items, runs):
    async def task(number):
        agent = ledger.aio.run(f"run-{number % runs}").agent("analyst")
        for text in items[number::CALLERS]:
            await agent.evidence(text)

    async def main():
        await asyncio.gather(*map(task, range(CALLERS)))

    asyncio.run(main())


def busy_row(folder):
    """Each call that gives up the GIL must then wait for a thread that computes."""
    items, done = texts(100), threading.Event()

    def compute():
        while not done.is_set():
            sum(range(100))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(compute)
        try:
            own = ours(folder, lambda ledger: record_singly(ledger.run("run"), items))
            single, peer = medians(own, theirs(folder, SignedTree, "append", items), rounds=3)
        finally:
            done.set()
    against = f"pymerkle + Ed25519: {rate(len(items), peer)}"
    return Row("one durable call each, beside a CPU-bound thread", rate(len(items), single), against, peer / single, 1)


def rows(folder):
    many = texts(50_000)
    plain, linked, decided, peer = medians(
        ours(folder, lambda ledger: record_batches(ledger.run("run"), many)),
        ours(folder, lambda ledger: record_batches(ledger.run("run"), many, linked=True)),
        ours(folder, lambda ledger: record_decisions(ledger.run("run"), many)),
        theirs(folder, SignedTree, "append_batch", batches(many)),
    )
    against = f"pymerkle + Ed25519: {rate(len(many), peer)}"
    yield Row("batches of 1,000", rate(len(many), plain), against, peer / plain, 2.5)
    yield Row("batches of 1,000, one link each", rate(len(many), linked), against, peer / linked, 4)
    yield Row("batches of 1,000, every fourth a decision", rate(len(many), decided), against, peer / decided, 2.5)

    few = texts(3_200)
    single, peer, chain, *shared = medians(
        ours(folder, lambda ledger: record_singly(ledger.run("run"), few)),
        theirs(folder, SignedTree, "append", few),
        theirs(folder, ReceiptChain, "append", few),
        *(
            ours(folder, lambda ledger, spread=spread, runs=runs: spread(ledger, few, runs))
            for spread in (in_threads, in_tasks)
            for runs in (1, CALLERS)
        ),
    )
    own = rate(len(few), single)
    yield Row("one durable call each", own, f"pymerkle + Ed25519: {rate(len(few), peer)}", peer / single, 2)
    yield Row("one durable call each", own, f"obsigna: {rate(len(few), chain)}", chain / single, 3)
    cases = itertools.product(("threads", "tasks"), (("in one run", 4), ("in a run each", 3)))
    for (callers, (where, target)), seconds in zip(cases, shared, strict=True):
        work = f"{CALLERS} {callers} {where}, one durable call each"
        yield Row(work, rate(len(few), seconds), f"our single caller: {own}", single / seconds, target)
    yield busy_row(folder)
