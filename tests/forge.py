"""An operator who holds the log's key and obeys no rule."""

from functools import partial

from msgspec.structs import replace

from ledger.recording.proof import Proof
from ledger.records.body import commitment, pack_body
from ledger.records.codec import encode
from ledger.records.hashing import counted_root
from ledger.records.kinds.base import Contribution, Link
from ledger.records.kinds.run import Seal
from ledger.records.kinds.signing import STRETCH, AgentKey, AgentSignature, current_key
from ledger.records.memory import MemoryView
from ledger.records.names import SEAL
from ledger.records.view import Entry
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Ed25519Signer, VerifierKey
from ledger.tlog.merkle import leaf_hash, memory_reader, prove_subset, root_of
from ledger.tlog.note import sign_note
from ledger.verified.result import verify_with
from ledger.verify.annex import Annex
from ledger.verify.audit import audit as auditing
from ledger.verify.audit import chunks, view
from ledger.verify.audit.audit import audit
from ledger.verify.proof_file import FORMAT, ProvedRecord, Subject
from ledger.verify.trust import Trust

ORIGIN = "example.com/forged"


def link(relation, entry):
    return Link(relation, entry.record.run, entry.record.name, entry.hash)


def shrink_groups(monkeypatch, chunk=4):
    """Make an audit keep a hash for every two records, so that a short log has many groups and chunks."""
    for module in (auditing, chunks, view):
        monkeypatch.setattr(module, "GROUP", 2)
    for module in (auditing, chunks):
        monkeypatch.setattr(module, "GROUP_HEIGHT", 1)
    monkeypatch.setattr(chunks, "CHUNK", chunk)


class Forge:
    """Appends whatever it is given, signs the checkpoint, and is a `LogSource` for the audit."""

    extent = "all"
    may_withhold = False
    annex = Annex()

    def __init__(self):
        self.signer = Ed25519Signer.generate()
        self.key = VerifierKey.ed25519(ORIGIN, self.signer.public_key)
        self.view = MemoryView(ORIGIN)
        self.agent_keys = {}
        self.unsigned = {}

    def add(self, record, content=None, *, leaf=None, derive=True, **overrides):
        """Append `record` with its derived fields right, and then `overrides` applied."""
        stored = None if content is None else pack_body(content)
        if stored:
            record.body = commitment(stored)
        if isinstance(record, Contribution) and record.signer not in self.agent_keys:
            self.register(record.signer)
        record = replace(record, **{**((derive and record.derive(self.view)) or {}), **overrides})
        leaf = leaf or encode(record)
        entry = Entry(self.view.size, leaf_hash(leaf), leaf, record)
        self.view.add(entry, (), stored)
        if isinstance(record, Contribution):
            self.unsigned.setdefault((record.run, record.signer), []).append(entry.hash)
        return entry

    def register(self, agent, signer=None, **overrides):
        previous = current_key(self.view, agent)
        generation = previous.generation + 1 if previous else 0
        signer = self.agent_keys[agent] = signer or Ed25519Signer.generate()
        name = AgentKey.name_of(agent, generation)
        return self.add(AgentKey(generation, signer.public_key, v=1, name=name, agent=agent), **overrides)

    def sign(self, signer=None, **overrides):
        """Cover all unsigned contributions. `overrides` change the signature's fields before it is signed."""
        for (run, agent), ids in self.unsigned.items():
            key = signer or self.agent_keys[agent]
            record = AgentSignature(
                len(ids), counted_root(STRETCH, ids), key.public_key, b"", v=1, run=run, agent=agent
            )
            record = replace(record, **overrides)
            self.add(replace(record, signature=record.signature or key.sign(record.signed_text(ORIGIN))))
        self.unsigned = {}

    def seal(self, run, **overrides):
        return self.add(replace(Seal.draft(), run=run, name=SEAL), **overrides)

    @property
    def hashes(self):
        return [entry.hash for entry in self.view.added]

    @property
    def checkpoint(self):
        return sign_note(Checkpoint(ORIGIN, self.view.size, root_of(self.hashes)).text, self.key, self.signer)

    def leaves(self, start, stop):
        return [entry.leaf for entry in self.view.added[start:stop]]

    def nodes(self, level, start, stop):
        return None

    def bodies(self, start, stop):
        return map(self.view.bodies.get, range(start, stop))

    def audit(self, **trust):
        return verify_with(Trust(self.key, **trust), partial(audit, self, cores=1))

    def proof(self, subject, scope="run", without=(), **parts):
        """Prove all records but those in `without`."""
        entries = [entry for entry in self.view.added if entry not in without]
        return Proof(
            format=FORMAT,
            subject=Subject(scope, subject.record.run, subject.record.name, subject.hash),
            checkpoint=self.checkpoint.decode(),
            records=[ProvedRecord.of(each.index, each.leaf, self.view.bodies.get(each.index)) for each in entries],
            path=prove_subset([entry.index for entry in entries], self.view.size, memory_reader(self.hashes)),
            **parts,
        )
