"""An answer says what could be missing and on whose word it stands, and says the same in every form."""

import csv
import html
import io
import pickle

import pytest

from ledger import (
    Ed25519Signer,
    InputError,
    NotFoundError,
    Trust,
    VerificationError,
    VerifierKey,
    make_report,
    verify_path,
    verify_proof,
)
from ledger.lineage.caveats import Code
from ledger.recording.agent import Author
from ledger.records.body import commitment
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.reasoning import Decision, Evidence
from ledger.records.kinds.retention import Erasure, Hold, Summary
from ledger.records.kinds.run import Outcome
from ledger.report.prov import to_prov
from tests.forge import Forge, link

BY_JUDGE = {"v": 1, "run": "r", "agent": "judge"}
COMMANDS = {
    "show --record d": lambda source: source.get("d", run="r"),
    "dispute --record d --evidence e": lambda source: source.dispute("d", "e", run="r"),
    "attribution": lambda source: source.attribution("r"),
    "blame --record d": lambda source: source.blame("d", run="r"),
    "impact --record e": lambda source: source.impact("e", run="r"),
    "credit --record d": lambda source: source.credit("d", run="r"),
    "trace": lambda source: source.trace("r"),
    "trace --record d --value Ship": lambda source: source.trace("r", "d", value="Ship"),
    "lineage": lambda source: source.lineage("r"),
    "argument": lambda source: source.argument("r"),
    "log --kind decision": lambda source: source.records(run="r", kind="decision"),
}


def codes(answer):
    return {each.code for each in answer.warnings}


def row_of(source, run="r"):
    return next(csv.DictReader(io.StringIO(make_report(source, run).csv.decode("utf-8-sig"))))


def page_of(source, run="r"):
    return html.unescape(make_report(source, run).html.decode())


@pytest.fixture
def run(ledger):
    run = ledger.run("r")
    judge = run.agent("judge")
    claim = judge.message("It is safe", name="m", act="assert")
    judge.decide("Ship", name="d", evidence=[judge.evidence("Tests", name="e")], derived_from=[claim], outcome=True)
    return run


@pytest.mark.parametrize("kind", ["export", "proof"])
def test_text_json_csv_page_and_python_warn_alike(ledger, run, cli, tmp_path, kind):
    path, key = tmp_path / kind, ledger.verifier_key
    if kind == "proof":
        ledger.prove(run, withhold=True).save(path)
    else:
        run.seal()
        ledger.run("later", continues="r").seal()
        ledger.run("last", continues="later")
        ledger.export(path, withhold=True)
    verified = verify_path(path, key)
    expected = Code.NO_SEAL if kind == "proof" else Code.CONTINUED
    for command, ask in COMMANDS.items():
        name, *options = command.split()
        arguments = (name, path, "--key", key, "--run", "r", *options)
        answer, text, data = ask(verified), cli(*arguments), cli(*arguments, "--json").json
        assert {expected, Code.ABSENT_TEXTS} <= codes(answer), command
        assert data["warnings"] == answer.warnings
        assert data["warning_codes"] == [each.code for each in answer.warnings]
        assert all(each in text.out + text.err for each in answer.warnings)
        assert answer.continued_in == data["continued_in"] == ([] if kind == "proof" else ["later", "last"])
    row, page = row_of(verified), page_of(verified)
    for answer in (verified.attribution("r"), verified.lineage("r"), verified.argument("r"), verified.outcome("r")):
        assert all(each in row["warnings"] and each in page for each in answer.warnings)
    assert row["continued_in"] == ("" if kind == "proof" else "later, last")


def test_a_whole_log_that_leaves_nothing_open_gives_no_warning(ledger, run):
    run.seal()
    verified = ledger.verify(ledger.verifier_key)
    assert [command for command, ask in COMMANDS.items() if ask(verified).warnings] == []
    assert verified.argument(run).complete and row_of(verified)["objections"] == "none"


@pytest.mark.parametrize("continues", ["r", None])
def test_a_rebuttal_in_another_run_is_named(ledger, run, continues):
    run.seal()
    critic = ledger.run("later", continues=continues).agent("critic")
    critic.message("It is not", act="challenge", relationship="contradicts", responding_to=[ledger.get("m", run=run)])
    for source in (ledger, ledger.verify(ledger.verifier_key)):
        [warning] = source.find_contradictions(run).warnings
        assert (warning.code, warning.runs) == (Code.CONTINUED if continues else Code.ANSWERED_ELSEWHERE, ("later",))
        assert not source.argument(run).complete and row_of(source)["objections"] == "not known"
    assert pickle.loads(pickle.dumps(warning)).runs == ("later",)


