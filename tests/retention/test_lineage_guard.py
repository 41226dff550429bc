"""Summarising, the verdicts, and an operator who breaks their rules."""

import pytest
from msgspec.structs import replace

from ledger import (
    ConflictError,
    Ed25519Signer,
    InputError,
    LineageLostError,
    LineagePolicy,
    VerificationError,
    VerifierKey,
    verify_path,
    verify_proof,
)
from ledger.lineage.preservation.attestation import attest
from ledger.lineage.preservation.guard import judge, judge_part
from ledger.records.body import pack_body
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.compression import Compression, Verification, compression
from ledger.records.kinds.reasoning import Decision, Evidence, Set
from ledger.records.kinds.retention import Erasure, Hold, Summary
from ledger.store.log import NUMBER_BYTES
from ledger.store.view import REMOVED
from ledger.tlog.merkle import memory_reader, prove_subset
from ledger.verify.proof_file import Membership
from tests.forge import ORIGIN, Forge, link
from tests.retention.helpers import all_bytes, audited, proved
from tests.support import overwrite, record_loan


@pytest.fixture
def review(ledger):
    """Of a hundred items, two decisions used three each, one of them the same."""
    run = ledger.run("review")
    agent = run.agent("a")
    with run.batch():
        for number in range(100):
            agent.evidence(f"Item {number}.", name=f"e{number}")
        agent.decide("Approve", name="approve", evidence=["e1", "e2", "e3"])
        agent.decide(
            "Refuse", name="refuse", evidence=["e3", "e4"], derived_from=[agent.propose("So", derived_from="e5")]
        )
    run.seal()
    return ledger.compress(run=run, summary="100 evidence items were reviewed")


def test_evidence_is_not_merged_across_decisions(ledger, review):
    assert len(review.prunings[0].pruned) == 95
    for name, bound in {"approve": [1, 2, 3], "refuse": [3, 4]}.items():
        proof = proved(ledger, name, run="review")
        evidence = proof.get(name, run="review").linked("evidence")
        assert [each.content for each in evidence] == [f"Item {number}." for number in bound]
        assert proof.lineage().verdict == "LINEAGE_PRESERVED"


def test_a_source_that_was_not_reviewed_cannot_be_cited_afterwards(ledger, review):
    for source in ("e4", "e50"):  # the other decision's, and a pruned one
        assert audited(ledger).dispute("approve", source, run="review").relation == "none"
    with pytest.raises(ConflictError):
        ledger.run("review").agent("a").decide("Approve", name="approve", evidence=["e1", "e2", "e3", "e4"])
    forge = Forge()
    reviewed, other = (forge.add(Evidence(v=1, run="r", name=name, agent="a"), name) for name in "xy")
    decision = Decision(UNSET_HASH, v=1, run="r", name="d", agent="a", links=(link("evidence", reviewed),))
    forge.add(decision, "Approve", links=(link("evidence", other),))
    forge.sign()
    add_receipt(forge)
    with pytest.raises(VerificationError, match="decision_evidence_binding_hash"):
        forge.audit()


def test_two_disputes_are_settled_from_the_compressed_artifacts_alone(ledger, review, tmp_path):
    key, proof = ledger.verifier_key, bytes(ledger.prove(run="review"))
    ledger.export(tmp_path / "export")
    ledger.close()
    for source in (verify_proof(proof, key), verify_path(tmp_path / "export", key)):
        relations = {
            decision: [source.dispute(decision, f"e{number}", run="review").relation for number in (1, 3, 5, 6)]
            for decision in ("approve", "refuse")
        }
        assert relations["approve"] == ["direct", "direct", "none", "none"]
        assert relations["refuse"] == ["none", "direct", "indirect", "none"]
        assert source.get("e6", run="review").body == "pruned"
        assert source.compression_transformation_receipts()[0].content == "100 evidence items were reviewed"
        assert source.lineage("review").manifest_digest == verify_proof(proof, key).lineage("review").manifest_digest


def test_a_decisions_proof_has_the_summarys_receipt_but_not_its_text(ledger, review):
    summary, _ = proved(ledger, "approve", run="review").compression_transformation_receipts()
    assert (summary.kind, summary.decisions, summary.body) == ("summary", 2, "withheld")


@pytest.mark.folder
def test_pruned_text_is_destroyed(address, review):
    stored = all_bytes(address)
    assert b"Item 5." in stored and b"Item 6." not in stored


