"""What a complete proof shows, what it keeps private, and each way in which an operator might cheat with one."""

import json
import time

import pytest
from msgspec.structs import replace

from ledger import AttributionPolicy, InputError, VerificationError, make_report, verify_path, verify_proof
from ledger.engine.anchors import monitored
from ledger.engine.anchors.anchor import Anchorer
from ledger.lineage.caveats import Code
from ledger.server.monitor import MonitorServer
from ledger.server.witness import WitnessServer
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import prove_consistency, prove_subset
from ledger.verify.proof_file import FORMAT, Leaf, ProvedRecord
from ledger.verify.statement import Statement
from tests.anchors.helpers import said
from tests.format.second_monitor import verify_complete
from tests.format.second_verifier import Refused
from tests.format.test_specification import altered
from tests.monitor.helpers import anchor, complete, restated, view_of, without
from tests.support import record_loan


def codes(answer):
    return {each.code for each in answer.warnings}


def refused(ledger, monitor, proof, cause):
    with pytest.raises(VerificationError, match=cause):
        verify_proof(proof, ledger.verifier_key, monitor=monitor.key)
    with pytest.raises(Refused):
        verify_complete(bytes(proof), ledger.verifier_key, monitor.key)


def with_part(proof, **changes):
    return replace(proof, completeness=replace(proof.completeness, **changes))


def with_statement(proof, signed):
    return replace(
        proof, annex=replace(proof.annex, statements=(replace(proof.annex.statements[0], statement=signed),))
    )


def with_leaves(ledger, proof, records, beside):
    """Return the proof with these indexes in each place, all without bodies."""
    view = view_of(ledger)
    return replace(
        with_part(proof, beside=[Leaf(index, view.at(index).leaf.decode()) for index in sorted(beside)]),
        records=[ProvedRecord.of(index, view.at(index).leaf, None) for index in sorted(records)],
        path=prove_subset(sorted({*records, *beside}), view.size, view.snapshot.read_node),
    )


def continuation(ledger, run, continues):
    ledger.run(run, continues=continues).seal()
    return next(iter(ledger.records(run=run, kind="continuation")))


def last(ledger, kind):
    return list(ledger.records(kind=kind))[-1]


def held_ancestor(ledger, loan):
    return ledger.hold("grandparent", reason="In court")


def lifted(ledger, loan):
    ledger.quarantine(loan.score, reason="Stale")
    return ledger.lift_quarantine(loan.score, reason="Sound")[0]


OMISSIONS = {
    "quarantine": lambda ledger, loan: ledger.quarantine(loan.score, reason="Stale"),
    "quarantine upstream": lambda ledger, loan: ledger.quarantine("policy", run="library", reason="Stale"),
    "quarantine of an agent": lambda ledger, loan: ledger.quarantine(agent="analyst", reason="Drifted"),
    "quarantine of an upstream agent": lambda ledger, loan: ledger.quarantine(agent="librarian", reason="Drifted"),
    "quarantine of a document": lambda ledger, loan: ledger.quarantine(source="elsewhere", reason="Forged"),
    "lift": lifted,
    "hold": lambda ledger, loan: ledger.hold("loan", reason="In court"),
    "hold on an earlier run": held_ancestor,
    "erasure": lambda ledger, loan: ledger.erase(loan.unused, reason="Asked") and last(ledger, "erasure"),
    "erasure upstream": lambda ledger, loan: ledger.erase(run="library", reason="Asked") and last(ledger, "erasure"),
    "compression": lambda ledger, loan: ledger.compress() and last(ledger, "compression_transformation_receipt"),
    "its verification": lambda ledger, loan: ledger.compress() and last(ledger, "verification"),
    "summary": lambda ledger, loan: ledger.compress(run="loan", summary="Unused") and last(ledger, "summary"),
    "revocation": lambda ledger, loan: ledger.revoke_agent_key("reviewer"),
    "change of the log's key": lambda ledger, loan: ledger.rotate_key() and last(ledger, "log_key"),
    "continuation": lambda ledger, loan: continuation(ledger, "appeal", "loan"),
    "its continuation": lambda ledger, loan: (
        continuation(ledger, "appeal", "loan") and continuation(ledger, "b", "appeal")
    ),
    "citation": lambda ledger, loan: ledger.run("other").agent("x").propose("So", derived_from=[loan.decision]),
}