def test_without_discourse_it_is_not_known_whether_anyone_objected(ledger, address, cli):
    ledger.run("r").agent("a").message("You are wrong")
    assert codes(ledger.argument("r")) == {Code.NO_DISCOURSE}
    assert row_of(ledger)["objections"] == "not recorded" and "No objection" not in page_of(ledger)
    assert "Contradictions: not known" in cli("argument", address, "--run", "r").out


def test_the_operators_own_record_does_not_answer_for_evidence_of_another_run(ledger):
    evidence = ledger.run("intake").agent("clerk").evidence("x", name="origin")
    run = ledger.run("r")
    run.mark_outcome(run.agent("judge").decide("No", name="d", evidence=[evidence]), name="origin")
    run.seal()
    for source in (ledger, ledger.verify(ledger.verifier_key), verify_proof(ledger.prove(run), ledger.verifier_key)):
        with pytest.raises(InputError, match="more than one record"):
            source.dispute("d", "origin", run=run)
        assert source.dispute("d", ("intake", "origin"), run=run).relation == "direct"


def test_a_records_proof_says_what_a_second_verdict_could_hide_behind(ledger, run):
    key, before = ledger.verifier_key, ledger.checkpoint
    late = run.agent("judge").decide("Stop", name="late")
    verified = verify_proof(ledger.prove(late, since=before), key, since=before)
    assert [each.code for each in verified.warnings] == [Code.NO_SEAL, Code.NEWER_THAN_CHECKPOINT]
    assert any("each name is unique" in each for each in verified.not_shown)
    assert {Code.UNCHECKED_RULES, Code.NOT_JUDGED} < codes(verified.dispute(late, "e"))
    run.seal()
    assert verify_proof(ledger.prove("d", run="r", since=before), key, since=before).warnings == []


def test_a_proof_of_a_withdrawn_decision_is_not_the_run(ledger, run):
    run.agent("judge").decide("Stop", name="d2", outcome=True)
    run.seal()
    verified = verify_proof(ledger.prove("d", run="r"), ledger.verifier_key)
    row = row_of(verified)
    assert (row["scope"], row["objections"]) == ("part of the run", "not known")
    assert {row[each] for each in ("outcome", "attribution_directive", "lineage_directive")} == {""}
    assert Code.MISSING_RECORDS in codes(verified.outcome(run))
    assert to_prov(verified, run)["entity"]["run:r"]["ledger:warning"] == verified.records(run=run).warnings
    with pytest.raises(InputError, match="shows no outcome"):
        verify_proof(ledger.prove("e", run="r"), ledger.verifier_key).outcome(run)
    with pytest.raises(NotFoundError, match="in this proof"):
        verified.get("d2", run=run)


def test_an_outcome_says_whose_word_it_is_and_what_it_replaced(ledger):
    run, signer = ledger.run("r"), Ed25519Signer.generate()
    judge, pins = run.agent("judge", key=signer), {"judge": VerifierKey.ed25519("judge", signer.public_key)}
    draft = judge.decide("Approve", name="draft", exemption="exploratory")
    judge.decide("Decline", name="signed", outcome=True)
    own = ledger.verify(ledger.verifier_key, pins=pins).outcome(run)
    assert (own.name, own.word, own.mark, own.warnings) == ("signed", "pinned", None, [])
    mark = run.mark_outcome(draft)
    verified = ledger.verify(ledger.verifier_key, pins=pins)
    outcome, row = verified.outcome(run), row_of(verified)
    assert (outcome.name, outcome.word, outcome.mark.id) == ("draft", "operator", mark.id)
    assert (row["outcome_word"], row["outcome_replaced"]) == ("operator", "signed")
    for answer in (outcome, verified.attribution(run), verified.lineage(run)):
        assert Code.REPLACED_OUTCOME in codes(answer)
    assert "An agent's outcome was replaced" in page_of(verified)


