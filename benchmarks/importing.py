"""Importing events with the command, traces and sessions in this process, and spans as they end."""

import gzip
import json
import statistics
import subprocess
import sys
import time

from benchmarks import sessions
from benchmarks.adapters import CONTEXT, growing, sliding
from benchmarks.harness import Row, duration, medians, rate, shared_data, texts, timed
from benchmarks.peers import SignedTree
from benchmarks.recording import batches, fresh, theirs
from ledger import Ledger
from ledger.importers import import_events, import_file, import_otlp
from ledger.recording.batch import sink_of

EVENTS, PEER = 200_000, 30_000
CALLS = 12  # of a model in a usual session


def events_row(folder):
    path = folder / "events.jsonl"
    with path.open("w") as file:
        for number, text in enumerate(texts(EVENTS)):
            event = {"kind": "evidence", "run": "run", "name": f"e{number}", "agent": "analyst", "content": text}
            print(json.dumps(event), file=file)

    def command():
        Ledger.create(store := fresh(folder)).close()
        line = [sys.executable, "-m", "ledger", "import", store, path]
        return timed(lambda: subprocess.run(line, check=True, capture_output=True))

    ours, peer = medians(command, theirs(folder, SignedTree, "append_batch", batches(texts(PEER))), rounds=3)
    against, ratio = f"pymerkle + Ed25519: {rate(PEER, peer)}", (EVENTS / ours) / (PEER / peer)
    return Row("`ledger import` of 1 KB events, start-up included", rate(EVENTS, ours), against, ratio, 2)


def parse(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    lines = data.splitlines() if ".jsonl" in path.suffixes else [data]
    return lambda: timed(lambda: [json.loads(line) for line in lines])


def trace_row(folder, path, work=None, load=import_file, rounds=15, target=8):
    def in_used_ledger(action):
        def measure():
            with Ledger.create(fresh(folder)) as ledger:
                agent = ledger.run("earlier").agent("analyst")
                agent.evidence("A signer's first commit also registers its key.")
                import_events(
                    ledger, [{"kind": "evidence", "run": "earlier", "name": "e", "agent": "a", "content": ""}]
                )
                return timed(lambda: action(ledger, agent))

        return measure

    ours, commits, parsing = medians(
        in_used_ledger(lambda ledger, _: load(ledger, path)),
        in_used_ledger(lambda _, agent: (agent.evidence("one"), agent.evidence("two"))),
        parse(path),
        rounds=rounds,
    )
    against = f"json: {duration(parsing)}; two commits: {duration(commits)}"
    work = f"import {work or path.name}, less two commits"
    return Row(work, duration(ours), against, (ours - commits) / parsing, target, True)


def send(ledger, path):
    for line in path.read_bytes().splitlines():
        import_otlp(ledger, json.loads(line))


def session_rows(folder):
    for calls, rounds in ((CALLS, 15), (10 * CALLS, 3)):
        for name, saved in sessions.LAYOUTS.items():
            text = saved(calls)
            (path := folder / ("session.jsonl" if text.endswith("\n") else "session.json")).write_text(text)
            work = f"{name}, {calls} calls, {len(text) // 1000:,} KB"
            yield trace_row(folder, path, work, rounds=rounds)
            if saved is sessions.gen_ai:  # each request is a commit, so the target for files does not apply
                yield trace_row(folder, path, f"{work}, a span a request", send, rounds, None)


def processor_rows(folder):
    """The time from a span's start until it is durable. The SDK's own part is in it."""
    from opentelemetry.sdk.trace import TracerProvider

    from ledger.integrations.otel import LedgerSpanProcessor

    most = 0
    for shape, calls in (("growing", growing), ("sliding", sliding)):
        with Ledger.create(fresh(folder)) as ledger:
            provider, sink, commits = TracerProvider(shutdown_on_exit=False), sink_of(ledger), []
            provider.add_span_processor(processor := LedgerSpanProcessor(ledger, "chat"))
            tracer, bare, ours, theirs = provider.get_tracer("agent"), ledger.run().agent("agent"), [], []
            sink.commit = lambda handles, commit=sink.commit, made=commits: made.append(None) or commit(handles)
            for context, answer in calls():
                said = [{"role": "user", "content": text} for text in context]
                attributes = sessions.gen_ai_call([*said, {"role": "assistant", "content": answer}])
                commits.clear()
                start = time.perf_counter()
                tracer.start_span("chat", attributes=attributes).end()
                processor.flush()
                ours.append((durable := time.perf_counter()) - start)
                most = max(most, len(commits))
                bare.evidence(answer)
                theirs.append(time.perf_counter() - durable)
        call, commit = statistics.median(ours), statistics.median(theirs)
        work = f"The span processor: a model call, {shape} context of {CONTEXT} messages, 2 new"
        yield Row(work, duration(call), f"a bare commit, {duration(commit)}", call / commit, 5, at_most=True)
    yield Row("The span processor: commits for a model call", str(most), "1", most, 2, at_most=True)


def rows(folder):
    yield events_row(folder)
    if data := shared_data():
        for pattern in ("traces/*.json*", "exports/langfuse*", "tool-calls/*.json"):
            for path in sorted(data.glob(pattern)):
                if not path.name.startswith("other-"):
                    yield trace_row(folder, path)
    yield from session_rows(folder)
    yield from processor_rows(folder)
