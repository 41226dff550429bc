"""A forging operator makes random logs, and leaves out of a proof whatever it can.

Each answer from a proof that verifies must equal the answer from the whole log, or carry the warning that covers the
difference. Each kind of omission excuses only the answers that it could change.
"""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from ledger import InputError, VerificationError, verify_proof
from ledger.lineage.caveats import Code
from ledger.records.graph import upstream
from ledger.records.kinds.argument import Message
from ledger.records.kinds.base import UNSET_HASH, Contribution
from ledger.records.kinds.reasoning import Decision, Edit, Evidence, Step
from ledger.records.kinds.retention import Erasure, Hold, holds_in_force, on_hold
from ledger.records.kinds.review import Quarantine
from ledger.records.kinds.run import Continuation, Outcome
from ledger.records.kinds.signing import AgentKey
from ledger.records.names import CONTINUATION
from ledger.records.roots import RunTrees
from ledger.records.stretches import covered_by, signature_of
from ledger.tlog.merkle import memory_reader, prove_subset
from ledger.verify.proof_file import Membership
from tests.forge import Forge, link

RUNS = ("p", "q", "r")
NAMES = [f"n{number}" for number in range(12)]  # few, so that runs share them
LOGS, PROOFS = 25, 10


class Operator(Forge):
    """Makes a log that obeys the rules, then proofs of whatever parts of it suit it."""

    def __init__(self, seed):
        super().__init__()
        self.random = random = Random(seed)
        for _ in range(40):
            moves = [self.contribute] * 12 + [self.mark, self.close, self.quarantine, self.hold, self.erase, self.sign]
            random.choice(moves)()
        self.sign()
        for run in self.open_runs():
            if random.random() < 0.7 and self.view.run_entries(run):
                self.seal(run)

    def add(self, record, content=None, **options):
        entry = super().add(record, content, **options)
        for target in record.links:
            self.view.citations.setdefault(self.view.target(target).index, []).append(entry)
        return entry

    def open_runs(self):
        return [run for run in RUNS if not self.view.seal(run)]

    def some(self, *kinds, run=None, most=2):
        found = [each for each in self.view.added if each.record.kind in kinds and run in (None, each.record.run)]
        return self.random.sample(found, min(len(found), self.random.randint(min(1, most - 1), most)))

    def place(self):
        run = self.random.choice(self.open_runs())
        free = [name for name in NAMES if not self.view.find(run, name)]
        return {"v": 1, "run": run, "name": self.random.choice(free) if free else f"late{self.view.size}"}

    def contribute(self):
        random, place = self.random, {**self.place(), "agent": self.random.choice("ab")}
        basis = self.some("evidence", "step", "edit", "message")
        kind = random.choice(["evidence", "step", "edit", "message", "message", "decision"])
        if kind == "decision":
            links = tuple(link("evidence", each) for each in basis)
            record = Decision(UNSET_HASH, outcome=random.random() < 0.6, links=links, **place)
        elif kind == "message":
            links = tuple(link("responding_to", each) for each in self.some("message", most=1))
            stance = random.choice(["contradicts", "contradicts", "supports", "synthesises"]) if links else None
            record = Message(act="assert", relationship=stance, links=links, **place)
        elif kind == "edit" and (steps := self.some("step", "edit", run=place["run"])):
            record = Edit("refine", "", links=(link("revises", steps[0]),), **place)
        elif kind == "step":
            record = Step(links=tuple(link("derived_from", each) for each in basis), **place)
        else:
            record = Evidence(**place)
        self.add(record, f"text {self.view.size}")

    def mark(self):
        place = self.place()
        for decision in self.some("decision", run=place["run"])[:1]:
            self.add(Outcome(links=(link("marks", decision),), **place))

    def close(self):
        run, *later = self.open_runs()
        if later and self.view.run_entries(run):
            self.sign()
            seal = self.seal(run)
            if not self.view.find(later[0], CONTINUATION):
                self.add(Continuation(v=1, run=later[0], name=CONTINUATION, links=(link("continues", seal),)))

    def notice(self, kind, run, *fields, **more):
        return self.add(kind(*fields, v=1, name=kind.prefix(run) + str(self.view.size), **more), "why")

    def quarantine(self):
        for each in self.some("evidence", "step", most=1):
            self.notice(Quarantine, each.record.run, each.record.run, links=(link("faulty", each),))

    def hold(self):
        for each in self.some("decision", most=1):
            run = each.record.run
            self.notice(Hold, run, run, release=bool(holds_in_force(self.view, run)))

    def erase(self):
        for each in self.some("evidence"):
            if not self.view.removal(each.index) and not on_hold(self.view, [each]):
                self.notice(Erasure, each.record.run, ((each.index, each.index + 1),), each.record.run)
                del self.view.bodies[each.index]

    def forged_proof(self):
        """Choose a subject, drop at random, and supply every path that the result needs."""
        random, view = self.random, self.view
        subject = self.some("decision", "step", "message")[0]
        run, scope, sealed = subject.record.run, random.choice(["record", "run"]), {}
        keeps = random.choice([0.3, 0.9, 1])
        wanted = [subject]
        if scope == "run":
            wanted += [each for each in view.run_entries(run) if random.random() < keeps]
        elif (seal := view.seal(run)) and random.random() < 0.5:
            trees, wanted = RunTrees(view.run_entries(run)), [subject, seal]
            sealed["records"] = membership([trees.ids.index(subject.hash)], trees.ids)
            if subject.hash in trees.decisions:
                place = list(trees.decisions).index(subject.hash)
                sealed["decisions"] = membership([place], list(trees.decisions.values()))
        wanted += [each for each in view.run_entries("") if type(each.record) is AgentKey or random.random() < 0.3]
        held = upstream(view, wanted, None)
        covering = [signature_of(view, each)[0] for each in held if isinstance(each.record, Contribution)]
        signatures = {each.index: each for each in covering}
        signed = {}
        for index, signature in signatures.items():
            covered = covered_by(view, index, signature.record)
            if len(places := [at for at, each in enumerate(covered) if each in held]) < len(covered):
                signed[index] = membership(places, [each.hash for each in covered])
        if scope == "run":
            subject = [each for each in held if each.record.run == run][-1]
        without = [each for each in view.added if each not in held and each.index not in signatures]
        return self.proof(subject, scope, without, signed=signed, sealed=sealed)


