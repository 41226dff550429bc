"""Logs that the operator signed validly, each breaking one rule. The audit and the proof must both refuse them."""

import pytest
from msgspec.structs import replace

from ledger import Ed25519Signer, VerificationError, VerifierKey, verify_proof
from ledger.limits import MAX_SIGNATURE_DISTANCE
from ledger.records.body import pack_body
from ledger.records.codec import encode
from ledger.records.kinds.base import UNSET_HASH, Link
from ledger.records.kinds.reasoning import Decision, Edit, Evidence, Set, Step, binding_hash
from ledger.records.kinds.retention import Erasure
from ledger.records.kinds.review import Informational, Quarantine, Rederivation
from ledger.records.kinds.run import Subjects
from ledger.records.kinds.signing import AgentKey, current_key
from ledger.records.stretches import signature_of
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.note import sign_note
from ledger.verify.proof_file import Membership
from tests.forge import ORIGIN, Forge, link

OTHER = bytes(range(32))


def by(agent="a", run="r", **fields):
    return {"v": 1, "run": run, "agent": agent, **fields}


@pytest.fixture
def forge():
    forge = Forge()
    forge.e1 = forge.add(Evidence(**by(name="e1")), "one")
    forge.e2 = forge.add(Evidence(**by(name="e2")), "two")
    forge.step = forge.add(Step(**by(name="s")), "step")
    forge.sign()
    return forge


def decide(forge, *links, **overrides):
    return forge.add(Decision(UNSET_HASH, **by(name="d", links=links)), "decided", **overrides)


def revoke(forge):
    forge.add(AgentKey(1, v=1, name=AgentKey.name_of("a", 1), agent="a"))


def evidence(forge, name="x", **fields):
    return forge.add(Evidence(**by(name=name, **fields)), "text")


def late_signature(forge):
    evidence(forge)
    for number in range(MAX_SIGNATURE_DISTANCE):
        forge.add(Subjects(v=1, run="r", name=f"filler{number}"), [])


def swapped_body(forge):
    forge.view.bodies[forge.e1.index] = pack_body("other")


def erasure(forge, *targets, **fields):
    return forge.add(Erasure(targets, v=1, name=Erasure.prefix("") + "1", **fields), "why")


def rederivation_filed_elsewhere(forge):
    again = forge.add(Step(**by("b", "q", name="again")), "step")
    links = link("original", forge.step), link("rederived", again)
    forge.add(Rederivation("p", v=1, name=Rederivation.prefix("p") + "1", links=links), "why")


