"""What a verifier, a witness and a monitor read."""

import json
import shutil
import zlib
from contextlib import closing, suppress

import msgspec

from fuzz.targets.support import LOG, LOG_KEY, ask_everything, dump, round_trip, sample, shared, target
from ledger import (
    Ed25519Signer,
    InputError,
    VerificationError,
    VerifierKey,
    verify_path,
    verify_proof,
)
from ledger.api.ledger import engine_of
from ledger.engine.anchors.stored import key_changes
from ledger.errors import StorageError
from ledger.records.body import commitment, pack_body, unpack_body
from ledger.records.codec import decode, decode_canonical
from ledger.records.kinds.base import Contribution
from ledger.server.leaves import Leaves
from ledger.server.monitor import Monitor, MonitorServer
from ledger.store.segment import Frame, Segment, encode_segment
from ledger.tlog import tiles as tlog_tiles
from ledger.tlog import witness as tlog_witness
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.cosignature import cosign, witness_key
from ledger.tlog.note import Note, sign_note
from ledger.tlog.policy import Policy
from ledger.tlog.proof import TlogProof
from ledger.verify import timestamps
from ledger.verify.statement import AddLeaves, Statement
from ledger.verify.witnesses import Witnessing
from tests.forge import ORIGIN, Forge
from tests.format import second_verifier
from tests.format.second_monitor import verify_complete

WITNESS = Ed25519Signer(bytes([1]) * 32)
WITNESS_KEY = witness_key(VerifierKey.ed25519("witness", WITNESS.public_key))
CHECKPOINT = Checkpoint(ORIGIN, 5, bytes(32))
SIGNED = sign_note(CHECKPOINT.text, LOG_KEY, LOG)
COSIGNATURE = cosign(CHECKPOINT, WITNESS_KEY, WITNESS, 1_700_000_000)
POLICY = f"# trust\nlog {LOG_KEY}\nwitness w {WITNESS_KEY} https://example.com/w\ngroup g 1 w\nquorum g\n".encode()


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


def forged(data):
    """Mends the links, roots and signatures of mutated records, as an operator could. None if no log can be made."""
    forge = Forge()
    try:
        for fields, content, details in json.loads(data):
            stored = pack_body(content, details) if "body" in fields else None
            targets = [(link, forge.view.find(link[1], link[2])) for link in fields.get("links", ())]
            fields["links"] = [[*link[:3], target.hash] for link, target in targets if target]
            entry = forge.add(record := decode(dump({**fields, "body": stored and commitment(stored)})))
            forge.view.bodies.update({entry.index: stored} if stored else {})
            if not isinstance(record, Contribution):
                forge.sign()
        forge.sign()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return forge


def logs_to_forge(folder):
    unsigned = ("agent_key", "agent_signature", "log_key", "verification", "lift")
    by_index = ("erasure", "summary", "compression_transformation_receipt")
    with sample(folder) as ledger:
        kept = [each for each in ledger.records() if each.kind not in unsigned + by_index and each.run != "before"]
        rows = [(each.run, [json.loads(each.entry.leaf), each.content, each.details]) for each in kept]
    return [
        dump([row for _, row in rows]),
        *(dump([row for run, row in rows if run == one]) for one in ("loan", "debate")),
    ]


@target(InputError, VerificationError)
def forged_logs(folder):
    return logs_to_forge(folder), lambda data: (forge := forged(data)) and ask_everything(forge.audit())


@target(InputError)
def monitored_logs(folder):
    """A monitor vouches for a signed log, and computes its index, just if an audit without bodies passes."""

    def check(data):
        if not (forge := forged(data)):
            return None
        forge.view.bodies.clear()
        forge.may_withhold = True
        try:
            due = forge.audit() and 200
        except VerificationError:
            due = 410
        shutil.rmtree(folder / "monitor", ignore_errors=True)
        with closing(Monitor(folder / "monitor", forge.key)) as monitor:
            request = AddLeaves(forge.checkpoint, (), 0, forge.leaves(0, forge.view.size), ())
            status, answer = monitor.add_leaves(bytes(request))
        assert status == due, answer
        return status == 200

    return logs_to_forge(folder), check


@target(StorageError)
def monitor_files(folder):
    """The monitor's own copy of three leaves."""

    def check(data):
        path.write_bytes(data)
        with closing(Leaves(path, 3)) as leaves:
            assert len(leaves.leaves(0, 3)) == 3
        return True

    with closing(Leaves(path := folder / "leaves", 0)) as leaves:
        leaves.append([b"one", b"two"])
        leaves.append([b"three"])
    return [path.read_bytes()], check