def membership(places, leaves):
    return Membership(places, prove_subset(places, len(leaves), memory_reader(leaves)))


def ids(records):
    return [each.id for each in records]


RECORDS, NOTICES, DEPENDANTS = Code.MISSING_RECORDS, Code.MISSING_NOTICES, Code.MISSING_DEPENDANTS

# Each question: the kind of record that it is about, how to ask, what to compare, and what may excuse a difference.
QUESTIONS = {
    "runs": ("", lambda s, run, _: s.runs(), list, {Code.MISSING_RUNS}),
    "records": ("", lambda s, run, _: s.records(run=run), ids, {RECORDS}),
    "outcome": ("", lambda s, run, _: s.outcome(run), lambda a: a and (a.id, a.word, ids(a.replaced)), {RECORDS}),
    "holds": ("", lambda s, run, _: s.holds(), ids, {NOTICES}),
    "erasures": ("", lambda s, run, _: s.erasures(), ids, {NOTICES}),
    "quarantines": ("", lambda s, run, _: s.quarantines(run=run), ids, {NOTICES}),
    "verdict": ("", lambda s, run, _: s.attribution(run), lambda a: a.verdict, {RECORDS}),
    "directive": ("", lambda s, run, _: s.attribution(run), lambda a: a.proceed, {RECORDS, NOTICES}),
    "lineage": ("", lambda s, run, _: s.lineage(run), lambda a: (a.verdict, a.erased), {RECORDS, NOTICES}),
    "decisions": ("", lambda s, run, _: s.lineage(run), lambda a: a.decisions, {RECORDS}),
    "continued": ("", lambda s, run, _: s.argument(run), lambda a: a.continued_in, {DEPENDANTS}),
    "labels": ("", lambda s, run, _: s.argument(run), lambda a: a.grounded.labels, {RECORDS}),
    "objections": ("", lambda s, run, _: s.find_contradictions(run), lambda a: [c.resolved for c in a], {RECORDS}),
    "history": ("step", lambda s, run, name: s.step_history(name, run=run), lambda a: ids(a.revisions), {RECORDS}),
    "blame": ("decision", lambda s, run, name: s.blame(name, run=run), lambda a: ids(a.records), set()),
    "faults": (
        "decision",
        lambda s, run, name: s.blame(name, run=run),
        lambda a: [each.quarantined for each in a.records],
        {NOTICES},
    ),
    "credit": ("decision", lambda s, run, name: s.credit(name, run=run), lambda a: a.agents, set()),
    "impact": ("evidence", lambda s, run, name: s.impact(name, run=run), lambda a: ids(a.records), {DEPENDANTS}),
    "body": ("evidence", lambda s, run, name: s.get(name, run=run), lambda a: a.body, {NOTICES}),
}