def test_a_decision_in_another_run_keeps_what_it_rests_on(ledger):
    loan = record_loan(ledger)
    other = ledger.run("appeal").agent("a")
    other.decide("Uphold", name="uphold", derived_from=[other.propose("Look", derived_from=[loan.unused])])
    size = ledger.size
    with pytest.raises(LineageLostError, match=r"LINEAGE_LOST.*'uphold' in run 'appeal'") as refusal:
        ledger.compress(run="loan", summary="A scan", drop="unused")
    assert (refusal.value.manifest.verdict, refusal.value.manifest.lost) == ("LINEAGE_LOST", ["uphold"])
    assert ledger.size == size
    assert ledger.compress(run="loan", summary="A scan").prunings[0].pruned == []


def test_a_decision_that_arrives_while_the_summary_is_written_is_respected(ledger):
    loan = record_loan(ledger)

    def summary(run, records):
        assert (run, [each.content for each in records]) == ("loan", [b"\xff\x00 a scan"])
        ledger.run("appeal").agent("a").decide("Uphold", evidence=[loan.unused])
        return "A scan"

    done = ledger.compress(run="loan", summary=summary)
    assert (done.prunings[0].pruned, done.lineage.verdict) == ([], "LINEAGE_PRESERVED")


def test_exempt_decisions_keep_nothing_unless_a_disputable_one_rests_on_them(ledger):
    run = ledger.run("r")
    agent = run.agent("a")
    agent.decide("Try", name="try", evidence=[agent.evidence("x", name="x")], exemption="exploratory")
    agent.decide("Sum", name="sum", derived_from=[agent.propose("y", name="y")], exemption="reverifiable")
    probe = agent.decide("Probe", name="probe", evidence=[agent.evidence("z", name="z")], exemption="exploratory")
    agent.decide("Act", name="act", evidence=[probe])
    with pytest.raises(ConflictError, match="not sealed"):
        ledger.compress(run=run, summary="Trials")
    run.seal()
    done = ledger.compress(older_than="0s", summary="Trials")
    assert done.prunings[0].pruned == ["x", "try", "y", "sum"]
    assert (done.lineage.verdict, done.lineage.decisions, done.lineage.exempt) == ("LINEAGE_PRESERVED", 1, 3)
    assert audited(ledger).lineage().manifest_digest == done.lineage.manifest_digest


def test_a_later_decision_on_a_pruned_body_is_recorded_and_its_verdict_says_so(ledger, review):
    late = ledger.run("late").agent("a").decide("Reopen", name="reopen", evidence=[("review", "e50")])
    for erased in (False, True):  # erasing it afterwards must not hide the loss
        for source in (ledger, audited(ledger), proved(ledger, late)):
            manifest = source.lineage("late")
            assert (manifest.verdict, manifest.lost, manifest.directive[:4]) == ("LINEAGE_LOST", ["reopen"], "HALT")
            assert manifest.erased == ["reopen"] * erased
        ledger.erase("e50", run="review", reason="Request")
    assert ledger.lineage("review").verdict == "LINEAGE_PRESERVED"
    lax = ledger.lineage(policy=LineagePolicy(require_lineage_preservation=False))
    assert (lax.verdict, bool(lax)) == ("LINEAGE_LOST", True)
    assert lax.manifest_digest != ledger.lineage().manifest_digest


def test_withheld_evidence_is_never_preserved(ledger, review, tmp_path):
    ledger.export(tmp_path / "export", withhold=True)
    export = verify_path(tmp_path / "export", ledger.verifier_key)
    for source in (export, proved(ledger, "approve", run="review", withhold=True)):
        assert source.lineage().verdict == "RECONSTRUCTION_AVAILABLE"
        with pytest.raises(InputError):
            source.attest(Ed25519Signer.generate())


def test_a_second_partys_signature(ledger, review):
    signer = Ed25519Signer.generate()
    policy = LineagePolicy(verifiers=(VerifierKey.ed25519("auditor", signer.public_key),))
    assert ledger.lineage(policy=policy).verdict == "RECONSTRUCTION_AVAILABLE"
    first, second = audited(ledger).attest(signer)
    with pytest.raises(InputError, match="not valid"):
        ledger.add_attestations([replace(first, receipt=second.receipt)])
    ledger.add_attestations([first, second])
    assert proved(ledger, "approve", run="review").lineage(policy=policy).verdict == "LINEAGE_PRESERVED"


def add_receipt(forge, start=0, number=0, **overrides):
    name = Compression.name_of(number)
    draft = Compression(number, start, forge.view.size, "zstd", 9, 1, 1, 1, UNSET_HASH, 0, UNSET_HASH, v=1, name=name)
    return forge.add(draft, **overrides)


def add_verification(forge, receipt, signed=None, key=None):
    key = key or forge.signer.public_key
    signature = Verification.sign(ORIGIN, signed or receipt, forge.signer)
    name = Verification.name_of(receipt.record.name, key)
    return forge.add(Verification(key, signature, v=1, name=name, links=(link("verifies", receipt),)))


