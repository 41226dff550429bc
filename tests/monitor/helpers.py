"""Random ledgers with every kind of notice, and an operator who cuts their proofs down."""

from contextlib import suppress
from random import Random

from msgspec.structs import replace

from ledger import Ed25519Signer, InputError, verify_proof
from ledger.engine.assemble_proof import _add_signatures
from ledger.records.kinds.signing import AgentSignature
from ledger.tlog.merkle import memory_reader, prove_consistency, prove_subset
from ledger.tlog.note import sign_note
from ledger.verify.statement import AddLeaves, Statement

AGENTS = ("a", "b", "c", None)


def view_of(ledger):
    return ledger._engine.view()


def anchor(ledger, monitor):
    done = ledger.anchor(monitor=monitor.url)
    assert done.complete, done.answers


def complete(ledger, monitor, *subject, **options):
    """Anchor, prove and verify."""
    anchor(ledger, monitor)
    return verify_proof(ledger.prove(*subject, **options), ledger.verifier_key, monitor=monitor.key)


def request(forge, start=0, stop=None):
    """Return the request that sends these leaves of a forged log."""
    size = forge.view.size
    stop = size if stop is None else stop
    path = prove_consistency(stop, size, memory_reader(forge.hashes))
    return bytes(AddLeaves(forge.checkpoint, (), start, forge.leaves(start, stop), tuple(path)))


def restated(monitor, signed, **changes):
    """Return a statement as a dishonest monitor would change it."""
    statement = replace(Statement.open(signed.encode())[0], **changes)
    return sign_note(statement.text, monitor.monitor.key, monitor.monitor._home.signer).decode()


def without(ledger, proof, dropped):
    """Return the proof less these indexes and all that links to them, with every path in the log made good."""
    view, kept, gone = view_of(ledger), {}, set()
    for entry in (view.at(each.index) for each in proof.records):
        if entry.index in dropped or any(link.id in gone for link in entry.record.links):
            gone.add(entry.hash)
        elif type(entry.record) is not AgentSignature:
            kept[entry.index] = entry
    signed = _add_signatures(view, kept, keys=False)
    beside = [each for each in proof.completeness.beside if each.index not in dropped]
    subject = proof.subject
    if subject.scope == "run" and (own := [each for each in kept.values() if each.record.run == subject.run]):
        last = max((each for each in own if each.record.name), key=lambda each: each.index)
        subject = replace(subject, name=last.record.name, id=last.hash)
    indexes = sorted([*kept, *(each.index for each in beside)])
    return replace(
        proof,
        subject=subject,
        records=[each for each in proof.records if each.index in kept],
        path=prove_subset(indexes, view.size, view.snapshot.read_node) if indexes else [],
        signed=signed,
        completeness=replace(proof.completeness, beside=beside),
    )


class Story:
    """Fills a ledger at random through the public calls. A move that the ledger refuses is passed over."""

    def __init__(self, ledger, seed):
        self.ledger, self.random, self.made = ledger, Random(seed), []
        self.open, self.sealed = [], []

    def go_on(self, moves):
        common = [self.contribute] * 14 + [self.close] * 3 + [self.quarantine] * 2
        rare = [self.lift, self.hold, self.erase, self.compress, self.prune, self.declare, self.rederive, self.rekey]
        for _ in range(moves):
            with suppress(InputError, IndexError):
                self.random.choice(common + rare)()

    def some(self, *kinds, run=None):
        """Mostly of the same run, or else every proof would hold the whole log."""
        local = self.random.random() < 0.85
        found = [each for kind, of_run, each in self.made if kind in kinds and (of_run == run or not (local and run))]
        return self.random.sample(found, min(len(found), self.random.randint(1, 2)))

    def contribute(self):
        random = self.random
        if len(self.open) < 2:
            continues = random.choice(self.sealed) if self.sealed and random.random() < 0.6 else None
            self.open.append(self.ledger.run(f"run{len(self.open) + len(self.sealed)}", continues=continues))
        run = random.choice(self.open)
        agent, text = run.agent(random.choice(AGENTS)), f"text {len(self.made)}"
        basis = self.some("evidence", "step", "message", run=run.name)
        kind = random.choice(["evidence", "evidence", "step", "edit", "message", "decision"])
        if kind == "evidence":
            made = agent.evidence(text, source=random.choice(["wiki", "mail", "fax"]))
        elif kind == "step":
            made = agent.propose("Same conclusion", derived_from=basis)
        elif kind == "edit":
            made = agent.edit(self.some("step", run=run.name)[0], text, action=random.choice(["refine", "correct"]))
        elif kind == "message":
            to = self.some("message", run=run.name)[:1]
            made = agent.message(text, responding_to=to, act="assert", relationship="contradicts" if to else None)
        else:
            made = agent.decide(text, evidence=basis, outcome=random.random() < 0.6)
        self.made.append((kind, run.name, made))

    def close(self):
        run = self.random.choice(self.open)
        run.seal()
        self.open.remove(run)
        self.sealed.append(run.name)

    def any_run(self):
        return self.random.choice([*self.sealed, *(run.name for run in self.open)])

    def target(self):
        agent = self.random.choice(AGENTS[:3])
        records = [{"record": self.some("evidence", "step")[0]}] * 3
        return self.random.choice(
            [*records, {"agent": agent}, {"agent": agent, "run": self.any_run()}, {"source": "fax"}]
        )

    def quarantine(self):
        self.ledger.quarantine(**(target := self.target()), reason="Faulty")
        if self.random.random() < 0.4:
            self.ledger.lift_quarantine(**target, reason="Sound")

    def lift(self):
        self.ledger.lift_quarantine(**self.target(), reason="Sound")

    def hold(self):
        self.ledger.hold(run := self.any_run(), reason="In court")
        if self.random.random() < 0.6:
            self.ledger.release(run, reason="Settled")

    def erase(self):
        self.ledger.erase(self.some("evidence", "message"), reason="Asked for")

    def compress(self):
        self.ledger.compress()

    def prune(self):
        self.ledger.compress(summary="Nothing of note", run=self.random.choice(self.sealed))

    def declare(self):
        self.ledger.declare_informational(self.any_run(), reason="Only talk")

    def rederive(self):
        original = self.some("step")[0]
        again = self.ledger.run(f"again{len(self.made)}").agent("checker").propose("Same conclusion")
        self.ledger.declare_rederived(original, again, reason="Checked")

    def rekey(self):
        if self.random.random() < 0.4:
            self.ledger.rotate_key(Ed25519Signer.generate())
        else:
            self.ledger.rotate_agent_key(self.random.choice(AGENTS[:3]))