@pytest.fixture
def loan(ledger):
    """A run that continues a continuation, and rests on another run."""
    ledger.run("unrelated").agent("stranger").evidence("Other text", source="elsewhere")
    ledger.run("grandparent").agent("clerk").evidence("First")
    ledger.run("grandparent").seal()
    continuation(ledger, "parent", "grandparent")
    policy = ledger.run("library").agent("librarian").evidence("Policy", name="policy")
    ledger.run("loan", continues="parent")
    loan = record_loan(ledger, seal=False)
    loan.decision = loan.run.agent("reviewer").decide("No", evidence=[policy, loan.score], outcome=True)
    loan.run.seal()
    return loan


@pytest.mark.parametrize("scope", ["run", "decision"])
@pytest.mark.parametrize("what", OMISSIONS)
def test_it_carries_what_bears_on_it_and_fails_without(ledger, monitor, loan, what, scope):
    index = OMISSIONS[what](ledger, loan).index
    assert complete(ledger, monitor, getattr(loan, scope)).complete
    proof = ledger.prove(getattr(loan, scope))
    assert verify_complete(bytes(proof), ledger.verifier_key, monitor.key)
    assert index in [each.index for each in (*proof.records, *proof.completeness.beside)]
    refused(ledger, monitor, without(ledger, proof, {index}), "NOT complete")
    assert b"unrelated" not in bytes(proof)


def test_the_warnings_go_only_with_the_monitors_key(ledger, monitor, loan):
    continuation(ledger, "appeal", "loan")
    ledger.run("other").agent("x").propose("So", name="follows", derived_from=[loan.decision])
    shown = complete(ledger, monitor, loan.run, other_runs=True)
    assert codes(shown.attribution("loan")) == codes(shown.lineage("loan")) == {Code.CONTINUED}
    assert shown.attribution("loan").continued_in == ["appeal"]
    impact = shown.impact(loan.decision)
    assert [each.name for each in impact.records] == ["follows"] and Code.MISSING_DEPENDANTS in codes(impact)
    assert Code.MISSING_NOTICES in codes(shown.holds()) & codes(shown.quarantines(run="loan"))
    assert Code.MISSING_RUNS in codes(shown.records(run="loan", subject="listed in the parent"))
    assert b"cannot show that no quarantine" not in make_report(shown).html
    unvouched = verify_proof(ledger.prove(loan.run), ledger.verifier_key)
    assert not unvouched.complete and unvouched.impact(loan.decision).records == []
    assert {Code.MISSING_NOTICES, Code.MISSING_DEPENDANTS, Code.UNCHECKED_RULES} < codes(unvouched.attribution("loan"))
    assert Code.MISSING_RECORDS in codes(complete(ledger, monitor, loan.decision).outcome("loan"))


def test_it_names_no_unrelated_run(ledger, monitor, loan):
    library = ledger.run("library").agent("librarian")
    secret = ledger.run("secret-1").agent("analyst").evidence("Private", name="hidden")
    aside = library.propose("Aside", derived_from=[secret])
    ledger.run("secret-2").agent("analyst").decide("Other", evidence=[("library", "policy")])
    continuation(ledger, "secret-3", "parent")
    citing = ledger.run("citing").agent("analyst")
    citing.propose("Both", derived_from=[loan.decision, citing.propose("Own", derived_from=[secret])])
    ledger.quarantine(aside, reason="Wrong")
    ledger.quarantine(agent="analyst", run="secret-2", reason="Wrong")
    ledger.hold("secret-2")
    ledger.erase([("secret-1", "hidden"), loan.unused], reason="Asked for")
    ledger.compress()
    assert complete(ledger, monitor, loan.run).get(loan.unused).body == "erased"
    raw = bytes(ledger.prove(loan.run))
    assert b"citing" in raw and b"secret" not in raw and b"hidden" not in raw


