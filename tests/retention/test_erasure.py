import json
from pathlib import Path
from unicodedata import normalize

import pytest

from ledger import ConflictError, Ledger, StorageError, SwarmTracer, VerificationError, verify_path, verify_proof
from ledger.engine.retention import destroy, erase, erasure_plan
from tests.retention.helpers import all_bytes, audited, days_ago, fill, proved, segments
from tests.support import record_loan


def names(records):
    return [(each.run, each.name) for each in records]


def body(ledger, name, run="loan"):
    return ledger.get(name, run=run).body


def test_proofs_verify_and_say_erased(ledger):
    loan = record_loan(ledger)
    old, unread = ledger.prove(loan.decision), ledger.get(loan.income)
    receipt = ledger.erase(loan.income, reason="Request 7", by="dpo")
    assert (names(receipt.erased), names(receipt.decisions)) == ([("loan", "income")], [("loan", "verdict")])
    assert unread.body == "erased"
    for source in (ledger, audited(ledger), proved(ledger, loan.decision), proved(ledger, loan.run)):
        assert (body(source, "income"), body(source, "score")) == ("erased", "present")
        assert source.dispute("verdict", "income", run="loan").relation == "indirect"
        assert [each.content for each in source.erasures()] == [{"by": "dpo", "reason": "Request 7"}]
        manifest = source.lineage("loan")
        assert (manifest.verdict, manifest.erased, manifest.directive[:7]) == (
            "EVIDENCE_ERASED",
            ["verdict"],
            "PROCEED",
        )
    assert body(verify_proof(old, ledger.verifier_key), "income") == "present"  # beyond its reach
    size = ledger.size
    assert ledger.erase(loan.income, reason="Again").already_erased == 1
    with pytest.raises(ConflictError, match="was erased, so this text was not stored"):
        record_loan(ledger)
    assert (ledger.size, body(ledger, "income")) == (size, "erased")


def test_erasing_what_no_decision_used_leaves_the_verdict(ledger):
    ledger.erase(record_loan(ledger).unused, reason="Request")
    assert ledger.lineage().verdict == "NO_COMPRESSION"


@pytest.mark.folder
@pytest.mark.parametrize("place", ["journal", "open pack", "segment"])
def test_no_file_holds_the_text_or_its_salt(ledger, address, place):
    loan = record_loan(ledger)
    if place != "journal":
        fill(ledger, "more", 200)
    if place == "segment":
        ledger.compress(level=1)
    salt = ledger._engine.view().stored_body(loan.score.entry)[9:33]
    assert b"score 612" in all_bytes(address) and salt in all_bytes(address)
    ledger.erase(loan.score, reason="Request")
    stored = all_bytes(Path(address).parent)  # while the ledger is still open
    assert b"score 612" not in stored and salt not in stored and b"Risk is high" in stored
    audited(ledger)


@pytest.mark.folder
def test_the_next_opening_finishes_an_erasure(ledger, address, monkeypatch):
    def stop(*_):
        raise StorageError("the disk is full")

    loan = record_loan(ledger)
    ledger.compress()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="is logged"):
        patch.setattr(destroy, "destroy", stop)
        ledger.erase(loan.score, reason="Request")
    assert body(ledger, "score") == body(audited(ledger), "score") == "erased"
    assert b"score 612" in all_bytes(address) and "NOT be destroyed" in audited(ledger).summary
    Ledger.open(address).close()
    assert "destroyed" not in audited(ledger).summary
    assert b"score 612" not in all_bytes(address)


@pytest.mark.folder
def test_a_damaged_segment_is_reported_and_does_not_stop_the_rest(ledger, address):
    for run in ("first", "second"):
        fill(ledger, run, 2)
        ledger.compress()
    damaged = segments(address)[0]
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-1])
    with pytest.raises(VerificationError, match="may not be destroyed yet"):
        ledger.erase([("first", "e0"), ("second", "e0")], reason="Request")
    damaged.write_bytes(whole)
    assert b"<second-0>" not in all_bytes(address)
    Ledger.open(address).close()
    assert b"<first-0>" not in all_bytes(address)