@pytest.mark.parametrize("by", ["a mark", "another agent", "its name", "the judge"])
def test_a_pinned_outcome_is_withdrawn_only_with_a_pinned_key(ledger, by):
    run, signer = ledger.run("r"), Ed25519Signer.generate()
    judge, pins = run.agent("judge", key=signer), {"judge": VerifierKey.ed25519("judge", signer.public_key)}
    judge.decide("Decline", name="real", evidence=[judge.evidence("Rumour", name="rumour")], outcome=True)
    ledger.run("other").agent("clerk").decide("File it", outcome=True)
    ledger.quarantine("rumour", run=run, reason="False")
    if by == "a mark":
        run.mark_outcome(judge.decide("Approve"))
    elif by == "its name":
        Author("r", "judge", run.record, imported=True).decide("Approve", outcome=True)
    else:
        (judge if by == "the judge" else run.agent("judge\xa0")).decide("Approve", outcome=True)
    verified = ledger.verify(ledger.verifier_key, pins=pins, allow_unpinned=True)
    manifest, is_withdrawn = verified.attribution(run), by == "the judge"
    assert (manifest.proceed, manifest.affected) == (is_withdrawn, [] if is_withdrawn else ["real"])
    assert ledger.attribution(run).proceed  # where nobody is pinned
    for answer in (manifest, verified.outcome(run)):
        warned = [each for each in answer.warnings if each.code is Code.REPLACED_OUTCOME]
        assert [each.endswith("with its pinned key.") for each in warned] == ([] if is_withdrawn else [True])
    assert (Code.REPLACED_OUTCOME in codes(verified.lineage(run))) == (by in ("a mark", "another agent"))


@pytest.mark.parametrize("second", ["judge", "reviewer"])
@pytest.mark.parametrize("is_reordered", [False, True])
def test_the_order_of_pinned_outcomes_is_that_of_their_signed_times(ledger, second, is_reordered):
    run, signers = ledger.run("r"), {name: Ed25519Signer.generate() for name in ("judge", second)}
    pins = {name: VerifierKey.ed25519(name, signer.public_key) for name, signer in signers.items()}
    judge, other = (run.agent(name, key=signers[name]) for name in ("judge", second))
    judge.decide("Decline", name="faulty", evidence=[judge.evidence("Rumour", name="rumour")], outcome=True)
    with run.batch():
        sound = other.decide("Approve", name="sound", outcome=True)
        if is_reordered:  # as if it had been signed first, and the operator had held it back
            sound.draft.time -= 60_000_000
    ledger.quarantine("rumour", run=run, reason="False")
    manifest = ledger.verify(ledger.verifier_key, pins=pins).attribution(run)
    assert (manifest.proceed, manifest.affected) == (not is_reordered, ["faulty"] * is_reordered)
    assert any("'faulty' is the later of the two" in each for each in manifest.warnings) == is_reordered


@pytest.mark.parametrize("made", ["signed", "marked", None])
def test_an_exempt_decision_that_is_the_outcome_needs_its_evidence(made):
    forge = Forge()
    guess = forge.add(Evidence(name="e", **BY_JUDGE), "Suppose")
    fields = {"exemption": "exploratory", "outcome": made == "signed", "links": (link("evidence", guess),)}
    draft = forge.add(Decision(UNSET_HASH, name="d", **fields, **BY_JUDGE), "Approve")
    forge.sign()
    if made == "marked":
        forge.add(Outcome(v=1, run="r", name="mark", links=(link("marks", draft),)))
    place = {"v": 1, "name": Summary.prefix("r") + "1", "links": (link("summarises", forge.seal("r")),)}
    forge.add(Summary(((guess.index, guess.index + 1),), "r", "summary", 0, 0, UNSET_HASH, 0, UNSET_HASH, **place), "")
    del forge.view.bodies[guess.index]
    assert forge.audit().lineage("r").lost == (["d"] if made else [])


def test_a_malformed_body_is_named_counts_as_lost_and_hinders_no_other_record(cli, tmp_path):
    forge, garbage = Forge(), b"\x01garbage\n"
    evidence = forge.add(Evidence(name="e", body=commitment(garbage), **BY_JUDGE))
    forge.view.bodies[evidence.index] = garbage
    forge.add(Decision(UNSET_HASH, name="d", links=(link("evidence", evidence),), **BY_JUDGE), "Decline")
    forge.sign()
    proof = forge.proof(forge.seal("r"))
    for verified in (forge.audit(), verify_proof(proof, forge.key)):
        assert verified.summary == f"verified; 1 of 2 texts MALFORMED, first that of {evidence}"
        assert verified.get("e", run="r").body == "malformed"
        assert [each.name for each in verified.records(grep="decline")] == ["d"]
        assert verified.lineage("r").verdict == "LINEAGE_LOST"
    with pytest.raises(VerificationError, match=r"nothing was signed.*'e'"):
        forge.audit().attest(Ed25519Signer.generate())
    proof.save(tmp_path / "p")
    assert cli("verify", tmp_path / "p", "--key", forge.key, "--report", tmp_path / "r.html").code == 0
    assert "Text malformed" in (tmp_path / "r.html").read_text()