def test_an_open_run_is_whole_up_to_the_statement(ledger, monitor):
    run = ledger.run("open")
    run.agent("pro").message("Yes", act="assert")
    dissent = run.agent("con").message("No", act="challenge")
    shown = complete(ledger, monitor, run)
    assert shown.warnings == [] and shown.outcome(run) is None and any("had ended" in each for each in shown.not_shown)
    refused(ledger, monitor, without(ledger, ledger.prove(run), {dissent.index}), "has 2 records, not 1")


def test_a_seal_cannot_be_kept_from_a_records_proof(ledger, monitor, loan):
    anchor(ledger, monitor)
    seal = view_of(ledger).seal("loan").index
    refused(ledger, monitor, replace(without(ledger, ledger.prove(loan.decision), {seal}), sealed={}), "NOT complete")


def test_a_record_later_than_the_statement_is_neither_hidden_nor_vouched_for(ledger, monitor, loan):
    ledger.quarantine(loan.score, reason="Stale")
    anchor(ledger, monitor)
    ledger.run("more").agent("x").evidence("Of no concern")
    (lift,) = ledger.lift_quarantine(loan.score, reason="Sound")
    other = ledger.prove(run="library")
    assert verify_proof(other, ledger.verifier_key, monitor=monitor.key).monitored.size < ledger.size
    assert ledger.prove(loan.run).format == FORMAT
    refused(ledger, monitor, ledger.prove(loan.run), "the statement is missing")
    held = {each.index for each in other.records}
    later = with_leaves(ledger, other, held, {each.index for each in other.completeness.beside} | {lift.index})
    refused(ledger, monitor, later, "later than the")


def test_a_notice_cannot_be_moved_beside_the_records_and_nothing_can_be_added(ledger, monitor, loan):
    notice = ledger.quarantine(loan.score, reason="Stale")
    anchor(ledger, monitor)
    proof, stranger = ledger.prove(loan.run), next(iter(ledger.records(run="unrelated")))
    held = {each.index for each in proof.records}
    refused(ledger, monitor, with_leaves(ledger, proof, held - {notice.index}, {notice.index}), "must be among")
    refused(ledger, monitor, with_leaves(ledger, proof, held, {stranger.index}), "does not need")


def test_the_slots_must_be_just_those_that_are_due(ledger, monitor, loan):
    anchor(ledger, monitor)
    proof, reader = ledger.prove(loan.run), view_of(ledger).snapshot.reader
    index, opened = monitored._Head.read(reader).index(reader), proof.completeness.opened

    def opening(slots):
        slots = sorted(slots, key=lambda slot: slot.number)
        return with_part(proof, opened=slots, path=index.path([slot.number for slot in slots]))

    for slot in opened:
        refused(ledger, monitor, opening(each for each in opened if each is not slot), "does not show what bears on")
    extra = next(each for each in ledger.prove(run="unrelated").completeness.opened if each.name == "unrelated")
    refused(ledger, monitor, opening([*opened, extra]), "does not need")
    closed = [replace(each, citations=bytes(32)) if each.name == "loan" else each for each in opened]
    refused(ledger, monitor, opening(closed), "does not show what cites")


@pytest.mark.parametrize("voided", [None, "here", "far away"])
def test_a_void_exemption_does_not_pass_for_a_valid_one(ledger, monitor, voided):
    thought = idle = ledger.run("notes").agent(None).propose("An idle thought")
    notice = ledger.declare_informational("notes", reason="Nothing rests on it")
    if voided == "far away":
        thought = ledger.run("between").agent("a").propose("Hm", derived_from=[thought])
    if voided:
        ledger.run("notes" if voided == "here" else "acting").agent("a").decide("Act", derived_from=[thought])
    assert complete(ledger, monitor, run="notes").attribution("notes").proceed == (not voided)
    proof = ledger.prove(run="notes")
    listed = verify_proof(proof, ledger.verifier_key, monitor=monitor.key).records(run="notes", kind="informational")
    assert (len(list(listed)), codes(listed)) == (
        (0, {Code.MISSING_DEPENDANTS}) if voided == "far away" else (1, set())
    )
    held, beside = (
        {each.index for each in part} - {notice.index} for part in (proof.records, proof.completeness.beside)
    )
    if voided == "far away":  # the operator shows it as valid
        forged = verify_proof(
            with_leaves(ledger, proof, held | {notice.index}, beside), ledger.verifier_key, monitor=monitor.key
        )
        assert forged.attribution("notes").directive.startswith("WAIT")
        assert forged.attribution(record=idle).directive.startswith("WAIT")
        assert any("would void its exemption" in each for each in forged.attribution("notes").warnings)
    else:
        refused(ledger, monitor, with_leaves(ledger, proof, held, {notice.index}), "must be among")


