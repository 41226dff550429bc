"""Each target takes an empty folder, and returns valid inputs and a check that raises if an input shows a fault.

A check lets only the documented errors pass, and returns a true value if the input was accepted.
"""

import asyncio
import gzip
import itertools
import json
import os
import shutil
import zlib
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode

import msgspec

from ledger import (
    Client,
    Ed25519Signer,
    InputError,
    Ledger,
    VerificationError,
    VerifierKey,
    verify_path,
    verify_proof,
    wire,
)
from ledger.api.ledger import engine_of
from ledger.client.transport import Transport
from ledger.engine.anchors.stored import key_changes
from ledger.importers import import_file, import_otlp
from ledger.importers.traces import importing  # noqa: F401  (imported here to be instrumented)
from ledger.importers.traces.intake import intake_of
from ledger.records.body import commitment, pack_body, unpack_body
from ledger.records.codec import decode, decode_canonical
from ledger.records.kinds.base import Contribution
from ledger.records.segment import Frame, Segment, encode_segment
from ledger.report.prov import to_prov
from ledger.server.app import Service
from ledger.server.monitor import Monitor, MonitorServer
from ledger.tlog import tiles as tlog_tiles
from ledger.tlog import witness as tlog_witness
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.cosignature import cosign, witness_key
from ledger.tlog.note import Note, sign_note
from ledger.tlog.policy import Policy
from ledger.tlog.proof import TlogProof
from ledger.verify import export, timestamps  # noqa: F401
from ledger.verify.statement import AddLeaves, Statement
from ledger.verify.witnesses import Witnessing
from tests.forge import ORIGIN, Forge
from tests.format import second_verifier
from tests.format.sample import record_every_kind
from tests.format.second_monitor import verify_complete
from tests.importers.helpers import chat, request, said, span
from tests.importers.test_conventions import BLIND, LOGS
from tests.server.helpers import event, make_token, signed
from tests.support import record_loan

TARGETS = {}

LOG, WITNESS = Ed25519Signer(bytes(32)), Ed25519Signer(bytes([1]) * 32)
LOG_KEY = VerifierKey.ed25519(ORIGIN, LOG.public_key)
WITNESS_KEY = witness_key(VerifierKey.ed25519("witness", WITNESS.public_key))
CHECKPOINT = Checkpoint(ORIGIN, 5, bytes(32))
SIGNED = sign_note(CHECKPOINT.text, LOG_KEY, LOG)
COSIGNATURE = cosign(CHECKPOINT, WITNESS_KEY, WITNESS, 1_700_000_000)
POLICY = f"# trust\nlog {LOG_KEY}\nwitness w {WITNESS_KEY} https://example.com/w\ngroup g 1 w\nquorum g\n".encode()


def target(*documented):
    def register(make):
        def guarded(folder):
            seeds, check = make(folder)

            def run(data):
                with suppress(*documented):
                    return check(data)

            return seeds, run

        TARGETS[make.__name__] = guarded

    return register


def dump(value):
    return json.dumps(value, default=lambda raw: b64encode(raw).decode()).encode()


def shared(pattern):
    folder = os.environ.get("LEDGER_TEST_DATA")
    return sorted(Path(folder).glob(pattern)) if folder else []


def round_trip(parse, write=bytes):
    """For the formats that have one spelling."""

    def check(data):
        assert write(parse(data)) == data
        return True

    return check


@contextmanager
def fresh_ledger(folder):
    place = folder / "fresh"
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    with Ledger.create(place / "audit", origin=ORIGIN) as ledger:
        yield ledger


def sample(folder):
    ledger = Ledger.create(folder / "audit", origin=ORIGIN, signer=LOG)
    record_loan(ledger, "before")
    ledger.earlier, ledger.loan = ledger.checkpoint, record_every_kind(ledger)
    return ledger


@target(VerificationError)
def notes(_):
    return [SIGNED, SIGNED + COSIGNATURE], round_trip(Note.parse)


