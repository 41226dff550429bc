"""Events, transcripts, messages and traces."""

import gzip
import io
import json
from contextlib import suppress

from benchmarks import sessions
from fuzz.targets.support import ask_everything, dump, fresh_ledger, shared, target
from ledger import (
    InputError,
)
from ledger.api.ledger import engine_of
from ledger.importers import import_events, import_file, import_otlp
from ledger.importers.documents import read_values, spread
from ledger.importers.summary import ImportCounts
from ledger.importers.traces.conventions import read, read_log
from ledger.importers.traces.drafting import DraftedRuns, TraceDrafts
from ledger.importers.traces.importing import read_traces
from ledger.importers.traces.intake import intake_of
from ledger.importers.traces.layouts import is_trace, read_signals
from ledger.importers.traces.span import LogRecord
from ledger.importers.traces.tree import Tree
from ledger.importers.traces.waiting import Waiting
from ledger.importers.transcripts.drafting import Script
from ledger.importers.transcripts.importing import conversations_in, is_transcript
from ledger.mapping.json_text import decode_from, read_json
from ledger.mapping.layouts import read_messages
from ledger.mapping.messages import NOT_SENT, message_key
from ledger.mapping.redact import Cleaner
from ledger.mapping.repeats import Memo
from ledger.records.body import pack_body
from tests.importers import chats
from tests.importers.helpers import TRACE, chat, request, said, span
from tests.importers.test_conventions import BLIND, LOGS
from tests.server.helpers import event


def importer(folder):
    def check(data):
        (folder / "input").write_bytes(data)
        with fresh_ledger(folder) as ledger:
            try:
                import_file(ledger, folder / "input")
            except InputError:
                assert ledger.size == 0
                raise
            assert import_file(ledger, folder / "input").records == 0
            return ask_everything(ledger.verify(ledger.verifier_key, cores=1))

    return check


EVENTS = [
    {"kind": "subjects", "run": "run", "subjects": ["customer-88"]},
    event("e", source="bureau", metadata={"a": 1}, actor="human", identity="Ada"),
    event("s", kind="step", derived_from=["e"], confidence=0.5, rejected=["no"]),
    event("s2", kind="edit", of="s", action="correct", reason="wrong", inferred=True),
    event("g", kind="gap"),
    {"kind": "set", "run": "run", "name": "all", "agent": "analyst", "members": ["e", "g"]},
    event(
        "d",
        kind="decision",
        evidence=["all"],
        derived_from=[{"run": "run", "name": "s2"}],
        exemption="exploratory",
        shown=True,
    ),
    event("m", kind="message", act="assert", thesis="So"),
    event("m2", kind="message", trigger="m", responding_to=["m"], relationship="contradicts"),
    {"kind": "link", "run": "run", "name": "l", "agent": "a", "from": "m2", "to": "m", "relationship": "supports"},
    {"kind": "outcome", "run": "run", "name": "o", "decision": "d"},
    {"kind": "seal", "run": "run", "note": "done"},
    {"kind": "continuation", "run": "next", "continues": "run"},
]


@target(InputError)
def events(folder):
    lines = b"\n".join(map(dump, EVENTS[:3]))
    return [dump(EVENTS), lines, gzip.compress(lines), lines.decode().encode("utf-16")], importer(folder)


def saved_chats():
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"q": 1}'}}
    plain = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "name": "Ada", "content": [{"type": "text", "text": "Hello"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Found"},
        {"role": "Orchestrator (-> WebSurfer)", "content": "Go on"},
    ]
    blocks = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "search", "input": {"q": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "Found"}]},
    ]
    answer = {"choices": [{"message": plain[2]}, {"message": plain[0]}], "created": 1_700_000_000}
    logged = {"request": {"body": {"messages": plain, "tools": [call]}}, "response": answer, "timestamp": "2026-05-01"}
    mixed = [{**each, "session_id": number % 2} for number, each in enumerate(plain)]
    return [plain, {"id": "x", "messages": blocks}, [{"history": plain}] * 2, logged, mixed, *chats.LAYOUTS.values()]


@target(InputError)
def transcripts(folder):
    return list(map(dump, saved_chats())), importer(folder)


def as_array(text):
    """The mutator changes one JSON document as data."""
    return [json.loads(line) for line in text.splitlines()]


