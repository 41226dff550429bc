"""Drives the whole API in a seeded random order, against a model made of dictionaries."""

import itertools
import os
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from ledger import ConflictError, Ledger, verify_path, verify_proof
from tests.faults.scenarios import check_prefixes

RUNS = st.sampled_from(["r1", "r2", "r3"])
AGENTS = st.sampled_from(["ann", "bob"])
KINDS = st.sampled_from(["evidence", "step", "edit", "decision", "exploratory", "message"])
PICK = st.integers(0, 999)
DRAFTS = st.tuples(RUNS, AGENTS, KINDS, st.lists(PICK, max_size=3), st.sampled_from([0, 0, 0, 300_000]))


@dataclass(eq=False)
class Fact:
    run: str
    name: str
    agent: str
    kind: str
    parents: list
    text: str
    state: str = "present"
    id: str = ""

    @property
    def place(self):
        return (self.run, self.name)

    def basis(self):
        return {self}.union(*(parent.basis() for parent in self.parents))

    def record(self, ledger, text=None):
        agent, text = ledger.run(self.run).agent(self.agent), text or self.text
        cited = [parent.place for parent in self.parents]
        if self.kind == "edit":
            return agent.edit(cited[:1], text, name=self.name, derived_from=cited[1:])
        if self.kind in ("decision", "exploratory"):
            exemption = None if self.kind == "decision" else self.kind
            return agent.decide(text, name=self.name, evidence=cited, exemption=exemption)
        call = {"evidence": agent.evidence, "step": agent.propose, "message": agent.message}[self.kind]
        return call(text, name=self.name, derived_from=cited)


def basis_of(facts):
    return set().union(*(fact.basis() for fact in facts))


def refused_if(condition):
    return pytest.raises(ConflictError) if condition else nullcontext()