@target(VerificationError)
def checkpoints(_):
    def check(text):
        assert Checkpoint.parse(text).text == text
        return open_checkpoint(sign_note(text, LOG_KEY, LOG), [LOG_KEY])

    return [CHECKPOINT.text, CHECKPOINT.text + b"more\n"], check


@target(InputError)
def keys(_):
    def check(data):
        text = data.decode(errors="surrogateescape")
        with suppress(InputError):  # a mutated key never has the right ID, so build one too
            VerifierKey.of("name", len(data) % 7, data[:32] if len(data) % 7 in (1, 4) else data).verifies(data, b"")
        assert str(VerifierKey.parse(text)) == text.strip()
        return True

    return [str(LOG_KEY).encode(), str(WITNESS_KEY).encode()], check


def _quorum(policy, signed):
    return Witnessing(policy, [(1, Note.parse(signed))]).quorum()


@target(InputError, VerificationError)
def policies(_):
    return [POLICY], lambda data: _quorum(Policy.parse(data), SIGNED + COSIGNATURE)


@target(VerificationError)
def cosignatures(_):
    policy = Policy.parse(POLICY)

    def check(answer):
        with suppress(VerificationError):
            tlog_witness.parse_conflict(answer)
        return _quorum(policy, tlog_witness.add_cosignatures(SIGNED, answer, [WITNESS_KEY]))

    return [COSIGNATURE, COSIGNATURE * 2], check


@target()
def witness_requests(_):
    def check(data):
        decided = tlog_witness.decide(data, {ORIGIN: [LOG_KEY]}, lambda _: None)
        tlog_witness.decide(data, {ORIGIN: [LOG_KEY]}, lambda _: Checkpoint(ORIGIN, 3, bytes(32)))
        assert isinstance(decided, tlog_witness.Refusal) or decided == CHECKPOINT
        return decided

    return [bytes(tlog_witness.AddCheckpoint(size, [bytes(32)] * size, SIGNED)) for size in (0, 3)], check


@target(VerificationError)
def tlog_proofs(_):
    return [bytes(TlogProof(2, [bytes(32)] * 3, SIGNED, extra)) for extra in (None, b"x")], round_trip(TlogProof.parse)


@target(InputError, VerificationError)
def tiles(_):
    bundles = round_trip(lambda data: tlog_tiles.decode_bundle(data, 2), tlog_tiles.encode_bundle)
    paths = round_trip(lambda data: tlog_tiles.parse_path(data.decode("latin-1")), lambda file: file.path.encode())
    seeds = [b"tile/0/x001/234.p/5", b"tile/entries/000", tlog_tiles.encode_bundle([b"one", b""])]
    return seeds, lambda data: (paths if data.startswith(b"t") else bundles)(data)


@target(VerificationError)
def time_stamps(_):
    (folder,) = shared("vectors/rfc3161/with-embedded-cert")
    text, roots = (folder / "message.bin").read_bytes(), timestamps.load_roots([folder / "root.pem"])
    return [(folder / "response.tsr").read_bytes()], lambda token: timestamps.check_token(token, text, roots)


@target(InputError)
def leaves(folder):
    def check(leaf):
        record = decode_canonical(leaf)
        assert json.dumps(json.loads(leaf), sort_keys=True, separators=(",", ":"), ensure_ascii=False) == leaf.decode()
        return record

    def spelled_either_way(data):
        with suppress(InputError, ValueError, RecursionError):
            check(msgspec.json.format(data, indent=-1))
        return check(data)

    with sample(folder) as ledger:
        return list(
            {each.record.kind: each.leaf for each in ledger._engine.view().entries()}.values()
        ), spelled_either_way


@target(VerificationError)
def bodies(_):
    return [pack_body(each, {"source": [1]}) for each in ("é", b"\xff", {"a": [1.5, None]})], unpack_body


