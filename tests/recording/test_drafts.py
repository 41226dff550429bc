"""Whatever is drafted or submitted is either refused or passes the audit."""

from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

from ledger import Ed25519Signer, InputError, LedgerError, SwarmTracer
from ledger.recording.handle import Handle
from ledger.recording.submission import Submission
from ledger.records.body import commitment, pack_body
from ledger.records.codec import KINDS, encode
from ledger.records.kinds.base import Contribution, Notice
from ledger.records.kinds.log_key import LogKey
from ledger.records.kinds.reasoning import Step
from ledger.records.kinds.signing import AgentSignature
from ledger.records.stretches import stretch_root
from ledger.records.view import Entry
from ledger.tlog.merkle import leaf_hash
from tests.retention.helpers import audited
from tests.support import record_loan

VALUES = [
    *(None, True, False, 0, 1, -1, 2, 2_000_000, 2**53, 1.0, "", "x", "model", "@seal", "\n", "\ud800", "n" * 300),
    *(b"", bytes(32), bytes(64), "A" * 42 + "B=", (), [], ((0, 1),), ((0, 10**6),), msgspec.Raw(b" 1")),
]
BODIES = [None, b"", "text", bytearray(b"x"), pack_body("text")]


@pytest.fixture
def samples(ledger):
    """The last record of each kind, from a ledger that holds them all."""
    loan = record_loan(ledger, seal=False)
    agent = loan.run.agent("analyst")
    first, second = agent.message("Yes", act="assert"), agent.message("No")
    agent.link(first, second, "contradicts")
    agent.group([first, second])
    agent.gap("Lost")
    SwarmTracer(ledger, "loan").wrap_executor(lambda agent, trigger: [])("analyst", first)
    loan.run.mark_outcome(loan.decision)
    old = record_loan(ledger, "old")
    ledger.run("later", continues="old")
    ledger.compress(run="old", summary="Nothing", level=1)
    ledger.erase(old.score, reason="Request")
    ledger.hold("later")
    ledger.quarantine(loan.unused, reason="Wrong")
    ledger.lift_quarantine(loan.unused, reason="Right")
    chat = ledger.run("chat").agent("other").propose("Risk is moderate")
    ledger.declare_informational("chat", reason="Talk")
    ledger.declare_rederived(loan.step, chat)
    ledger.rotate_key()
    found = {type(entry.record): entry.record for entry in ledger._engine.view().entries()}
    assert set(found) == set(KINDS)
    return found.values()


def mutants(samples):
    """Yield each sample under a free name, with one field or its body changed."""
    for number, sample in enumerate(samples):
        stored = sample.body and pack_body(["text"])
        changes = [({field: value}, stored) for field in sample.__struct_fields__ for value in VALUES]
        for count, (change, body) in enumerate(changes + [({}, body) for body in BODIES]):
            name = f"{sample.prefix(sample.about) if isinstance(sample, Notice) else ''}{number}-{count}"
            yield sample, {"name": name if sample.name else "", **change}, body


def try_all(ledger, works):
    """Commit those that a rehearsal lets through, and return their number."""
    taken = 0
    for work in works:
        with suppress(LedgerError, TypeError, ValueError, AttributeError):
            work(ledger._engine.rehearsal())
            ledger._engine.writer.commit(work)
            taken += 1
    return taken


@pytest.fixture
def step(store, exhaustive):
    """The rules are the same on both stores, and each try costs PostgreSQL more."""
    return 1 if exhaustive or store == "folder" else 5


def test_a_mutated_draft_of_any_kind_is_refused_or_passes_the_audit(ledger, samples, step):
    def drafting(sample, change, stored):
        def work(builder):
            handle = Handle(replace(sample), [(link.relation, (link.run, link.name)) for link in sample.links], stored)
            handle.draft = replace(handle.draft, **change)
            return [builder.add(handle)]

        return work

    assert try_all(ledger, (drafting(*mutant) for mutant in list(mutants(samples))[::step])) > 300 // step
    audited(ledger)


def test_a_mutated_submission_of_any_kind_is_refused_or_passes_the_audit(ledger, samples, step):
    def submitting(sample, change, stored):
        def work(builder):
            record = replace(sample, **{"body": stored and commitment(stored), **change})
            leaves = [encode(record)]
            if isinstance(record, Contribution):
                key, entry = (
                    ledger._engine.writer.keyring.agent_key(sample.agent, 0),
                    Entry(0, leaf_hash(leaves[0]), b"", record),
                )
                signed = AgentSignature(1, stretch_root([entry]), key.public_key, b"", v=1, run=record.run)
                signed.agent = record.agent
                leaves.append(encode(replace(signed, signature=key.sign(signed.signed_text(ledger.origin)))))
            Submission(leaves, [stored, None][: len(leaves)]).add_to(builder)
            return ()

        return work

    assert try_all(ledger, (submitting(*mutant) for mutant in list(mutants(samples))[::step])) > 100 // step
    audited(ledger)


def test_a_bad_confidence_is_named(ledger):
    with pytest.raises(InputError, match="confidence"):
        ledger.run("r").agent("a").record(Step(2_000_000, v=1), "s", (), "text", {})
    assert ledger.size == 0


def test_a_drafted_signature_is_refused(ledger):
    key, run = Ed25519Signer.generate(), ledger.run("r")
    with pytest.raises(InputError, match="makes the signatures itself"), run.batch():
        said = run.agent("a", key=key).evidence("Text")
        assert said.id
        run.record(Handle(AgentSignature(1, stretch_root([said.entry]), key.public_key, bytes(64), v=1, run="r")))


def test_a_subclass_cannot_answer_for_the_rules(ledger):
    class Lax(Step, tag="gap"):
        pass

    with pytest.raises(InputError, match="no kind of record"):
        ledger.run("r").agent("a").record(Lax(v=1), "s", (), "text", {})


def test_a_stranger_cannot_hand_the_log_over(ledger):
    stranger, successor = Ed25519Signer.generate(), Ed25519Signer.generate()
    ledger._engine.writer.keyring.hold(successor)
    change = LogKey(1, 0, stranger.public_key, successor.public_key, b"", v=1, name=LogKey.name_of(1))
    change.endorsement = stranger.sign(change.endorsed_text(ledger.origin))
    with pytest.raises(InputError, match="not the log's key"):
        ledger._engine.commit([Handle(change)])
    assert audited(ledger).count == 0