def compare(proved, whole, seen):
    for run in proved.runs():
        held = list(proved.records(run=run))
        for question, (kind, ask, essence, excuses) in QUESTIONS.items():
            for name in [each.name for each in held if each.kind == kind] if kind else [None]:
                try:
                    answer = ask(proved, run, name)
                except InputError:  # "not known" claims nothing
                    continue
                if essence(answer) != essence(ask(whole, run, name)):
                    assert excuses & {each.code for each in answer.warnings}, (question, run, name)
                    seen[question] += 1
        for decision in (each for each in held if each.kind == "decision"):
            rests_on = {each.name for each in whole.blame(decision).records[:-1]}
            for name in NAMES:
                for source in (proved, whole):
                    with suppress(InputError):
                        assert (source.dispute(decision, name).relation != "none") == (name in rests_on)
                        seen["dispute"] += 1


def test_an_answer_from_a_proof_is_the_logs_or_says_why_it_may_not_be():
    seen = Counter()
    for seed in range(LOGS):
        operator = Operator(seed)
        whole = operator.audit()
        for _ in range(PROOFS):
            try:
                proved = verify_proof(operator.forged_proof(), operator.key)
            except VerificationError:
                seen["refused"] += 1
            else:
                compare(proved, whole, seen)
    # The operator has managed to change each answer that can be changed, so every excuse was put to the test.
    assert set(seen) == {"refused", "dispute", *(question for question, (*_, excuses) in QUESTIONS.items() if excuses)}


@pytest.mark.parametrize("seed", range(20))
def test_a_seal_that_omits_a_record_is_refused_or_doubted_in_every_answer(seed):
    operator = Operator(seed)
    place = {"v": 1, "run": "s"}
    said = [
        operator.add(Message(name=name, agent=operator.random.choice("abc"), act="assert", **place), name)
        for name in NAMES[:4]
    ]
    operator.sign()
    dropped = said.pop(operator.random.randrange(len(said)))
    trees = RunTrees(said)
    roots = {"records_root": trees.records_root, "attribution_dag_hash": trees.attribution_dag_hash}
    seal = operator.seal("s", records=len(said), steps=len(said), **roots)
    signature, record = signature_of(operator.view, dropped)
    covered = covered_by(operator.view, signature.index, record)
    others = [each for each in operator.view.added if each.record.run != "s" and type(each.record) is not AgentKey]
    if len(covered) > 1:  # the signature must come along, and it counts the record
        places = [at for at, each in enumerate(covered) if each != dropped]
        signed = {signature.index: membership(places, [each.hash for each in covered])}
        with pytest.raises(VerificationError, match=f"must list all {len(covered)} records"):
            verify_proof(operator.proof(seal, "run", [*others, dropped], signed=signed), operator.key)
    else:
        proved = verify_proof(operator.proof(seal, "run", [*others, dropped, signature]), operator.key)
        for answer in (proved.argument("s"), proved.attribution("s"), proved.lineage("s"), proved.records(run="s")):
            assert Code.UNCHECKED_RULES in {each.code for each in answer.warnings}