@target(VerificationError)
def segments(_):
    def read(raw):
        return Segment(lambda at, size: raw[at : at + size], len(raw), 0).unpack(0)

    def check(data):
        with suppress(VerificationError):  # the checksums would keep every mutation from zstd
            read(b"".join(encode_segment(0, 400, 3, [Frame(data, zlib.crc32(data))])))
        return read(data)

    frame = Frame.pack(b"text" * 100, 3)
    return [b"".join(encode_segment(0, 400, 3, [frame]))], check


@target(VerificationError)
def receipts(folder):
    with sample(folder) as ledger:
        key, loan = ledger.verifier_key, ledger.loan
        seeds = [bytes(ledger.receipt(record)) for record in (loan.score, loan.decision)]
    return seeds, lambda data: verify_proof(data, key)


@target(VerificationError)
def proofs(folder):
    def check(data):
        verified = verify_proof(data, LOG_KEY)
        return data.startswith(b"c2sp") or (second_verifier.verify(data, str(LOG_KEY)) and verified)

    with sample(folder) as ledger:
        loan = ledger.loan
        made = ledger.prove(loan.decision, since=ledger.earlier), ledger.prove(loan.edit, history=True)
        return [bytes(proof) for proof in (*made, ledger.prove(run="debate"))], check


@target(VerificationError)
def statements(_):
    return [Statement(CHECKPOINT, bytes(32), 1_700_000_000).text], round_trip(Statement.parse, lambda each: each.text)


@target(VerificationError)
def complete_proofs(folder):
    def check(data):
        verified = verify_proof(data, LOG_KEY, monitor=monitor.key)
        return verify_complete(data, str(LOG_KEY), monitor.key) and verified

    with sample(folder) as ledger, MonitorServer(folder / "monitor", LOG_KEY) as monitor:
        ledger.anchor(monitor=monitor.url)
        return [bytes(ledger.prove(ledger.loan.decision)), bytes(ledger.prove(run="debate"))], check


@target()
def monitor_requests(folder):
    """Only the log's key can sign leaves, so no input may have the log refused."""
    with sample(folder) as ledger:
        view = engine_of(ledger).view()
        keys, leaves = key_changes(view), [entry.leaf for entry in view.entries()]
        first = AddLeaves(view.snapshot.checkpoint, keys, 0, leaves, ())
    monitor = Monitor(folder / "monitor", LOG_KEY)

    def check(data):
        status, _ = monitor.add_leaves(data)
        assert status != 410
        return status == 200

    return [bytes(first), bytes(AddLeaves(first.checkpoint, keys, len(leaves), [], ()))], check


@target()
def caches(folder):
    """Whatever the cache's file holds, the audit passes and finds the same."""
    with sample(folder) as ledger:
        ledger.export(folder / "export")

    def check(data):
        (folder / "cache/audit").write_bytes(data)
        assert verify_path(folder / "export", LOG_KEY, cache=folder / "cache").bodies == bodies
        return True

    bodies = verify_path(folder / "export", LOG_KEY, cache=folder / "cache").bodies
    return [(folder / "cache/audit").read_bytes()], check


@target(VerificationError)
def exports(folder):
    """The first byte chooses the file that the rest replaces."""
    with sample(folder) as ledger:
        ledger.export(folder / "export")
    files = {path: path.read_bytes() for path in sorted((folder / "export").rglob("*")) if path.is_file()}

    def check(data):
        path = list(files)[sum(data[:1]) % len(files)]
        path.write_bytes(data[1:])
        try:
            verified = verify_path(folder / "export", LOG_KEY)
        finally:
            path.write_bytes(files[path])
        assert data[1:] == files[path] or path.name in ("export.json", "checkpoint")
        return verified

    return [bytes([number]) + content for number, content in enumerate(files.values())], check


def ask_everything(source):
    for run in source.runs():
        for question in (source.attribution, source.argument, source.lineage):
            with suppress(InputError, VerificationError):
                question(run).as_json()
        to_prov(source, run)
    for record in source.records():
        record.as_json()
        for question in (source.credit, source.blame) if record.kind in ("decision", "edit") else ():
            with suppress(InputError):
                question(record).as_json()
    source.quarantines(), source.holds(), list(source.records(subject="customer-88")), list(source.records(grep="a"))
    return True


