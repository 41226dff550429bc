import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ledger import Ed25519Signer, InputError, VerificationError, VerifierKey, verify_proof
from ledger.lineage.queries import source_of
from ledger.lineage.text.alignment import Comparison
from ledger.recording.agent import Author
from ledger.records.kinds.reasoning import Edit, Gap, Step
from ledger.records.kinds.review import Quarantine
from ledger.records.roots import step_leaf
from ledger.verify.proof_file import Membership
from tests.forge import Forge, link
from tests.support import record_loan


def authors(lines):
    return [(line.text, line.agent) for line in lines]


def test_the_four_elements_from_a_proof_that_shows_no_other_step(ledger):
    loan = record_loan(ledger)
    proof = ledger.prove(loan.edit, history=True)
    assert b"Decline" not in bytes(proof) and b"verdict" not in bytes(proof) and b"41000" not in bytes(proof)
    verified = verify_proof(bytes(proof), ledger.verifier_key)

    receipt = verified.per_step_contribution_receipt("risk", run="loan")
    assert (receipt.proposal.agent, receipt.proposal.rejected) == ("analyst", ["Low"])
    assert [(edit.agent, edit.action, edit.rejected) for edit in receipt.edits] == [("reviewer", "correct", [])]
    lineage = verified.collaborative_edit_lineage_signature(loan.step)
    assert [(each.action, each.revises) for each in lineage.revisions] == [("propose", []), ("correct", [loan.step.id])]
    assert lineage.whole and lineage == ledger.collaborative_edit_lineage_signature(loan.edit)
    assert [source_of(verified).view.entry(each.signature_index).record.agent for each in lineage.revisions] == [
        "analyst",
        "reviewer",
    ]
    assert [each.confidence for each in verified.contribution_confidence_receipt(loan.step).contributions] == [0.7, 0.9]
    assert verified.attribution_dag_hash("loan") == ledger.attribution_dag_hash("loan")
    assert [each.name for each in verified.blame(loan.edit).records] == ["risk", "risk-2"]


def test_a_proof_of_a_record_does_not_claim_the_whole_history_and_a_receipt_has_none(ledger):
    loan = record_loan(ledger)
    lineage = verify_proof(ledger.prove(loan.step), ledger.verifier_key).collaborative_edit_lineage_signature(loan.step)
    assert (len(lineage.revisions), lineage.whole) == (1, False)
    for record in (loan.step, ledger.get("@seal", run="loan")):
        with pytest.raises(InputError):
            verify_proof(ledger.receipt(record), ledger.verifier_key).step_history(record)


def test_no_confidence_is_not_zero_and_the_chains_is_the_decisions(ledger):
    run = ledger.run("r")
    edit = run.agent("b").edit(run.agent("a").propose("x", confidence=0), "y")
    receipt = ledger.contribution_confidence_receipt(run.agent("c").decide("go", derived_from=[edit], confidence=0.4))
    assert [(each.agent, each.confidence) for each in receipt.contributions] == [("a", 0.0), ("b", None)]
    assert (receipt.chain_confidence, ledger.contribution_confidence_receipt(edit).chain_confidence) == (0.4, None)


def test_concurrent_edits_make_two_heads_until_they_are_merged(ledger):
    run = ledger.run("r")
    step = run.agent("a").propose("one\ntwo\nthree", name="s")
    left = run.agent("b").edit(step, "ONE\ntwo\nthree", name="left")
    right = run.agent("c").edit(step, "one\ntwo\nTHREE", name="right")
    saw_left = run.agent("a").propose("so", derived_from=[left])
    history = ledger.step_history(step)
    assert list(history.present) == ledger.attribution(run).forks[0].heads == ["left", "right"]
    assert [line.agent for line in history.lines("right")] == ["a", "a", "c"]
    with pytest.raises(InputError, match="several heads"):
        history.lines()

    run.agent("d").edit([left, right], "ONE\ntwo\nTHREE\nfour", name="merge")
    history = ledger.step_history(left)
    assert authors(history.lines()) == [("ONE", "b"), ("two", "a"), ("THREE", "c"), ("four", "d")]
    diffs = {(diff.revision, diff.against): diff.lines for diff in history.diffs()}
    assert list(diffs) == [("s", None), ("left", "s"), ("right", "s"), ("merge", "left"), ("merge", "right")]
    assert diffs["left", "s"] == ["@@ -1,3 +1,3 @@", "-one", "+ONE", " two", " three"]
    assert ledger.attribution(run).forks == []
    assert [each.name for each in ledger.blame(saw_left).records[:-1]] == ["s", "left"]