@pytest.mark.parametrize("subject", ["a part of the run", "a run that rests on it"])
def test_a_void_exemption_stays_out_of_a_proof_that_lacks_the_decision(ledger, monitor, subject):
    thought = ledger.run("notes").agent(None).propose("An idle thought")
    ledger.declare_informational("notes", reason="Nothing rests on it")
    ledger.run("notes").agent("a").decide("Act", derived_from=[thought])
    if "rests" in subject:
        ledger.run("resting").agent("a").propose("Hm", derived_from=[thought])
    proved = complete(ledger, monitor, ledger.run("resting") if "rests" in subject else thought)
    assert not proved.attribution(record=thought).proceed


@pytest.mark.parametrize("author", [None, "a"])
def test_an_exemption_that_a_proof_cannot_settle_gives_neither_proceed_nor_a_plain_halt(ledger, monitor, author):
    thought = ledger.run("notes").agent(author).propose("An idle thought")
    notice = ledger.declare_informational("notes", reason="Nothing rests on it")
    ledger.run("between").agent("a").propose("Hm", derived_from=[thought])
    proved = complete(ledger, monitor, run="notes")
    assert proved.attribution("notes").directive.startswith("PROCEED" if author else "WAIT")
    assert proved.attribution("notes", policy=AttributionPolicy(require_full_attribution=False)).proceed
    assert b"WAIT" in make_report(proved).html or author

    proof = ledger.prove(run="notes")
    held, beside = ({each.index for each in part} for part in (proof.records, proof.completeness.beside))
    as_void = with_leaves(ledger, proof, held - {notice.index}, beside | {notice.index})
    manifest = verify_proof(as_void, ledger.verifier_key, monitor=monitor.key).attribution("notes")
    assert manifest.exemption is None and Code.OPERATORS_WORD in codes(manifest)


def test_answers_warn_of_records_that_are_known_to_follow_the_statement(ledger, monitor, tmp_path):
    key, fault = ledger.verifier_key, ledger.run("case").agent("a").propose("Wrong")
    assert not complete(ledger, monitor, run="case").attribution("case").warnings
    stale = ledger.prove(run="case")
    ledger.quarantine(fault, reason="Wrong")
    ledger.verify(key, cache=tmp_path / "cache")

    view = view_of(ledger)
    path = tuple(prove_consistency(view.size - 1, view.size, view.snapshot.read_node))
    annex = replace(stale.annex, statements=(replace(stale.annex.statements[0], path=path),))
    renewed = without(ledger, replace(stale, checkpoint=ledger.checkpoint, annex=annex), ())
    for proof, options in ((renewed, {}), (stale, {"cache": tmp_path / "cache"})):
        verified = verify_proof(proof, key, monitor=monitor.key, **options)
        assert codes(verified.attribution("case")) == {Code.LATER_RECORDS}
        assert "the log has 1 later record," in verified.summary


def test_a_debate_is_not_called_complete_if_another_run_could_answer_it_through_a_set(ledger, monitor):
    claim = ledger.run("debate").agent("a").message("Ship it", act="assert")
    assert complete(ledger, monitor, run="debate").argument("debate").complete
    critic = ledger.run("later").agent("b")
    critic.message("No", responding_to=critic.group([claim]))
    assert not ledger.argument("debate").complete
    assert not complete(ledger, monitor, run="debate").argument("debate").complete


def test_a_statement_has_just_its_six_lines():
    text = Statement(Checkpoint("log", 1, bytes(32)), bytes(32), 1).text
    for other in (text + b"more\n", text + b"more", text[:-1], text.replace(b"monitor-statement", b"other")):
        with pytest.raises(VerificationError, match="not a monitor's statement"):
            Statement.parse(other)