@target(InputError, VerificationError)
def forged_logs(folder):
    """Mends the links, roots and signatures of mutated records, as an operator could, and queries what verifies."""

    def append(forge, fields, content, details):
        stored = pack_body(content, details) if "body" in fields else None
        targets = [(link, forge.view.find(link[1], link[2])) for link in fields.get("links", ())]
        fields["links"] = [[*link[:3], target.hash] for link, target in targets if target]
        record = decode(dump({**fields, "body": stored and commitment(stored)}))
        return record, stored

    def check(data):
        forge = Forge()
        try:
            for each in json.loads(data):
                record, stored = append(forge, *each)
                entry = forge.add(record)
                forge.view.bodies.update({entry.index: stored} if stored else {})
                if not isinstance(record, Contribution):
                    forge.sign()
            forge.sign()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # no log can be made of it
            return None
        return ask_everything(forge.audit())

    unsigned = ("agent_key", "agent_signature", "log_key", "verification", "lift")
    by_index = ("erasure", "summary", "compression_transformation_receipt")
    with sample(folder) as ledger:
        kept = [each for each in ledger.records() if each.kind not in unsigned + by_index and each.run != "before"]
        rows = [(each.run, [json.loads(each.entry.leaf), each.content, each.details]) for each in kept]
    return [
        dump([row for _, row in rows]),
        *(dump([row for run, row in rows if run == one]) for one in ("loan", "debate")),
    ], check


def importer(folder):
    def check(data):
        (folder / "input").write_bytes(data)
        with fresh_ledger(folder) as ledger:
            try:
                import_file(ledger, folder / "input")
            except InputError:
                assert ledger.size == 0
                raise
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


@target(InputError)
def transcripts(folder):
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
    return [dump(plain), dump({"id": "x", "messages": blocks}), dump([{"history": plain}] * 2)], importer(folder)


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


@target(InputError)
def traces(folder):
    real = [path.read_text() for path in shared("traces/*.json") if not path.name.startswith("other")]
    firsts = [json.JSONDecoder().raw_decode(text.lstrip())[0] for text in real]
    return [dump(spans()), *(dump(shortened(first)) for first in firsts)], importer(folder)


@target(InputError)
def vendors(folder):
    times = {"start_time": "2026-05-01T08:00:00", "trace_id": "r", "name": "n"}
    call = {"run_type": "llm", "inputs": {"messages": [[said("user", "Hello")]]}, "outputs": {"output": "Hi"}}
    found = {"run_type": "retriever", "outputs": {"documents": [{"page_content": "x", "metadata": {"source": "s"}}]}}
    children = [{"id": "a", **times, **found}, {"id": "b", **times, **call}]
    run = {"id": "r", **times, "run_type": "chain", "extra": {"metadata": {"ledger_run": "x"}}, "child_runs": children}
    real = [json.loads(path.read_text()) for path in shared("exports/langfuse-*.json")]
    return [dump(run), *(dump(shortened(each)) for each in real)], importer(folder)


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
                    intake_of(ledger._engine).before_seal(run)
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


class LocalService:
    """Calls the service in this process, with no socket."""

    def __init__(self, folder):
        self.ledger = Ledger.create(folder / "served", origin=ORIGIN)
        record_loan(self.ledger)
        self.token = make_token(self.ledger, ["analyst", "remote"], import_as_anyone=True, runs=True, bodies=True)
        self._service, self._loop = Service(self.ledger), asyncio.new_event_loop()

    def ask(self, target, body, media_type=wire.JSON):
        path, _, query = target.partition("?")
        headers = [(b"authorization", f"Bearer {self.token}".encode()), (b"content-type", media_type.encode())]
        scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path, "headers": headers}
        sent = []

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        self._loop.run_until_complete(self._service({**scope, "query_string": query.encode()}, receive, send))
        return sent[0]["status"], sent[1]["body"]