def test_a_request_about_one_person_across_runs(ledger, tmp_path):
    record_loan(ledger)
    record_loan(ledger, "disputed")
    ledger.run("appeal", continues="loan").agent("a").evidence("A late letter", name="letter")
    other = ledger.run("other", subjects=["customer-9"]).agent("a")
    other.evidence("Married to CUSTOMER-88", name="mention")
    other.evidence("Unrelated", name="unrelated")
    ledger.compress(run="loan", summary="Their scan was not used")
    ledger.hold("disputed")
    ledger.export(tmp_path / "export")

    request, size = {"subject": "customer-88", "reason": "Request 7"}, ledger.size
    plan = ledger.erase(**request, dry_run=True)
    with pytest.raises(ConflictError, match="nothing was erased"):
        ledger.erase(**request)
    assert ledger.size == size
    receipt = ledger.erase(**request, skip_held=True)
    assert receipt.erased == plan.erased
    assert {each.run for each in receipt.erased} == {"loan", "appeal", ""}
    assert {run for _, run in receipt.held} == {"disputed"}
    assert [copy["place"] for copy in receipt.as_json()["copies"]] == [str(tmp_path / "export")]
    assert ledger.compression_transformation_receipts()[0].body == "erased"  # the summary

    ledger.release("disputed")
    assert ("disputed", "score") in names(ledger.erase(**request).erased)
    mentions = ledger.erase(grep="customer-88", reason="Request 7")
    assert names(mentions.erased) == [("other", "mention")]
    assert mentions.unsearchable == audited(ledger).bodies["erased"] - 1
    assert body(ledger, "unrelated", "other") == "present"

    ledger.export(tmp_path / "export")
    assert body(verify_path(tmp_path / "export", ledger.verifier_key), "score") == "erased"
    assert b"score 612" not in all_bytes(tmp_path / "export")


def test_a_run_stays_findable_while_any_of_its_text_is_on_hold(ledger):
    loan = record_loan(ledger)
    case = ledger.run("case").agent("a")
    case.decide("Sue", evidence=[loan.score])
    ledger.hold("case")
    receipt = ledger.erase(subject="customer-88", reason="Request", skip_held=True)
    assert names(receipt.kept) == [("loan", "@subjects")]
    ledger.release("case")
    assert names(ledger.erase(subject="customer-88", reason="Request").erased) == [
        ("loan", "@subjects"),
        ("loan", "score"),
    ]


def test_a_hold_covers_what_the_run_rests_on_and_its_continuation(ledger):
    loan = record_loan(ledger)
    case = ledger.run("case")
    case.agent("a").propose("See the scan", derived_from=[loan.unused])
    case.seal()
    ledger.hold(case, reason="Case 12", by="counsel")
    late = ledger.run("case-2", continues="case").agent("a").evidence("Late")
    for record in (loan.unused, late):
        with pytest.raises(ConflictError, match="hold on run 'case'"):
            ledger.erase(record, reason="Request")
    with pytest.raises(ConflictError, match="hold on run 'case'"):
        ledger.compress(run="loan", summary="A scan")
    assert ledger.compress(run="loan", summary="A scan", skip_held=True).prunings[0].held == ["unused"]
    ledger.erase(loan.score, reason="Not held")
    assert [each.of_run for each in audited(ledger).holds()] == ["case"]
    ledger.release(case)
    ledger.compress(run="loan", summary="A scan")
    assert (body(audited(ledger), "unused"), ledger.holds()) == ("pruned", [])


def test_a_hold_that_arrives_after_the_plan_still_wins(ledger, monkeypatch):
    loan = record_loan(ledger)
    monkeypatch.setattr(erase, "_drafts", lambda *given, real=erase._drafts: ledger.hold("loan") and real(*given))
    with pytest.raises(ConflictError, match="legal hold"):
        ledger.erase(loan.score, reason="Request")
    assert body(audited(ledger), "score") == "present"


def test_retention_by_age_spares_the_reasons_for_erasures(ledger):
    with days_ago(400):
        ledger.erase(record_loan(ledger).unused, reason="An old request")
    record_loan(ledger, "recent")
    assert ledger.erase(older_than="2y", reason="Retention").erased == []
    assert {each.run for each in ledger.erase(older_than="1y", reason="Retention").erased} == {"loan"}
    assert {each.body for each in audited(ledger).records(run="loan")} == {"erased", None}
    assert ledger.erasures()[0].content["reason"] == "An old request"


def test_more_scattered_targets_than_fit_one_leaf(ledger):
    agent = ledger.run("r").agent("a")
    with ledger.batch():
        for number in range(3_200):
            agent.evidence("odd" if number % 2 else "even")
    receipt = ledger.erase(grep="odd", reason="Request")
    assert (len(receipt.erased), len(receipt.notices), audited(ledger).bodies["erased"]) == (1_600, 2, 1_600)


@pytest.mark.folder
def test_text_that_a_restored_segment_brings_back_fails_the_audit_until_it_is_scrubbed(ledger, address, cli):
    loan = record_loan(ledger)
    ledger.compress()
    (segment,) = segments(address)
    backup = segment.read_bytes()
    ledger.erase(loan.score, reason="Request")
    ledger.compress(run="loan", summary="Unused")
    segment.write_bytes(backup)
    with pytest.raises(VerificationError, match=r"'score'.* was erased, but .*scrub"):
        audited(ledger)
    assert cli("scrub", address).code == 0
    assert b"score 612" not in all_bytes(address) and b" a scan" not in all_bytes(address)
    assert audited(ledger).get("income", run="loan").body == "present"