FORGERIES = {
    "binding_hash does not match": lambda f: decide(
        f, link("evidence", f.e1), decision_evidence_binding_hash=binding_hash(b"".join(sorted([f.e1.hash, f.e2.hash])))
    ),
    "no earlier record has that id": lambda f: decide(f, Link("evidence", "r", "e1", f.e2.hash), derive=False),
    "links to 'later'": lambda f: (
        decide(f, Link("evidence", "r", "later", OTHER), derive=False),
        evidence(f, "later"),
    ),
    "cannot have a 'revises' link": lambda f: evidence(f, links=(link("revises", f.step),)),
    "must be one of": lambda f: f.add(Edit("refine", "e1", **by(name="x", links=(link("revises", f.e1),))), "x"),
    "stay in its own run": lambda f: (
        f.add(Edit("refine", "s", **by(run="q", name="x", links=(link("revises", f.step),))), "x"),
    ),
    "needs a revises link": lambda f: f.add(Edit("refine", "s", **by(name="x")), "x", derive=False),
    "the limit is 24": lambda f: f.add(Edit("refine", "s", **by(name="x", links=(link("revises", f.step),) * 25)), "x"),
    "step does not match": lambda f: f.add(
        Edit("refine", "s", **by(name="x", links=(link("revises", f.step),))), "x", step="e1"
    ),
    "already used": lambda f: evidence(f, "e1"),
    "is sealed; record": lambda f: (f.seal("r"), evidence(f)),
    "'@seal' is already used": lambda f: (f.seal("r"), f.seal("r", time=1)),
    "no other record, is named": lambda f: f.seal("r", name="second"),
    "records_root does not match": lambda f: f.seal("r", records_root=OTHER),
    "its records does not match": lambda f: f.seal("r", records=2),
    "its steps does not match": lambda f: f.seal("r", steps=0),
    "its decisions does not match": lambda f: f.seal("r", decisions=1),
    "attribution_dag_hash does not match": lambda f: f.seal("r", attribution_dag_hash=OTHER),
    "evidence_aggregation_tree does not match": lambda f: f.seal("r", evidence_aggregation_tree=OTHER),
    "names no agent": lambda f: f.seal("r", agent="a"),
    "erasure record is the operator's": lambda f: erasure(f, (0, 1), agent="a"),
    "<= 9007199254740991": lambda f: evidence(f, time=2**53 + 1),  # RFC 8785 would round it
    "needs a body": lambda f: f.add(Evidence(**by(name="x"))),
    "has no body": lambda f: f.add(Set(**by(name="x")), "text"),
    "control character": lambda f: evidence(f, "x\n"),
    "needs its run's name": lambda f: evidence(f, run=""),
    "agent's name must be text": lambda f: evidence(f, agent="", imported=True),
    "not canonical": lambda f: f.add(Set(**by(name="x")), leaf=encode(Set(**by(name="x"))) + b" "),
    "does not match its commitment": swapped_body,
    "no agent signature covers": lambda f: (evidence(f), f.unsigned.clear()),
    "signature of agent 'a' is not valid": lambda f: (evidence(f), f.sign(signature=bytes(64))),
    "has another key": lambda f: (evidence(f), f.sign(Ed25519Signer.generate())),
    "has no registered key": lambda f: (f.agent_keys.update(b=Ed25519Signer.generate()), evidence(f, agent="b")),
    "was revoked": lambda f: (evidence(f), revoke(f)),
    "does not cover": lambda f: (evidence(f), f.sign(root=OTHER)),
    "does not cover.": lambda f: (evidence(f), f.sign(count=2)),
    "does not cover..": lambda f: f.add(f.view.added[-1].record),
    "does not cover...": lambda f: (f.unsigned.update({("r", "a"): []}), f.sign()),
    "no name and no time": lambda f: (evidence(f), f.sign(name="x2")),
    "more than 4,096 leaves after": late_signature,
    "next key of agent 'a' is number 1": lambda f: f.register("a", generation=2, name=AgentKey.name_of("a", 2)),
    "must start with agent_key/": lambda f: f.register("b", name="key"),
    "belongs to no run": lambda f: f.register("b", run="r"),
    "is unsafe": lambda f: f.register("b", key=bytes(32)),
    "no key to revoke": lambda f: f.register("b", key=None),
    "did not sign this change": lambda f: f.register("a", endorsement=bytes(64)),
    "no agent of its own": lambda f: f.add(Erasure(((0, 1),), v=1, name=Erasure.prefix("") + "1", agent="a"), "why"),
    "separate, ascending ranges": lambda f: erasure(f, (4, 5), (0, 1)),
    "is about run 'q'": lambda f: f.add(Erasure(((1, 2),), "q", v=1, name=Erasure.prefix("q") + "1"), "why"),
    "name of the target": lambda f: f.add(Informational("r\n", v=1, name=Informational.prefix("r\n") + "1"), "why"),
    r"agent's name 'a.n'": lambda f: f.add(Quarantine("r", "a\n", v=1, name=Quarantine.prefix("r") + "1"), "why"),
    "must name the run of the original": rederivation_filed_elsewhere,
    "its derived_from is 'people'": lambda f: f.add(
        Step(**by(name="x", links=(link("derived_from", f.add(Subjects(v=1, run="r", name="people"), [])),))), "x"
    ),
    "ranges of earlier records": lambda f: erasure(f, (0, 1000)),
    "was erased": lambda f: erasure(f, (f.e1.index, f.e1.index + 1)),
}


def last_of_run(forge):
    return [entry for entry in forge.view.added if entry.record.run == "r" and entry.record.name][-1]


def test_the_honest_log_passes(forge):
    decide(forge, link("evidence", forge.e1))
    forge.sign()
    seal = forge.seal("r")
    assert forge.audit().count == verify_proof(forge.proof(seal), forge.key).count == forge.view.size


@pytest.mark.parametrize("cause", FORGERIES)
def test_a_broken_rule_is_refused_and_named(forge, cause):
    FORGERIES[cause](forge)
    forge.sign()
    with pytest.raises(VerificationError, match=cause) as refusal:
        forge.audit()
    assert "record " in str(refusal.value)
    with pytest.raises(VerificationError, match=cause):
        verify_proof(forge.proof(last_of_run(forge)), forge.key)