@target()
def requests(folder):
    """An input is `{"path", "query", "body"}` with its leaves and bodies as text, or else raw bytes for every route."""
    service = LocalService(folder)

    def calls(data):
        try:
            given = json.loads(data)
            body = given.get("body")
            for key in {"leaves", "bodies"} & set(body if given["path"] == "/v1/records" else ()):
                body[key] = [each.encode() if isinstance(each, str) else each for each in body[key]]
            query = urlencode(given.get("query", {}))
            return [(f"{given['path']}?{query}".encode().decode(), None if body is None else dump(body), wire.JSON)]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            packed = [(path, data, wire.MSGPACK) for path in ("/v1/records", "/v1/lookup")]
            return [*packed, ("/v1/traces", data, "application/x-protobuf"), ("/v1/events", data, wire.JSON)]

    def check(data):
        answers = [service.ask(*call) for call in calls(data)]
        assert all(status < 500 for status, _ in answers), answers
        return any(status == 200 for status, _ in answers)

    submitted = signed(
        ORIGIN, lambda author: (author.evidence("x", name="e"), author.decide("Yes", evidence="e")), "remote"
    )
    as_text = {key: [each and each.decode() for each in values] for key, values in submitted.items()}
    lookup = {"names": [["loan", "score"]], "bodies": True, "since": 2}
    record = {"run": "loan", "record": "verdict"}
    seeds = [
        {"path": "/v1/records", "body": {**as_text, "since": 1, "receipts": True}},
        {"path": "/v1/lookup", "body": lookup},
        {"path": "/v1/lookup", "body": {"run": "loan", "prefix": "r", "start": 1}},
        {"path": "/v1/events", "query": {"receipts": "false"}, "body": [event("e", run="events")]},
        {"path": "/v1/traces", "body": spans()},
        {"path": "/v1/logs", "body": LOGS[0]},
        {"path": "/v1/consistency", "query": {"since": 1, "size": 5}},
        {"path": "/v1/inclusion", "query": {"index": 1, "size": 5}},
        *({"path": path, "query": record} for path in ("/v1/proof", "/v1/receipt", "/v1/record")),
        *({"path": path} for path in ("/v1/log", "/tile/0/000.p/3", "/tile/entries/000.p/3")),
    ]
    return [*map(dump, seeds), msgspec.msgpack.encode(submitted), msgspec.msgpack.encode(lookup)], check


@target(InputError, VerificationError)
def answers(folder):
    """An input gives, by route, the fields that replace those of the service's true answer to a client."""
    service, counter, real = LocalService(folder), itertools.count(), {}
    shapes = {"/v1/log": wire.Described, "/v1/lookup": wire.LookedUp, "/v1/records": wire.Appended}

    def check(data):
        def exchange(_, target, body):
            status, raw = service.ask(target, body, wire.MSGPACK)
            path = target.partition("?")[0]
            if status != 200:
                return status, raw
            real[path] = json.loads(raw)
            try:
                changed = dump({**real[path], **json.loads(data).get(path, {})})
                return status, msgspec.msgpack.encode(msgspec.json.decode(changed, type=shapes.get(path, wire.Path)))
            except (ValueError, TypeError, AttributeError, RecursionError):
                return status, data

        options = {"key": service.ledger.verifier_key, "token": service.token, "keys": folder / "keys"}
        with patch.object(Transport, "_exchange", exchange), Client("https://service.invalid", **options) as client:
            run = client.run(f"run-{next(counter)}")
            with run.batch():
                run.agent("remote").decide("Yes", evidence=[("loan", "score")])
                return run.seal()

    check(b"{}")
    moving = ("checkpoint", "consistency", "path")
    return [
        b"{}",
        *(dump({path: {key: value}}) for path in real for key, value in real[path].items() if key not in moving),
    ], check