@pytest.mark.parametrize("selected", [{"run": "loan"}, {"subject": "customer-88"}])
def test_a_run_goes_with_its_continuations_unless_they_list_someone_else(ledger, selected):
    record_loan(ledger)
    for name, after, people in [("late", "loan", None), ("later", "late", ["customer-88"]), ("spouse", "loan", ["x"])]:
        run = ledger.run(name, continues=after, subjects=people)
        run.agent("a").evidence("A letter", name="letter")
        run.seal()
    receipt = ledger.erase(**selected, reason="Request")
    assert [body(ledger, "letter", run) for run in ("late", "later", "spouse")] == ["erased", "erased", "present"]
    assert (receipt.as_json()["continuations_left"], receipt.kept) == (["spouse"], [])


def test_a_name_is_found_however_it_is_spelt(ledger):
    name = 'Zoë "Z" Müller'
    spellings = [name.upper(), normalize("NFD", name), json.dumps({"who": name.upper()}), json.dumps(name).encode()]
    agent = ledger.run("r", subjects=[normalize("NFD", name)]).agent("a")
    found = [agent.evidence(each).id for each in spellings]
    other = agent.evidence("Zoe Muller \\ud800 \\u12 \\").id
    assert [each.id for each in ledger.erase(grep=name, reason="Request", dry_run=True).erased] == found
    assert other in [each.id for each in ledger.erase(subject=name, reason="Request").erased]


def test_a_turn_in_another_run_loses_the_salt_of_a_prompt_that_held_the_text(ledger):
    secret = ledger.run("first").agent("a").message("The diagnosis", name="secret")
    harmless = ledger.run("first").agent("a").message("Hello")
    execute = SwarmTracer(ledger, "second").wrap_executor(lambda agent, trigger: [])
    execute("b", secret)
    execute("b", harmless)
    ledger.erase(secret, reason="Request")
    assert [each.body for each in ledger.records(run="second", kind="turn")] == ["erased", "present"]


def test_a_subject_whom_no_run_lists_is_said_to_be_so(ledger, address, cli):
    record_loan(ledger)
    ledger.run("appeal", continues="loan").agent("a").evidence("Listed through the loan")
    for name, people in [("unlisted", None), ("emptied", ["x"]), ("went on", ["x"])]:
        ledger.run(name, subjects=people).agent("a").evidence("Text")
    assert ledger.erase(subject="x", reason="Request").warnings == []
    ledger.run("went on").agent("a").evidence("More text")
    command = ["erase", address, "--subject", "customer-8", "--reason", "Request", "--yes"]
    assert cli(*command, "--json").json["runs_without_subjects"] == 2
    said = cli(*command).out
    assert said.startswith("No run lists this subject") and "no subjects at all: 2." in said


@pytest.mark.parametrize("selected", [{"run": "loan"}, {"record": "score", "run": "loan"}])
def test_raw_spans_go_with_the_text_that_was_made_of_them(ledger, selected):
    loan = record_loan(ledger, seal=False)
    for run, name in (("trace", "waiting/1"), ("bystander", "note")):
        ledger.run(run).agent("a").evidence("Credit score 612", name=name)
        loan.run.agent("a").evidence("Mapped", name=f"waited/{run}")
    ledger.erase(**selected, reason="Request")
    assert (body(ledger, "waiting/1", "trace"), body(ledger, "note", "bystander")) == ("erased", "present")


def test_a_large_erasure_that_is_cut_short_finds_the_rest(ledger, monkeypatch):
    ledger.run("big", subjects=["x"])
    fill(ledger, "big", 10, words=1)
    monkeypatch.setattr(erasure_plan, "_TOGETHER", 4)
    monkeypatch.setattr(erase, "_LISTED_AT_ONCE", 4)
    with monkeypatch.context() as patch, pytest.raises(ConflictError, match="only a part was erased"):
        patch.setattr(erase, "pause_between_commits", lambda once=[1]: once and once.pop() and ledger.hold("big"))
        ledger.erase(subject="x", reason="Request")
    assert audited(ledger).bodies["erased"] == 4 and "destroyed" not in audited(ledger).summary
    ledger.release("big")
    plan, receipt = (ledger.erase(subject="x", reason="Request", dry_run=dry) for dry in (True, False))
    assert receipt.erased == plan.erased and names(receipt.erased[:2]) == [("big", "@subjects"), ("big", "e3")]
    assert {each.body for each in audited(ledger).records(run="big")} == {"erased"}