def test_an_index_of_the_operators_own_making_gives_a_refusal_and_no_crash(ledger, monitor, monkeypatch):
    def file_as_continuations(index, view, entry):
        index._touch(entry)
        index._file_in(("run", "loan"), "continuations", entry, entry.index)

    loan = record_loan(ledger)
    with monkeypatch.context() as patched:
        patched.setattr("ledger.verify.slots.Index._file_notice", file_as_continuations)
        patched.setattr("ledger.verify.completeness.Due._line", lambda *_, **__: ())
        anchor(ledger, monitor)
        proof = ledger.prove(loan.run)
    with pytest.raises(VerificationError, match="as a continuation"):
        verify_proof(proof, ledger.verifier_key)


def test_only_your_monitors_fresh_statement_on_this_log_counts(ledger, monitor, loan, tmp_path):
    key = ledger.verifier_key
    anchor(ledger, monitor)
    proof = ledger.prove(loan.run)
    signed, now = proof.annex.statements[0].statement, int(time.time())
    with MonitorServer(tmp_path / "operators", key, name="audit.example.com/monitor") as own:
        refused(ledger, monitor, with_statement(proof, restated(own, signed)), "not by your monitor")
    log = verify_proof(proof, key).checkpoint
    for changes, cause in (
        ({"log": replace(log, root=bytes(32))}, "forked"),
        ({"log": replace(log, origin="example.com/other")}, "different logs"),
        ({"index_root": bytes(32)}, "not those of the index"),
        ({"seconds": 2**60}, "impossible time"),
    ):
        refused(ledger, monitor, with_statement(proof, restated(monitor, signed, **changes)), cause)
    refused(ledger, monitor, with_statement(proof, ledger.checkpoint), "not a monitor's statement")
    for seconds, cause in ((now - 7_200, "seconds ago"), (now + 7_200, "in the future")):
        dated = with_statement(proof, restated(monitor, signed, seconds=seconds))
        assert verify_proof(dated, key, monitor=monitor.key).complete
        with pytest.raises(VerificationError, match=cause):
            verify_proof(dated, key, monitor=monitor.key, max_age="1h")
    with WitnessServer(tmp_path / "w", key, name="w") as witness:
        for wrong, cause in ((key, "own key"), (witness.witness.key, "witness's key"), ([], "Ed25519 vkey")):
            with pytest.raises(InputError, match=cause):
                verify_proof(proof, key, monitor=wrong)


def test_what_cannot_be_complete_fails_under_a_monitor(ledger, monitor, loan):
    anchor(ledger, monitor)
    history, whole = ledger.prove(loan.edit, history=True), ledger.prove(loan.run)
    for proof in (history, ledger.receipt(loan.decision)):
        with pytest.raises(VerificationError, match="not shown to be complete"):
            verify_proof(proof, ledger.verifier_key, monitor=monitor.key)
    parts = {"format": whole.format, "annex": whole.annex, "completeness": whole.completeness}
    refused(ledger, monitor, replace(history, **parts), "can be complete")
    for part, value in parts.items():
        refused(ledger, monitor, replace(history, **{part: value}), "and only then")


def test_both_verifiers_refuse_altered_proofs(ledger, monitor, loan):
    OMISSIONS["citation"](ledger, loan)
    anchor(ledger, monitor)
    ledger.run("more").agent("x").evidence("Of no concern")
    proof = json.loads(bytes(ledger.prove(loan.decision, withhold=True)))
    for key in ("annex", "completeness"):
        for changed in altered(proof[key]):
            if changed.get("statements") != proof["annex"]["statements"] * 2:  # which says nothing new
                raw = json.dumps({**proof, key: changed}).encode()
                with pytest.raises(VerificationError):
                    verify_proof(raw, ledger.verifier_key, monitor=monitor.key)
                with pytest.raises(Refused):
                    verify_complete(raw, ledger.verifier_key, monitor.key)