def add_summary(forge, name, run="r", of_run="r", sealed="r", **overrides):
    index, links = forge.view.find(run, name).index, (link("summarises", forge.view.seal(sealed)),)
    draft = Summary(((index, index + 1),), of_run, "summary", 1, 1, UNSET_HASH, 0, UNSET_HASH, v=1, links=links)
    forge.view.bodies.pop(index, None)
    return forge.add(draft, "Summary", name=Summary.prefix(of_run) + str(forge.view.size), **overrides)


def add_other_run(forge):
    forge.add(Evidence(v=1, run="q", name="text", agent="a"), "text")
    forge.add(Set(v=1, run="q", name="set", agent="a"))
    forge.sign()
    forge.seal("q")
    return forge


def add_hold(forge, run="r"):
    return forge.add(Hold(run, v=1, name=Hold.prefix(run) + "1"), "Case")


def add_erasure(forge):
    index = forge.view.find("r", "used").index
    del forge.view.bodies[index]
    return forge.add(Erasure(((index, index + 1),), v=1, name=Erasure.prefix("") + "1"), "Why")


@pytest.fixture
def forge():
    forge = Forge()
    used, _ = (forge.add(Evidence(v=1, run="r", name=name, agent="a"), name) for name in ("used", "unused"))
    forge.add(Decision(UNSET_HASH, v=1, run="r", name="d", agent="a", links=(link("evidence", used),)), "Approve")
    forge.sign()
    forge.seal("r")
    return forge


def test_the_forge_can_also_be_honest(forge):
    for receipt in (add_summary(forge, "unused"), add_receipt(forge)):
        assert forge.audit().lineage().verdict == "RECONSTRUCTION_AVAILABLE"
        add_verification(forge, receipt)
    assert forge.audit().lineage().verdict == "LINEAGE_PRESERVED"
    add_erasure(forge)
    assert forge.audit().lineage().verdict == "EVIDENCE_ERASED"


FORGERIES = {
    "its records_root": lambda forge: add_receipt(forge, records_root=bytes(32)),
    "its evidence_aggregation_tree": lambda forge: add_receipt(forge, evidence_aggregation_tree=bytes(32)),
    "its decisions": lambda forge: add_summary(forge, "unused", decisions=0),
    "must start where": lambda forge: add_receipt(forge, start=1),
    "no compression receipt number 0": lambda forge: add_receipt(forge, number=1),
    "signature is not valid": lambda forge: add_verification(forge, add_receipt(forge), signed=forge.view.added[0]),
    "its key is unsafe": lambda forge: add_verification(forge, add_receipt(forge), key=bytes(32)),
    "no run named 'q'": lambda forge: add_hold(forge, "q"),
    "must link to the seal of run 'r'": lambda forge: add_summary(add_other_run(forge), "unused", sealed="q"),
    "'text'.* is no contribution to run 'r'": lambda forge: add_summary(add_other_run(forge), "text", "q"),
    "'set'.* whose body is still there": lambda forge: add_summary(add_other_run(forge), "set", "q", "q", "q"),
    "'unused'.* whose body is still there": lambda forge: [add_summary(forge, "unused") for _ in range(2)],
    "LINEAGE_LOST": lambda forge: add_summary(forge, "used"),
    "'unused'.* legal hold": lambda forge: (add_hold(forge), add_summary(forge, "unused")),
    "'used'.* legal hold": lambda forge: (add_hold(forge), add_erasure(forge)),
    "is missing": lambda forge: (add_verification(forge, add_receipt(forge)), forge.view.bodies.pop(1)),
}


@pytest.mark.parametrize("cause", FORGERIES)
def test_a_validly_signed_log_that_breaks_a_rule_is_refused(forge, cause):
    FORGERIES[cause](forge)
    with pytest.raises(VerificationError, match=cause):
        forge.audit()


@pytest.mark.parametrize("cause", ["its records_root", "its decisions", "signature is not valid"])
def test_the_guard_recomputes_receipts_that_no_audit_has_seen(forge, cause):
    FORGERIES[cause](forge)
    manifest = judge(forge.view, None, LineagePolicy(require_lineage_preservation=False))
    assert (manifest.verdict, manifest.directive[:26]) == ("LINEAGE_LOST", "HALT: The trail is damaged")
    assert cause in manifest.damage[0]
    with pytest.raises(VerificationError, match=f"nothing was signed: .*{cause}"):
        attest(forge.view, forge.signer)


def test_the_guard_recomputes_bindings(forge):
    decision = Decision(UNSET_HASH, v=1, run="q", name="swapped", agent="a")
    forge.add(decision, "Approve", links=(link("evidence", forge.view.find("r", "used")),))
    manifest = judge(forge.view, "q")
    assert manifest.lost == ["swapped"]
    assert "decision_evidence_binding_hash does not match" in manifest.damage[0]