def saved_logs():
    real = [as_array(path.read_text()) for path in shared("exports/*.jsonl")]
    made = [as_array(layout(2)) for layout in (sessions.claude_code, sessions.codex)]
    inner = [{**line, "isSidechain": True, "agentId": "a", "uuid": f"{line['uuid']}a"} for line in made[0]]
    items = [item for path in shared("exports/codex-items.json") for item in json.loads(path.read_text())["items"]]
    lines = [{"type": "response_item", "payload": item} for item in items]
    lines += [{"type": kind, "payload": {"message": "Done"}} for kind in ("event_msg", "compacted")]
    seeds = [*made, *real, [*made[0][:2], *inner, *made[0][2:]], made[1] + lines]
    return list(map(shortened, seeds))


@target(InputError)
def agent_logs(folder):
    return list(map(dump, saved_logs())), importer(folder)


@target()
def messages(_):
    """A reader of messages never raises, and what it returns can be recorded."""

    def check(data):
        text = data.decode(errors="replace")
        for role in ("user", "assistant"):
            for message in read_messages(text, role, Memo()):
                hash(message_key(message))
                if message.body is not NOT_SENT:
                    pack_body(Cleaner()([message.body, message.extras]))
        return True

    return [
        *map(dump, chats.LAYOUTS.values()),
        *(path.read_bytes() for path in shared("exports/codex-items.json")),
    ], check


@target()
def cut_json(_):
    """JSON text that a limit cut is never taken for whole."""

    def check(data):
        text = data.decode(errors="replace")
        whole = read_json(text)
        if whole.value is not text and not whole.missing and text.lstrip().startswith('{"'):
            assert read_json(cut := text.rstrip()[: max(len(text) // 2, text.index('"') + 1)]).missing, cut
        return True

    return [
        dump({"a": ["é\n", 1.5e300, {"b": None}], "c": "😀"}),
        b"{'a': (1, None)}",
        b'[{"a": 1.10000000000000009',
    ], check


def shortened(value):
    """Real traces are too long to mutate usefully."""
    if isinstance(value, dict):
        return {key: shortened(item[:4] if key == "spans" else item) for key, item in value.items()}
    if isinstance(value, list):
        return [shortened(item) for item in (value if len(dump(value)) < 30_000 else value[:3])]
    return value[:40] if isinstance(value, str) and len(value) > 600 else value


def spans():
    asked = {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "search", "arguments": {"q": 1}}]}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search", "gen_ai.tool.call.id": "1"}
    return request(
        span(2, 1, chat([said("user", "Hello")], asked)),
        span(3, 1, {**tool, "gen_ai.tool.call.result": "Found"}, status={"code": 2, "message": "slow"}),
        span(
            4, 1, {"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user", "output.value": "x"}
        ),
        span(
            5, 1, {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "x", "gen_ai.completion.0.content": "y"}
        ),
        span(1, None, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "analyst"}),
    )


def saved_traces():
    real = [path.read_text() for path in shared("traces/*.json") if not path.name.startswith("other")]
    return [spans(), *(shortened(json.JSONDecoder().raw_decode(text.lstrip())[0]) for text in real)]


def each_convention():
    layouts = (sessions.gen_ai, sessions.open_inference, sessions.log_records, sessions.vercel)
    return [shortened(as_array(layout(2))) for layout in layouts]


def downloads():
    real = [json.loads(path.read_text()) for path in shared("exports/langfuse-*.json")]
    return list(map(shortened, [*real, *(as_array(layout(2)) for layout in (sessions.langfuse, sessions.langsmith))]))


@target(InputError)
def traces(folder):
    return list(map(dump, saved_traces())), importer(folder)


@target(InputError)
def conventions(folder):
    return list(map(dump, each_convention())), importer(folder)


@target(InputError)
def raw_spans(_):
    """Reads spans of every layout with no ledger, which is much faster. Each must come back from its raw record."""

    def check(data):
        try:
            value = decode_from(data.decode(), 0)[0]
        except (ValueError, RecursionError):
            return None
        writer, reader = Waiting(), Waiting()
        for signal in filter(None, read_signals(value)):
            operation = (read_log if isinstance(signal, LogRecord) else read)(signal, Memo()).cleaned(Cleaner())
            reader.read(writer.add(operation, 1.0), "")
            assert reader.has(operation) and len(reader.operations) == len(writer.operations)
        return True

    files = [*saved_traces(), *each_convention(), *downloads()]
    return [dump(value) for file in files for value in (file if type(file) is list else [file])], check