def test_an_export_carries_the_statement_and_needs_it_to_reach_its_end(ledger, monitor, loan, tmp_path):
    export, key = tmp_path / "export", ledger.verifier_key
    ledger.export(export)
    assert b"export/1" in (export / "export.json").read_bytes()
    with pytest.raises(VerificationError, match="the statement is missing"):
        verify_path(export, key, monitor=monitor.key)
    ledger.export(export, monitor=monitor.url)
    assert verify_path(export, key, monitor=monitor.key, max_age="1h").monitored.size == ledger.size
    record_loan(ledger, "later")
    ledger.export(export)
    with pytest.raises(VerificationError, match="has seen only the first"):
        verify_path(export, key, monitor=monitor.key)
    assert codes(verify_path(export, key, monitor=monitor.key, allow_unwitnessed=True)) == {Code.UNWITNESSED}
    (export / "export.json").write_bytes((export / "export.json").read_bytes().replace(b"export/2", b"export/1"))
    with pytest.raises(VerificationError, match="has no monitor's statement"):
        verify_path(export, key)


@pytest.mark.parametrize("cached", [False, True])
def test_a_whole_audit_exposes_a_monitor_that_helped_to_hide_a_quarantine(
    ledger, monitor, loan, tmp_path, monkeypatch, cached
):
    key, options = ledger.verifier_key, {"cache": tmp_path / "cache"} if cached else {}
    notice = ledger.quarantine(loan.score, reason="Stale")
    with monkeypatch.context() as patched:
        patched.setattr("ledger.verify.slots.Index._file_notice", lambda index, view, entry: index._touch(entry))
        anchor(ledger, monitor)
    without(ledger, ledger.prove(loan.run), {notice.index}).save(proof := tmp_path / "proof")
    assert verify_proof(proof, key, monitor=monitor.key).attribution("loan").proceed
    with pytest.raises(VerificationError, match="is FALSE"):
        ledger.verify(key, **options)
    ledger.reindex()  # the operator drops the statement, and the auditor still has it
    record_loan(ledger, "later")
    assert ledger.verify(key, **options).complete
    with pytest.raises(VerificationError, match="is FALSE"):
        ledger.verify(key, statements_in=proof, **options)
    with pytest.raises(InputError, match="takes the whole log"):
        verify_proof(proof, key, statements_in=proof)


def test_a_true_statement_that_is_older_than_the_cache_costs_one_whole_audit(ledger, monitor, loan, tmp_path):
    anchor(ledger, monitor)
    ledger.prove(loan.run).save(proof := tmp_path / "proof")
    ledger.reindex()
    record_loan(ledger, "later")
    ledger.verify(ledger.verifier_key, cache=tmp_path / "cache")
    for checked in (ledger.size, 0):
        assert ledger.verify(ledger.verifier_key, cache=tmp_path / "cache", statements_in=proof).checked == checked
    ledger.prove(loan.run).save(proof)
    ledger.rotate_key()
    none = [(each, "carries no monitor's statement") for each in (proof.read_bytes(), bytes(ledger.prove(loan.run)))]
    for content, cause in (*none, (b"{", "cannot be read")):
        proof.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            ledger.verify(ledger.verifier_key, statements_in=proof)


def test_a_statement_that_arrives_after_a_later_audit_does_not_restart_it(ledger, monitor, loan, tmp_path):
    slow = view_of(ledger).snapshot
    record_loan(ledger, "later")
    ledger.verify(ledger.verifier_key, cache=tmp_path / "cache")
    assert Anchorer(ledger._engine, None, monitor=monitor.url).round(slow).complete
    resumed, whole = ledger.verify(ledger.verifier_key, cache=tmp_path / "cache"), ledger.verify(ledger.verifier_key)
    assert resumed.checked == 0 and said(resumed.not_shown, "older than your cache")
    assert said(whole.shown, "1 statement", "true") and not said(resumed.shown, "statement")


def test_all_of_a_runs_proof_is_judged_as_that_run(ledger, monitor):
    run = ledger.run("only")
    run.agent("clerk").decide("Pay", outcome=True)
    run.seal()
    ledger.anchor(monitor=monitor.url)
    proof = ledger.prove(run)
    assert codes(verify_proof(proof, ledger.verifier_key, monitor=monitor.key).lineage()) == set()
    ordinary = codes(verify_proof(proof, ledger.verifier_key).lineage())
    assert Code.MISSING_NOTICES in ordinary and Code.MISSING_RECORDS not in ordinary
