"""Following the text: how fast `trace` reads, how it grows with a run, and a diff of two long texts, in CPU time."""

import gc
import random
import time

from benchmarks.harness import Row, duration, medians, shared_data
from ledger import Ledger
from ledger.importers import import_file
from ledger.lineage.text.alignment import Comparison

MB = 1_000_000


def cpu(action):
    gc.collect()
    start = time.process_time()
    action()
    return time.process_time() - start


class Writer:
    """Sentences of 15 words from a vocabulary of 5,000, of which every fifth has a figure or an identifier."""

    def __init__(self, chinese=False):
        self.random = random.Random(1)
        letters = [chr(0x4E00 + n) for n in range(3_000)] if chinese else "abcdefghijklmnopqrstuvwxyz"
        sizes = (1, 2, 2) if chinese else range(2, 9)
        self.words = ["".join(self.random.choices(letters, k=self.random.choice(sizes))) for _ in range(5_000)]
        self.space, self.stop = ("", "\u3002") if chinese else (" ", ". ")

    def sentences(self, count):
        for _ in range(count):
            words, number = self.random.choices(self.words, k=15), self.random.randrange(10**6)
            if number % 5 == 0:
                words[7] = f"{number:,}" if number % 2 else f"DOC-{number}"
            yield self.space.join(words) + self.stop


def record_calls(ledger, run, calls, sentences, writer):
    """Each call is shown all before it and a new document, repeats a sentence of that, and adds a tenth as much."""
    agents, context, size = [ledger.run(run).agent(name) for name in ("reader", "writer")], [], 0
    for start in range(0, calls, 100):
        with ledger.run(run).batch():
            for call in range(start, min(calls, start + 100)):
                agent, document = agents[call % 2], list(writer.sentences(sentences))
                answer = "".join([document[0], *writer.sentences(sentences // 10)])
                size += len(("".join(document) + answer).encode())
                agent.evidence("".join(document), name=f"e{call}")
                agent.group([*context, f"e{call}"], name=f"s{call}")
                agent.decide(answer, name=f"d{call}", evidence=[f"s{call}"], shown=True)
                context = [f"s{call}", f"d{call}"]
    return size


def _reading(work, size, action):
    (seconds,) = medians(lambda: cpu(action), rounds=3)
    return Row(work, f"{size / MB / seconds:.1f} MB/s", "10 MB/s", size / MB / seconds / 10, 1)


def _diffs():
    writer = Writer()
    lines = list(writer.sentences(MB // 90))
    changed = [f"{line} also" if number % 10 == 0 else line for number, line in enumerate(lines)]
    bits = writer.random.choices("01", k=MB // 2)
    yield "every tenth line changed", lines, changed
    yield "each on one line", ["".join(lines)], ["".join(changed)]
    yield "no line in common", lines, list(writer.sentences(len(lines)))
    yield "500,000 lines of two sorts", bits, [bit if number % 100 else "0" for number, bit in enumerate(bits)]


def rows(folder):
    with Ledger.create(folder / "ledger") as ledger:
        for name, writer in (("English", Writer()), ("Chinese", Writer(chinese=True))):
            size = record_calls(ledger, name, 500, 100, writer)
            yield _reading(f"`trace` of a run, 500 documents in {name}", size, lambda run=name: ledger.trace(run))
            yield _reading("The same, of one record", size, lambda run=name: ledger.trace(run, "d499"))
            yield _reading("The same, of one value", size, lambda run=name: ledger.trace(run, value="18,300"))
        if data := shared_data():
            runs = import_file(ledger, data / "tool-calls" / "airline.json").runs
            size = sum(len(str(each.content)) for run in runs for each in ledger.records(run=run) if each.agent)
            yield _reading("`trace` of 100 short runs of tool calls", size, lambda: list(map(ledger.trace, runs)))
        for calls in (1_000, 10_000):
            record_calls(ledger, str(calls), calls, 10, Writer())
        short, long = medians(*(lambda run=run: cpu(lambda: ledger.trace(run)) for run in ("1000", "10000")), rounds=3)
        work = "`trace` of 10,000 model calls with a growing context"
        yield Row(work, duration(long), f"1,000 calls: {duration(short)}", long / short, 12, at_most=True)
    for shape, old, new in _diffs():
        seconds = cpu(lambda old=old, new=new: ((diff := Comparison(old, new)).unified(), diff.changes()))
        yield Row(f"Diff of two 1 MB texts, {shape}", duration(seconds), "1 s", seconds, 1, at_most=True)