@pytest.mark.parametrize(
    ("old", "new", "agents"),
    [
        ("x\r\ny\r\n", "x\ny\nz", "aab"),
        ({"k": 1, "l": 2}, {"k": 1, "l": 3}, "aaba"),
        ("same\n" * 300, "same\n" * 150 + "new\n" + "same\n" * 150, "a" * 150 + "b" + "a" * 150),
        ("x", "", ""),
    ],
    ids=["line ends", "data", "repeated lines", "emptied"],
)
def test_lines_of_other_content(ledger, old, new, agents):
    run = ledger.run("r")
    edit = run.agent("b").edit(run.agent("a").propose(old), new)
    assert "".join(line.agent for line in ledger.step_history(edit).lines()) == agents


@given(*[st.lists(st.sampled_from("aaabbbcdefghij"), max_size=25)] * 2)
def test_a_diff_turns_the_old_text_into_the_new(old, new):
    patched, at = [], 0
    for line in Comparison(old, new).unified():
        if line.startswith("@@"):
            first, count = map(int, line.split()[1][1:].split(","))
            start = first - (count > 0)
            patched, at = patched + old[at:start], start
            continue
        if line[0] in " -":
            assert old[at] == line[1:]
            at += 1
        if line[0] in " +":
            patched.append(line[1:])
    assert patched + old[at:] == new


def test_scattered_changes_in_a_long_text(ledger):
    run, rows = ledger.run("r"), [f"row {number}" for number in range(40_000)]
    changed = [row + "!" * (number % 2) for number, row in enumerate(rows)]
    edit = run.agent("b").edit(run.agent("a").propose("\n".join(rows)), "\n".join(changed))
    assert [line.agent for line in ledger.step_history(edit).lines()] == ["a", "b"] * 20_000


def test_an_absent_text_is_not_passed_off_as_the_next_editors(ledger):
    loan = record_loan(ledger)
    proof = ledger.prove(loan.step, history=True)
    next(each for each in proof.records if each.index == loan.step.index).body = None
    history = verify_proof(proof, ledger.verifier_key).step_history(loan.step)
    assert [line.certain for line in history.lines()] == [False]
    assert [diff.lines for diff in history.diffs()] == [None, None]
    assert history.per_step_contribution_receipt.proposal.rejected is None


def test_a_lost_beginning_is_shown(ledger):
    run = ledger.run("r")
    edit = run.agent("a").edit(run.agent("a").gap("lost"), "x")
    run.seal()
    history = verify_proof(ledger.prove(edit, history=True), ledger.verifier_key).step_history(edit)
    assert history.per_step_contribution_receipt.proposal is None
    assert not history.collaborative_edit_lineage_signature.whole


@pytest.mark.parametrize("branched", [False, True])
@pytest.mark.parametrize("omitted", [0, 1, 2, 3], ids=["proposal", "first", "middle", "last"])
def test_a_history_with_a_revision_left_out_fails(omitted, branched):
    """The operator makes all paths anew, so only the links and the seal can expose it. Branches leave only the seal."""
    forge, revisions, signatures = Forge(), [], []
    for number in range(4):
        common = {"v": 1, "run": "r", "name": f"s{number}", "agent": "a"}
        links = (link("revises", revisions[0 if branched else -1]),) if revisions else ()
        revisions.append(forge.add(Edit("refine", "", links=links, **common) if links else Step(**common), "text"))
        forge.sign()
        signatures.append(forge.view.added[-1])
    forge.seal("r")
    sealed = {"steps": Membership([0], [])}
    assert verify_proof(forge.proof(revisions[0], "history", sealed=sealed), forge.key).scope == "history"
    cut = forge.proof(revisions[0], "history", without=[revisions[omitted], signatures[omitted]], sealed=sealed)
    by_seal = omitted == 3 or (branched and omitted)
    with pytest.raises(VerificationError, match="not all the revisions" if by_seal else "no earlier record"):
        verify_proof(cut, forge.key)