class Machine(RuleBasedStateMachine):
    def __init__(self, folder, new_address):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.new_address = new_address
        self.address = new_address(self.folder)
        self.ledger = Ledger.create(self.address, keys=self.folder / "keys")
        self.first_key = self.ledger.verifier_key
        self.numbers = itertools.count()
        self.facts, self.proofs, self.checkpoints = [], [], []
        self.sealed, self.held, self.faulty = set(), set(), set()

    def pick(self, number):
        return self.facts[number % len(self.facts)]

    def draft(self, known, run, agent, kind, picks, padding):
        parents = list(dict.fromkeys(known[pick % len(known)] for pick in picks if known))
        if kind == "edit":
            steps = [fact for fact in known if fact.run == run and fact.kind in ("step", "edit")]
            kind, parents = (kind, [steps[-1], *parents]) if steps else ("step", parents)
        name = f"n{next(self.numbers)}"
        return Fact(run, name, agent, kind, parents, f"text of {name}." + " " * padding)

    def on_hold(self):
        return basis_of(fact for fact in self.facts if fact.run in self.held)

    @initialize(drafts=st.lists(DRAFTS, min_size=3, max_size=8))
    def begin(self, drafts):
        self.batch(drafts)

    @rule(drafts=st.lists(DRAFTS, min_size=1, max_size=5))
    def batch(self, drafts):
        facts = []
        for draft in drafts:
            facts.append(self.draft(self.facts + facts, *draft))
        refused = any(fact.run in self.sealed for fact in facts)
        with refused_if(refused), self.ledger.batch():
            handles = [fact.record(self.ledger) for fact in facts]
        if not refused:
            for fact, handle in zip(facts, handles, strict=True):
                fact.id = handle.id
            self.facts += facts
            self.checkpoints.append(handles[0].receipt.checkpoint)

    @rule(pick=PICK, changed=st.booleans())
    def repeat(self, pick, changed):
        fact, size = self.pick(pick), self.ledger.size
        with refused_if(changed or fact.state != "present"):
            assert fact.record(self.ledger, "other text" if changed else None).id == fact.id
        assert self.ledger.size == size

    @rule(pick=PICK)
    def seal(self, pick):
        self.ledger.run(run := self.pick(pick).run).seal()
        self.sealed.add(run)

    @rule(pick=PICK)
    def hold_or_release(self, pick):
        run = self.pick(pick).run
        (self.ledger.release if run in self.held else self.ledger.hold)(run)
        self.held ^= {run}

    @rule(pick=PICK)
    def quarantine_or_lift(self, pick):
        fact = self.pick(pick)
        (self.ledger.lift_quarantine if fact in self.faulty else self.ledger.quarantine)(fact.place, reason="why")
        self.faulty ^= {fact}

    @rule(pick=PICK)
    def erase(self, pick):
        fact = self.pick(pick)
        with refused_if(fact.state != "erased" and fact in self.on_hold()):
            self.ledger.erase([fact.place], reason="asked")
            fact.state = "erased"

    @rule()
    def compress(self):
        part, whole = self.ledger.compress(level=1).lineage, self.ledger.lineage()
        assert set(part.lost) <= set(whole.lost) and set(part.erased) <= set(whole.erased)
        assert part or not whole

    @rule(pick=PICK)
    def summarise(self, pick):
        run = self.pick(pick).run
        kept = self.on_hold() | basis_of(fact for fact in self.facts if fact.kind == "decision")
        with refused_if(run not in self.sealed):
            self.ledger.compress(run=run, summary="In short", skip_held=True, level=1)
            for fact in self.facts:
                if fact.run == run and fact.state == "present" and fact not in kept:
                    fact.state = "pruned"

    @rule(agent=st.none() | PICK)
    def rotate(self, agent):
        self.ledger.rotate_key() if agent is None else self.ledger.rotate_agent_key(self.pick(agent).agent)

    @rule(moved=st.booleans())
    def reopen(self, moved):
        self.ledger.close()
        if moved:
            old, self.address = self.address, self.new_address(self.folder)
            Ledger.move(old, self.address, keys=self.folder / "keys")
        self.ledger = Ledger.open(self.address, keys=self.folder / "keys")

    @rule(pick=PICK, whole_run=st.booleans())
    def prove(self, pick, whole_run):
        fact, path = self.pick(pick), self.folder / f"{next(self.numbers)}.proof"
        what = {"run": fact.run} if whole_run else {"record": fact.place}
        self.ledger.prove(**what, other_runs=True).save(path)
        self.check_bodies(verify_proof(path, key=self.first_key), fact.basis())
        self.proofs.append(path)

    @rule()
    def export(self):
        self.ledger.export(self.folder / "export")
        self.check_all(verify_path(self.folder / "export", self.first_key))

    @rule(pick=PICK, other=PICK)
    def query(self, pick, other):
        fact, other = self.pick(pick), self.pick(other)
        assert {each.id for each in self.ledger.blame(fact.place).records} == {each.id for each in fact.basis()}
        later = {each.id for each in self.facts if fact in each.basis() - {each}}
        assert {each.id for each in self.ledger.impact(fact.place).records} == later
        if fact.kind == "decision":
            relation = "direct" if other in fact.parents else "indirect" if other in fact.basis() - {fact} else "none"
            assert self.ledger.dispute(fact.place, other.place).relation == relation
            assert self.ledger.attribution(record=fact.place).proceed == fact.basis().isdisjoint(self.faulty)

    def check_bodies(self, reading, facts):
        for fact in facts:
            found = reading.get(fact.place)
            text = fact.text if fact.state == "present" else None
            assert (found.id, found.agent, found.body, found.content) == (fact.id, fact.agent, fact.state, text)

    def check_all(self, reading):
        self.check_bodies(reading, self.facts)
        assert {each.id for each in reading.records() if each.name.startswith("n")} == {each.id for each in self.facts}
        needed = {fact.state for fact in basis_of(each for each in self.facts if each.kind == "decision")}
        verdict = reading.lineage().verdict
        assert (verdict == "LINEAGE_LOST") == ("pruned" in needed)
        assert verdict != "EVIDENCE_ERASED" or "erased" in needed
        assert {hold.of_run for hold in reading.holds()} == self.held

    @invariant()
    def the_ledger_is_the_model(self):
        self.check_all(self.ledger)

    def teardown(self):
        with self.ledger:
            self.check_all(self.ledger.verify(self.first_key))
            check_prefixes(self.ledger, self.checkpoints)
        for path in self.proofs:
            verify_proof(path, key=self.first_key)
        files = [file.read_bytes() for file in Path(self.address).rglob("*") if file.is_file()]
        gone = [f"text of {fact.name}.".encode() for fact in self.facts if fact.state != "present"]
        assert not [text for text in gone if any(text in file for file in files)]


def test_the_ledger_behaves_as_the_model(address, store, exhaustive, tmp_path, request):
    def new_address(folder):
        if store == "postgres":
            return request.getfixturevalue("postgres").new_address()
        return os.path.join(tempfile.mkdtemp(dir=folder), "audit")

    examples = int(os.environ.get("LEDGER_TEST_EXAMPLES", 30 if exhaustive else 15 if store == "folder" else 3))
    chosen = settings(
        max_examples=examples,
        stateful_step_count=30,
        derandomize=True,
        phases=["generate"],
        deadline=None,
        suppress_health_check=HealthCheck,
    )
    run_state_machine_as_test(lambda: Machine(tmp_path, new_address), settings=chosen)