def test_erasing_a_record_again_fails_the_audit(forge):
    for name in "12":
        forge.add(Erasure(((0, 1),), v=1, name=Erasure.prefix("") + name), "why")
    with pytest.raises(VerificationError, match="record 0 was erased already"):
        forge.audit()


def test_a_body_that_vanished_fails_the_audit(forge):
    del forge.view.bodies[forge.e2.index]
    with pytest.raises(VerificationError, match=r"'e2'.* is missing"):
        forge.audit()


def test_a_checkpoint_over_other_records_fails_the_audit(forge, monkeypatch):
    signed = sign_note(Checkpoint(ORIGIN, forge.view.size, OTHER).text, forge.key, forge.signer)
    monkeypatch.setattr(Forge, "checkpoint", signed)
    with pytest.raises(VerificationError, match="not those that the checkpoint signs"):
        forge.audit()


def test_a_cut_tail_fails_the_audit(forge, monkeypatch):
    monkeypatch.setattr(Forge, "checkpoint", forge.checkpoint)
    forge.view.added.pop()
    with pytest.raises(VerificationError, match="not all there"):
        forge.audit()


def test_a_source_cannot_show_the_rules_one_log_and_the_tree_another(forge):
    honest = forge.leaves(0, forge.view.size)
    forge.view = Forge().view
    forge.agent_keys.clear()
    for name in ("x", "x", "x"):
        evidence(forge, name)
    forge.sign()
    for order, cause in ((1, "does not match its commitment"), (-1, "already used")):
        reads = iter([honest, Forge.leaves(forge, 0, forge.view.size)][::order])
        forge.leaves = lambda start, stop, reads=reads: next(reads)
        with pytest.raises(VerificationError, match=cause):
            forge.audit()


def test_a_fork_fails_against_the_earlier_checkpoint(forge):
    seen = forge.checkpoint
    forge.view, forge.agent_keys = Forge().view, {}
    for name in "abcdef":
        last = evidence(forge, name)
    forge.sign()
    with pytest.raises(VerificationError, match="forked"):
        forge.audit(since=seen)
    with pytest.raises(VerificationError, match="no link to your earlier checkpoint"):
        verify_proof(forge.proof(last), forge.key, since=seen)


class TestPins:
    def pins(self, signer):
        return {"a": VerifierKey.ed25519("a", signer.public_key)}

    def check_both(self, forge, pinned):
        forge.sign()
        proof = forge.proof(last_of_run(forge))
        return [
            lambda **more: forge.audit(pins=self.pins(pinned), **more),
            lambda **more: verify_proof(proof, forge.key, pins=self.pins(pinned), **more),
        ]

    def test_the_operators_own_key_under_the_agents_name(self, forge):
        for check in self.check_both(forge, Ed25519Signer.generate()):
            with pytest.raises(VerificationError, match="not the pinned one"):
                check()

    def test_a_rotation_that_the_agent_did_not_sign(self, forge):
        pinned = forge.agent_keys["a"]
        forge.register("a")
        evidence(forge)
        for check in self.check_both(forge, pinned):
            with pytest.raises(VerificationError, match="not the pinned one"):
                check()

    def test_a_rotation_that_only_the_operators_key_signed(self, forge):
        pinned, next_key = forge.agent_keys["a"], Ed25519Signer.generate()
        forge.register("a")
        text = AgentKey(2, next_key.public_key, v=1, agent="a").endorsed_text(ORIGIN)
        forge.register("a", next_key, endorsement=forge.agent_keys["a"].sign(text))
        evidence(forge)
        for check in self.check_both(forge, pinned):
            with pytest.raises(VerificationError, match="not the pinned one"):
                check()

    def test_the_operators_key_between_two_pinned_ones_is_not_an_older_key(self, forge):
        first, last = forge.agent_keys["a"], Ed25519Signer.generate()
        forge.register("a")
        evidence(forge)
        forge.sign()
        forge.register("a", last)
        with pytest.raises(VerificationError, match="not the pinned one"):
            forge.audit(pins={"a": [self.pins(each)["a"] for each in (first, last)]}, allow_unpinned=True)

    def test_registering_the_pinned_key_later_does_not_vouch_for_earlier_records(self, forge):
        pinned = Ed25519Signer.generate()
        forge.register("a", pinned)
        for check in self.check_both(forge, pinned):
            with pytest.raises(VerificationError, match=r"'e1'.* older than the pinned one"):
                check()
            verified = check(allow_unpinned=True)
            assert verified._assurance(forge.e1) == "operator"
            assert "3 records of 'a' NOT signed by a pinned key" in verified.summary
            assert any(claim.startswith("Anything by 'a'") for claim in verified.not_shown)

    def test_an_import_that_names_the_agent_is_not_its_word(self, forge):
        named = evidence(forge, imported=True)
        for check in self.check_both(forge, forge.agent_keys["a"]):
            with pytest.raises(VerificationError, match=r"'x'.* an importer signed it"):
                check()
            verified = check(allow_unpinned=True)
            assert [verified._assurance(each) for each in (forge.e1, named)] == ["pinned", "importer"]
            assert "1 record of 'a' NOT signed by a pinned key" in verified.summary