def test_a_step_smuggled_into_anothers_history_is_not_called_whole():
    forge = Forge()
    proved, smuggled = (forge.add(Step(v=1, run="r", name=name, agent="a"), "x") for name in ("proved", "smuggled"))
    forge.sign()
    hidden = forge.add(Edit("correct", "", v=1, run="r", name="e", agent="a", links=(link("revises", smuggled),)), "y")
    forge.sign()
    left_out = [hidden, forge.view.added[-1]]
    forge.seal("r")
    forge.add(Quarantine("r", v=1, name=Quarantine.prefix("r") + "n", links=(link("faulty", smuggled),)), "a pretext")
    sealed = {"steps": Membership([0], [step_leaf([smuggled.hash, hidden.hash])])}
    verified = verify_proof(forge.proof(proved, "history", without=left_out, sealed=sealed), forge.key)
    assert verified.collaborative_edit_lineage_signature("proved", run="r").whole
    assert not verified.collaborative_edit_lineage_signature("smuggled", run="r").whole


def test_the_dag_hash_changes_with_any_step_edge_contributor_or_revision():
    def dag_hash(step=None, edit=None, extra=False):
        forge, common = Forge(), {"v": 1, "run": "r", "agent": "a", "body": bytes(32)}
        source = forge.add(Gap(name="g", **common))
        first = forge.add(replace(Step(name="s", links=(link("derived_from", source),), **common), **step or {}))
        revision = Edit("refine", "", name="e", links=(link("revises", first),), **common)
        forge.add(replace(revision, **edit or {}))
        if extra:
            forge.add(replace(revision, name="e2"))
        return forge.seal("r").record.attribution_dag_hash

    changes = [{"body": b"x" * 32}, {"agent": "b"}, {"confidence": 0}]
    hashes = [dag_hash(**{part: change}) for part in ("step", "edit") for change in changes]
    hashes += [dag_hash(), dag_hash(step={"links": ()}), dag_hash(edit={"action": "correct"}), dag_hash(extra=True)]
    assert len(set(hashes)) == len(hashes) and dag_hash() == dag_hash()


class Token:
    """Signs, and has no way to give up its key."""

    def __init__(self):
        key = Ed25519PrivateKey.generate()
        self.public_key, self.sign = key.public_key().public_bytes_raw(), key.sign


def test_pinned_operators_and_importers_word_are_told_apart(ledger):
    run, token = ledger.run("r"), Token()
    step = run.agent("own", key=token).propose("x")
    edit = Author("r", "own", run.record, imported=True).edit(run.agent("hosted").edit(step, "y"), "z")
    proof = ledger.prove(run)
    trust = {"key": ledger.verifier_key, "allow_unpinned": True}
    verified = verify_proof(proof, pins={"own": VerifierKey.ed25519("own", token.public_key)}, **trust)
    expected = ["pinned", "operator", "importer"]
    assert [each.assurance for each in verified.blame(edit).records] == expected
    assert [each.assurance for each in verified.attribution("r").contributors] == expected
    assert verified.collaborative_edit_lineage_signature(step).revisions[0].key == token.public_key.hex()
    assert ledger.blame(step).records[0].assurance == "operator"
    with pytest.raises(VerificationError, match="not the pinned one"):
        verify_proof(proof, pins={"own": VerifierKey.ed25519("own", Token().public_key)}, **trust)


def test_a_pin_does_not_vouch_for_what_an_earlier_key_signed():
    forge, key = Forge(), Ed25519Signer.generate()
    for name in ("before", "after"):
        forge.add(Step(v=1, run="r", name=name, agent="a"), "x")
        forge.sign()
        if name == "before":
            forge.register("a", key)
    manifest = forge.audit(pins={"a": VerifierKey.ed25519("a", key.public_key)}, allow_unpinned=True).attribution("r")
    assert [(each.assurance, each.contributions) for each in manifest.contributors] == [("operator", 1), ("pinned", 1)]