def test_a_malformed_body_that_was_erased_must_be_gone():
    forge, garbage = Forge(), b"garbage"
    evidence = forge.add(Evidence(name="e", body=commitment(garbage), **BY_JUDGE))
    forge.view.bodies[evidence.index] = garbage
    forge.sign()
    forge.add(Erasure(((evidence.index, evidence.index + 1),), v=1, name=Erasure.prefix("") + "1"), "why")
    with pytest.raises(VerificationError, match="still has its body"):
        forge.audit()


@pytest.mark.parametrize(("of_run", "shows_target"), [("", True), ("r", False)])
@pytest.mark.parametrize("is_released", [False, True])
def test_a_proof_that_shows_an_erasure_under_a_hold_is_refused(of_run, shows_target, is_released):
    forge = Forge()
    memo = forge.add(Evidence(name="memo", **BY_JUDGE), "Damning")
    forge.sign()
    hidden = [] if shows_target else forge.view.added[1:]
    other = forge.add(Evidence(name="other", **BY_JUDGE), "Harmless")
    forge.sign()
    for release in [False, True][: 1 + is_released]:
        forge.add(Hold("r", release, v=1, name=Hold.prefix("r") + str(release)), "Case 12")
    forge.add(Erasure(((memo.index, memo.index + 1),), of_run, v=1, name=Erasure.prefix(of_run) + "1"), "routine")
    del forge.view.bodies[memo.index]
    proof = forge.proof(other, without=hidden)
    if is_released:
        assert verify_proof(proof, forge.key).holds() == []
    else:
        with pytest.raises(VerificationError, match="under the legal hold on run 'r'"):
            verify_proof(proof, forge.key)


def test_a_proof_says_that_it_leaves_out_holds(ledger, run):
    ledger.hold(run, reason="Case 12")
    verified = verify_proof(ledger.prove(run), ledger.verifier_key)
    assert verified.holds() == [] and Code.MISSING_NOTICES in codes(verified.holds())
    assert any("legal hold" in each for each in verified.not_shown)


def test_the_proof_of_a_hold_verifies_although_its_text_was_erased_after_the_release():
    forge = Forge()
    hold = forge.add(Hold("r", v=1, name=Hold.prefix("r") + "1"), "Case 12")
    release = forge.add(Hold("r", True, v=1, name=Hold.prefix("r") + "2"), "Settled")
    forge.add(Erasure(((hold.index, hold.index + 1),), "r", v=1, name=Erasure.prefix("r") + "1"), "routine")
    del forge.view.bodies[hold.index]
    assert verify_proof(forge.proof(hold, "record", [release]), forge.key).bodies["erased"] == 1


def test_a_history_is_dated_by_its_last_edit_and_denies_no_quarantine(ledger, run, monkeypatch):
    step = run.agent("judge").propose("No risk", name="s")
    edit = run.agent("judge").edit(step, "We warned of the risk", action="correct")
    run.seal()
    ledger.quarantine(step, reason="false")
    asked = []
    monkeypatch.setattr("ledger.verify.checkpoint.VerifiedCheckpoint.existed_by", lambda _, index: asked.append(index))
    verified = verify_proof(ledger.prove(step, history=True), ledger.verifier_key)
    verified.as_json()
    assert asked == [edit.index]
    assert Code.MISSING_NOTICES in codes(verified.step_history(step)) and "is logged" not in page_of(verified)
    assert verified.collaborative_edit_lineage_signature(step).whole


def test_a_trust_takes_no_further_options(ledger, run, address):
    trust, proof = Trust(ledger.verifier_key), ledger.prove(run)
    for verify in (lambda **o: verify_proof(proof, trust, **o), lambda **o: verify_path(address, trust, **o)):
        with pytest.raises(InputError, match="give these to Trust itself: since"):
            verify(since=ledger.checkpoint)
    with pytest.raises(InputError, match="Trust itself: pins"):
        ledger.verify(trust, pins={})


def test_a_run_stands_for_its_name_in_every_query(ledger, run):
    for source in (ledger, ledger.verify(ledger.verifier_key)):
        assert source.outcome(run) == source.get("d", run=run) == list(source.records(run=run))[-1]
        assert source.dispute("d", "e", run=run) == source.dispute("d", "e", run="r")
        assert source.impact(agent="judge", run=run).sources and source.quarantines(run=run) == []
        assert source.attribution(run) and source.lineage(run) and source.trace_lineage("m", run=run)
        with pytest.raises(InputError, match="neither a run nor"):
            source.outcome(run.agent("judge"))