class TestProofClaims:
    def test_a_record_outside_its_signature(self, forge):
        """The operator slips a record in among those that the agent signed."""
        signed = evidence(forge, "signed")
        slipped = evidence(forge, "slipped")
        forge.unsigned["r", "a"].remove(slipped.hash)
        forge.sign()
        others = [forge.e1, forge.e2, forge.step, forge.view.added[4], signed]
        for paths in ({}, {forge.view.size - 1: Membership([0], [])}):
            with pytest.raises(VerificationError, match="does not cover"):
                verify_proof(forge.proof(slipped, "record", others, signed=paths), forge.key)

    def test_a_seal_that_does_not_list_the_record(self):
        forge = Forge()
        only = evidence(forge)
        forge.sign()
        forge.seal("r", records_root=OTHER)
        with pytest.raises(VerificationError, match="does not list"):
            verify_proof(forge.proof(only, "record"), forge.key)

    def test_a_seal_that_lists_another_binding(self):
        forge = Forge()
        decision = decide(forge)
        forge.sign()
        forge.seal("r", evidence_aggregation_tree=OTHER)
        paths = {"records": Membership([0], []), "decisions": Membership([0], [])}
        with pytest.raises(VerificationError, match="does not list"):
            verify_proof(forge.proof(decision, "record", sealed=paths), forge.key)

    def test_a_partial_run_passed_off_as_a_record(self, forge):
        with pytest.raises(VerificationError, match="has no part in"):
            verify_proof(forge.proof(forge.e1, "record"), forge.key)

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"signed": {0: Membership([0], [])}}, "signature that it does not hold"),
            ({"sealed": {"records": Membership([0], [])}}, "seal that it does not need"),
        ],
    )
    def test_parts_that_nothing_checks(self, forge, change, cause):
        with pytest.raises(VerificationError, match=cause):
            verify_proof(replace(forge.proof(forge.step), **change), forge.key)

    def test_a_run_that_names_an_earlier_record_as_its_last(self, forge):
        with pytest.raises(VerificationError, match="last record"):
            verify_proof(forge.proof(forge.e1), forge.key)

    def test_a_history_without_a_seal(self, forge):
        with pytest.raises(VerificationError, match="needs a step and its run's seal"):
            verify_proof(forge.proof(forge.step, "history"), forge.key)


def test_the_current_key_is_found_without_reading_all_the_others(monkeypatch):
    forge = Forge()
    assert current_key(forge.view, "a") is None
    for generation in range(100):
        forge.register("a")
        assert current_key(forge.view, "a").generation == generation
    reads, find = [], forge.view.find
    monkeypatch.setattr(forge.view, "find", lambda *place: reads.append(place) or find(*place))
    current_key(forge.view, "a")
    assert len(reads) < 20


def test_a_name_past_the_limit_fails_the_audit(forge):
    evidence(forge, "x" * 257)
    forge.sign()
    with pytest.raises(VerificationError, match="longer than 256 bytes"):
        forge.audit()


def test_a_record_is_covered_by_the_signature_of_its_own_run(ledger):
    with ledger.batch():
        handles = [ledger.run(run).agent("a").evidence("text") for run in ("first", "second")]
    assert [signature_of(ledger._engine.view(), handle.entry)[1].run for handle in handles] == ["first", "second"]