def test_the_guard_does_not_repeat_what_was_just_recomputed(forge):
    add_receipt(forge, records_root=bytes(32))
    forge.view.bodies[1] = pack_body("other")
    assert len(judge(forge.view, None).damage) == 2
    assert judge(forge.view, None, recomputed=range(forge.view.size)).damage == []


def test_a_part_is_judged_without_the_bodies_around_it(forge):
    used, decision = forge.view.find("r", "used"), forge.view.find("r", "d")
    forge.view.bodies[decision.index] = pack_body("other")
    manifest = judge_part(forge.view, range(used.index, used.index + 1), [decision])
    assert (manifest.decisions, manifest.bodies["present"], manifest.damage) == (1, 1, [])


def test_another_record_under_a_receipts_name_is_no_receipt(forge):
    forge.add(Hold("r", v=1, name=Compression.name_of(0)), "Case")
    with pytest.raises(InputError, match="no compression receipt number 0"):
        compression(forge.view, 0)


def test_withheld_texts_halt_nothing_that_was_never_compressed(forge):
    forge.view.bodies.clear()
    manifest = judge(forge.view, None, LineagePolicy(require_lineage_preservation=False))
    assert manifest.directive == "PROCEED: None of these records was compressed."


def test_what_the_guard_cannot_judge(ledger):
    decision = record_loan(ledger).decision
    with pytest.raises(InputError, match="does not hold what its records rest on"):
        decision.receipt.verify(ledger.verifier_key).lineage()
    with pytest.raises(InputError, match="attest a ledger or an export"):
        proved(ledger, decision).attest(Ed25519Signer.generate())
    with pytest.raises(InputError, match="a verifier's key cannot be read"):
        ledger.lineage(policy=LineagePolicy(verifiers=("auditor",)))


def test_a_proof_cannot_pass_off_a_pruned_text_as_withheld(forge):
    summary = add_summary(forge, "unused")
    cites = (link("evidence", forge.view.find("r", "unused")),)
    late = forge.add(Decision(UNSET_HASH, v=1, run="late", name="d", agent="a", links=cites), "Reopen")
    forge.sign()
    assert forge.audit().lineage().verdict == "LINEAGE_LOST"
    hidden = [summary, *(forge.view.find("r", name) for name in ("used", "d", "@seal"))]
    signature = next(entry for entry in forge.view.added if entry.record.kind == "agent_signature")
    ids = [forge.view.find("r", name).hash for name in ("used", "unused", "d")]
    signed = {signature.index: Membership([1], prove_subset([1], 3, memory_reader(ids)))}
    verified = verify_proof(forge.proof(late, without=hidden, signed=signed), forge.key)
    assert [verified.lineage(run).directive[:4] for run in (None, "late")] == ["WAIT", "WAIT"]


def test_a_proof_cannot_borrow_the_signed_receipt_of_other_records():
    forge = Forge()
    forge.register("a")
    earlier = add_receipt(forge)
    vouched = add_verification(forge, earlier)
    last = forge.add(Evidence(v=1, run="r", name="e", agent="a"), "Text")
    forge.sign()
    own = add_receipt(forge, start=earlier.record.stop, number=1)  # never verified
    assert verify_proof(forge.proof(last, without=[own]), forge.key).lineage().verdict == "NO_COMPRESSION"
    add_verification(forge, add_receipt(forge, start=own.record.stop, number=2))
    manifest = verify_proof(forge.proof(last, without=[own, earlier, vouched]), forge.key).lineage()
    assert manifest.directive.startswith("WAIT: The proof leaves out a receipt")


def test_a_verdict_says_what_it_did_not_see(ledger, review):
    def says(manifest, words):
        return any(words in claim for claim in manifest.not_shown)

    assert says(proved(ledger, "approve", run="review").lineage("review"), "may lack the rest of run")
    assert not says(proved(ledger, run="review").lineage("review"), "may lack the rest of run")
    assert says(ledger.lineage(), "the log's key") and not says(audited(ledger).lineage(), "the log's key")
    agent = ledger.run("partial").agent("a")
    agent.decide("Go", evidence=[agent.gap("A lost span")])
    assert says(ledger.lineage("partial"), "gaps (1)")


def test_a_ledgers_index_cannot_excuse_a_body_that_no_notice_removed(ledger):
    loan = record_loan(ledger)
    (notice,) = ledger.erase(loan.unused, reason="Request").notices
    overwrite(ledger, {REMOVED + loan.score.index.to_bytes(NUMBER_BYTES): notice.index.to_bytes(NUMBER_BYTES)})
    for run in (None, "loan"):
        with pytest.raises(VerificationError, match="did not remove"):
            ledger.lineage(run)