@target(InputError)
def drafts(_):
    """Drafts a file of any layout with no ledger, which is much faster."""

    def check(data):
        values = list(read_values(io.BytesIO(data), lenient=True))
        first = next((value for _, value in spread(values)), None)
        if is_trace(first):
            for trace, operations in read_traces(spread(values))[0].items():
                TraceDrafts(DraftedRuns(None, None), Tree(trace, "run"), operations, is_file=True).count(ImportCounts())
            return True
        found = conversations_in(first, iter(values)) if is_transcript(first) else ()
        return [Script(each).drafts("run", Cleaner()) for _, conversations, _ in found for each in conversations]

    files = [*saved_chats(), *saved_logs(), *saved_traces(), *each_convention(), *downloads()]
    return list(map(dump, files)), check


@target(InputError)
def stored_spans(folder):
    """An input is the events of a run that others wrote to. A trace that then comes for it reads them back."""

    def check(data):
        with fresh_ledger(folder) as ledger:
            import_events(ledger, data)
            import_otlp(ledger, request(*parts[2:]))
            return ledger.seal(idle="0s")

    parts = spans()["resourceSpans"][0]["scopeSpans"][0]["spans"]
    seeds = []
    for sent in (parts[:2], [*parts[:2], span(8, None, {"gen_ai.operation.name": "invoke_agent"})]):
        with fresh_ledger(folder) as ledger:
            import_otlp(ledger, request(*sent))
            if len(sent) > 2:
                intake_of(engine_of(ledger)).before_seal(TRACE)
            kept = [each for each in ledger.records(run=TRACE) if each.kind in ("evidence", "decision")]
            seeds.append(
                [
                    event(each.name, run=TRACE, kind=each.kind, content=each.content, metadata=each.details["metadata"])
                    for each in kept
                ]
            )
    return list(map(dump, seeds)), check


@target(InputError)
def vendors(folder):
    times = {"start_time": "2026-05-01T08:00:00", "trace_id": "r", "name": "n"}
    call = {"run_type": "llm", "inputs": {"messages": [[said("user", "Hello")]]}, "outputs": {"output": "Hi"}}
    found = {"run_type": "retriever", "outputs": {"documents": [{"page_content": "x", "metadata": {"source": "s"}}]}}
    children = [{"id": "a", **times, **found}, {"id": "b", **times, **call}]
    run = {"id": "r", **times, "run_type": "chain", "extra": {"metadata": {"ledger_run": "x"}}, "child_runs": children}
    return list(map(dump, [run, *downloads()])), importer(folder)


@target(InputError)
def otlp_requests(folder):
    """An input is a list of requests. Whatever one leaves waiting must be mapped in the end."""

    def check(data):
        try:
            sent = list(json.loads(data))
        except (ValueError, TypeError, RecursionError):
            return None
        with fresh_ledger(folder) as ledger:
            for each in sent:
                with suppress(InputError):
                    import_otlp(ledger, each)
            for run in ledger.runs():
                try:
                    intake_of(engine_of(ledger)).before_seal(run)
                except InputError as error:
                    raise AssertionError("spans were acknowledged and cannot be mapped") from error
            return ledger.size and ask_everything(ledger.verify(ledger.verifier_key, cores=1))

    parts = [request(each) for each in spans()["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    node = {"openinference.span.kind": "CHAIN", "metadata": {"langgraph_node": "span", "langgraph_step": 1}}
    state = {"input.value": {"messages": [said("user", "Hello")]}, "output.value": {"verdict": "No"}}
    marks = {"ledger.run": "named", "ledger.subjects": ["ada"], "ledger.act": "challenge", "ledger.thesis": "So"}
    vercel = {"ai.operationId": "ai.streamText.doStream", "ai.prompt.messages": [], "ai.response.toolCalls": [{}]}
    graph = [request(span(2, 3, vercel)), request(span(3, 1, {**node, **state})), request(span(1, None, BLIND | marks))]
    return [dump(parts), dump(parts[::-1]), dump([*LOGS, *graph])], check
