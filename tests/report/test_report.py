import csv
import io
import re
import stat

import pytest

from ledger import InputError, Ledger, NotFoundError, make_report, verify_path, verify_proof
from ledger.records.kinds.argument import Turn
from ledger.records.kinds.compression import Compression
from ledger.report import page as report_page
from ledger.report import sheet
from ledger.server.monitor import MonitorServer
from tests.monitor.helpers import complete
from tests.report.stories import CONTROLS, audited, plain, record_debate, record_hostile, words
from tests.support import record_loan


def rows(source):
    return list(csv.DictReader(io.StringIO(make_report(source).csv.decode("utf-8-sig"))))


def test_only_a_verification_gives_a_verified_report(ledger):
    record_loan(ledger)
    own, checked = words(ledger), words(audited(ledger))
    assert "This report proves nothing" in own and "Verified" not in own and "What was shown" not in own
    assert "proves nothing" not in checked and audited(ledger).key.fingerprint in checked
    assert [rows(source)[0]["source_verified"] for source in (ledger, audited(ledger))] == ["no", "yes"]


def test_an_empty_ledger(ledger):
    assert "There are no runs here" in words(audited(ledger))


def test_the_table_has_every_run_with_the_guards_verdicts(ledger):
    ledger.quarantine(record_loan(ledger, "faulty").score, reason="Wrong customer")
    ledger.erase(record_loan(ledger, "erased").decision, reason="On request")
    record_debate(ledger)
    ledger.run("open").agent(None).propose("Hm")
    table = {row["run"]: row for row in rows(audited(ledger))}
    assert list(table) == ["faulty", "erased", "appeal", "open"]
    for run, row in table.items():
        for guard in ("attribution", "lineage"):
            manifest = getattr(ledger, guard)(run)
            assert row[f"{guard}_verdict"] == manifest.verdict
            assert manifest.directive.startswith(row[f"{guard}_directive"] + ":")
    assert [(row["sealed"], row["outcome"], row["outcome_text_state"]) for row in table.values()] == [
        ("yes", "Decline", "present"),
        ("yes", "", "erased"),
        ("yes", "Grant from January", "present"),
        ("no", "", ""),
    ]
    assert table["appeal"]["objections"] == "1 unresolved"
    assert re.search(
        "3 of 4 runs need attention.*faultyIt rests on a contribution that is marked as faulty", words(ledger)
    )


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1", "x;=1", 'x;"=1'])
def test_no_cell_is_a_formula(ledger, formula):
    ledger.run(formula).agent(formula).decide(f"\t\r\n{formula}{CONTROLS}", name=formula, outcome=True)
    text = make_report(ledger).csv.decode("utf-8-sig")
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not any(cell.strip().startswith(tuple("=+-@\uff1d")) for cell in cells)
    assert rows(ledger)[0]["run"].replace("'", "") == formula
    assert not re.search("[\x00\x1b\u202e]", text) and text.count("\n") == 2


def test_compression_erasure_and_holds_are_told(ledger):
    loan = record_loan(ledger)
    ledger.hold("loan", reason="Case 12", by="counsel")
    ledger.release("loan")
    ledger.compress(run="loan", summary="A scan was not used")
    ledger.erase([loan.score, loan.step], reason="Request 7", by="privacy officer")
    for text in (words(audited(ledger)), words(ledger, "loan")):
        for event in ("Legal hold placed", "Legal hold released", "Compressed without loss", "Compression checked"):
            assert event in text
        assert re.search(r"Texts pruned and summarised1 record: unused.*A scan was not used", text)
        assert re.search(r"Texts erased2 records: score, risk.*privacy officer.*Request 7", text)
        assert "Evidence for a decision was erased" in text and "No comparison" in text
        assert "Credit score" not in text and "moderate" not in text


def test_withheld_text_is_said_to_be_withheld(ledger, tmp_path):
    record_loan(ledger)
    ledger.export(tmp_path / "export", withhold=True)
    text = words(verify_path(tmp_path / "export", ledger.verifier_key))
    assert "Verified; 7 of 7 texts withheld" in text and "Texts are withheld from this copy" in text


def test_a_report_on_chosen_runs_has_no_text_of_others(ledger):
    other = record_loan(ledger, "other")
    ledger.quarantine(other.unused, reason="A secret reason")
    run = ledger.run("mine", subjects="ann")
    run.agent("clerk").decide("Refer", evidence=[other.score], outcome=True)
    for criteria in ({"run": "mine"}, {"subject": "ann"}, {"after": ledger.get("@subjects", run="mine").time}):
        text = words(ledger, **criteria)
        assert "Refer" in text and "Text of another run, left out" in text
        assert not re.search("Credit score|bureau|customer-88|secret reason", text)
    assert "Credit score" in words(ledger)
    with pytest.raises(NotFoundError):
        make_report(ledger, "nope")
    with pytest.raises(InputError, match="no run matches"):
        make_report(ledger, subject="nobody")


def test_a_proof_claims_no_more_than_it_holds(ledger):
    loan = record_loan(ledger)
    later = ledger.run("later")
    ruling = later.agent("clerk").decide("Uphold", evidence=[loan.decision])
    marked = later.mark_outcome(ruling)
    key = ledger.verifier_key
    for proof, expected in [
        (ledger.prove(loan.run), "All the records that its seal lists are here"),
        (ledger.prove(loan.decision), "This proof holds only a part of it"),
        (ledger.prove(loan.step, history=True), "Risk is high"),
        (ledger.prove(ruling), "The proof is aboutUphold"),
        (ledger.prove(later), "The proof has no seal for this run"),
        (ledger.receipt(loan.decision), "Not judged"),
        (ledger.receipt(loan.edit), "No history of"),
        (ledger.receipt(marked), "Not judged"),
    ]:
        text = words(verify_proof(proof, key))
        assert expected in text and "A proof cannot show that no quarantine was left out" in text


def test_branches_and_gaps_are_shown(ledger):
    run = ledger.run("forked")
    one, two = run.agent("one"), run.agent("two")
    gap = one.gap("Lost in a crash", name="lost")
    one.edit(gap, "Left", name="left")
    two.edit(gap, "Right", name="right")
    text = words(ledger)
    assert "unmerged: left, right" in text and "first revisions were not recorded" in text


def test_what_does_not_fit_is_named(ledger, monkeypatch):
    record_loan(ledger)
    ledger.run("wordy").agent("clerk").evidence("x" * 1_050)
    monkeypatch.setattr(report_page, "MAX_DRAWN_RECORDS", 5)
    monkeypatch.setattr(sheet, "MAX_TEXT", 1_000)
    monkeypatch.setattr(report_page, "MAX_TABLE_ROWS", 1)
    report, text = make_report(ledger), words(ledger)
    assert (report.runs, report.drawn, report.shortened, len(rows(ledger))) == (2, 1, 1, 2)
    assert "50 more characters" in text and "1 not drawn" in text and "Decline" not in text  # the flagged run is kept
    assert "so it is not drawn" in words(ledger, "loan")


def test_every_link_leads_somewhere(ledger):
    loan = record_loan(ledger)
    record_debate(ledger)
    record_hostile(ledger)
    ledger.run("later").agent("clerk").decide("Uphold", evidence=[loan.decision], outcome=True)
    for runs in (None, "later", ["later", "appeal"]):
        page = make_report(ledger, runs).html.decode()
        ids = re.findall(r' id="([^"]+)"', page)
        assert len(ids) == len(set(ids)) and set(re.findall(r'<a [^>]*href="#?([^"]*)"', page)) <= set(ids)


def test_the_commands(ledger, address, cli, tmp_path):
    record_loan(ledger)
    page, table, proof = tmp_path / "report.html", tmp_path / "table.csv", tmp_path / "loan.proof"
    done = cli("report", address, "-o", page, "--csv", table, "--json").json
    assert (done["verified"], done["runs"]) == (False, 1) and "proves nothing" in page.read_text()
    assert table.read_bytes() == make_report(ledger).csv and stat.S_IMODE(page.stat().st_mode) == 0o600
    ledger.prove(run="loan").save(proof)
    assert cli("report", proof, "-o", page).code == 2
    assert cli("verify", proof, "--key", ledger.verifier_key, "--report", page, "--json").json["verified"]
    assert "<strong>Verified</strong>" in page.read_text()


@pytest.mark.parametrize(("command", "option"), [("verify", "--report"), ("report", "-o")])
def test_a_failed_verification_leaves_no_report_that_says_verified(ledger, cli, tmp_path, command, option):
    record_loan(ledger)
    page, proof = tmp_path / "report.html", tmp_path / "loan.proof"
    ledger.prove(run="loan").save(proof)
    arguments = (command, proof, "--key", ledger.verifier_key, option)
    assert cli(*arguments, page).code == 0
    assert cli(*arguments, proof).code == 2 and cli(*arguments, tmp_path / "no/report.html").code == 2
    proof.write_bytes(proof.read_bytes().replace(b"score 612", b"score 812"))
    assert cli(*arguments, page).code == 1
    assert "<strong>Not verified</strong>" in page.read_text() and "Decline" not in page.read_text()


def test_a_receipt_is_recomputed_once_for_all_its_runs_unless_it_fails(ledger, monkeypatch):
    for name in "abc":
        record_loan(ledger, name)
    ledger.compress()
    digests = [ledger.lineage(run).manifest_digest for run in "abc"]
    honest, calls = Compression.derive, []
    monkeypatch.setattr(Compression, "derive", lambda record, view: calls.append(record) or honest(record, view))
    text = words(ledger)
    assert len(calls) == 1 and all(digest in text for digest in digests)
    assert text.count("Compression kept the evidence") == 3
    monkeypatch.setattr(Compression, "derive", lambda record, view: {"decisions": 0})
    assert [row["lineage_verdict"] for row in rows(ledger)] == ["LINEAGE_LOST"] * 3


def test_a_turn_is_put_into_words(ledger):
    draft = Turn("failed", 1_500_000, v=1)
    ledger.run("swarm").agent("scout").record(draft, "turn-1", [], "", {})
    assert "failed The agent's turn failed after 1.500 s" in words(ledger)


def card(source, record, *run):
    """Return the text of one record's card."""
    page = make_report(source, *run).html.decode()
    return plain(re.search(rf'<article class="card" id="r{record.index}">.*?</article>', page, re.DOTALL)[0])


def test_a_card_says_who_changed_it_and_why(ledger):
    loan = record_loan(ledger, seal=False)
    again = loan.run.agent("chief").edit(loan.edit, "Risk is very high", reason="Two defaults")
    ledger.quarantine(loan.score, reason="Wrong customer", by="checker")
    ledger.erase(loan.income, reason="Request 7", by="privacy officer")
    assert "Corrected by reviewer. No reason recorded." in card(ledger, loan.step)
    assert all("Refined by chief. Reason: “Two defaults”" in card(ledger, each) for each in (loan.edit, again))
    assert re.search("faulty by checker on .* UTC. Reason: “Wrong customer”", card(ledger, loan.score))
    assert re.search("erased by privacy officer on .* Reason: “Request 7”", card(ledger, loan.income))


def test_objections_and_replaced_outcomes_are_marked_where_they_stand(ledger):
    record_debate(ledger)
    marked = [each.name for each in ledger.records(run="appeal") if "No synthesis" in card(ledger, each)]
    assert marked == ["trend"] and "objection by skeptic was not resolved" in card(
        ledger, ledger.get(("appeal", "income"))
    )
    assert "One payslip is no trendunresolved objection" in words(ledger)
    loan = record_loan(ledger, seal=False)
    loan.run.mark_outcome(loan.run.agent("officer").decide("Approve"))
    assert re.search("replaced outcome.*by officer replaced it. The operator made", card(ledger, loan.decision))
    assert "It replaced “Decline”" in words(ledger)


def test_continuations_and_completeness(ledger):
    loan = record_loan(ledger)
    ledger.run("appeal", continues="loan").agent("clerk").decide("Uphold")
    whole, proof = words(audited(ledger)), words(verify_proof(ledger.prove(loan.run), ledger.verifier_key))
    assert "Continued inappeal" in whole and "Continuesloan" in whole and "CompletenessNothing that the log" in whole
    assert "CompletenessNot shown" in proof and "CompletenessNot shown" in words(ledger)


def test_the_words_of_the_field_are_explained_where_they_stand(ledger):
    record_loan(ledger, seal=False)
    not_shown = words(audited(ledger)).split("What was not shown")[1]
    assert all(each in not_shown for each in ("A seal closes a run", "To pin a key is", "A checkpoint is the log's"))


def test_a_choice_by_subject_says_where_it_could_not_look(ledger, tmp_path):
    for name in ("one", "two"):
        ledger.run(name, subjects="ann").agent("clerk").decide("Refer", outcome=True)
    ledger.erase(run="two", reason="Request 7")
    warning = ledger.find_runs(subject="ann")
    report = make_report(ledger, subject="ann")
    (unread,) = list(warning) and warning.warnings
    assert unread in report.warnings and unread in report.csv.decode() and unread in words(ledger, subject="ann")
    ledger.export(tmp_path / "export", withhold=True)
    with pytest.raises(InputError, match=r"no run is known to match.*could not be searched"):
        make_report(verify_path(tmp_path / "export", ledger.verifier_key), subject="ann")


@pytest.mark.parametrize("name", ["judge\xa0", "jud\u200dge", "judge\u3164", "judge\ufe0f"])
def test_a_name_cannot_pose_as_another(ledger, name):
    ledger.run("case").agent(name).decide("Approve", outcome=True)
    spelled = name.encode("unicode_escape").decode().replace("\\xa0", "\\u00a0")
    assert f"Decision by {spelled}" in words(ledger) and rows(ledger)[0]["decided_by"] == spelled


def test_the_wrong_key_is_named_with_the_files(ledger, cli, tmp_path):
    record_loan(ledger)
    ledger.prove(run="loan").save(proof := tmp_path / "loan.proof")
    with Ledger.create(tmp_path / "other", origin=ledger.origin) as other:
        wrong = str(other.verifier_key)
    assert cli("verify", proof, "--key", wrong, "--report", page := tmp_path / "page.html").code == 1
    assert all(each in plain(page.read_text()) for each in (str(proof), wrong, "check the key"))


def test_the_quarantine_of_a_document_is_told_with_a_later_copy(ledger):
    record_loan(ledger, "early")
    ledger.quarantine(source="bureau", reason="A poisoned feed")
    late = record_loan(ledger, "late")
    assert "A poisoned feed" in card(ledger, late.score, "late") and "every copy of a document" in words(ledger, "late")


def test_a_monitored_proof_is_called_complete(ledger, tmp_path):
    record_loan(ledger, seal=False)
    ledger.hold("loan", reason="Case 12")
    with MonitorServer(tmp_path / "monitor", ledger.verifier_key) as monitor:
        text = words(complete(ledger, monitor, ledger.run("loan")))
    assert "left out. A monitor that you trust" in text and "The run is not sealed" in text
    assert "Legal holdIn force" in text


def part(source, start, end):
    return plain(make_report(source).html.decode().partition(start)[2].partition(end)[0])


def test_the_outcome_says_what_casts_doubt_on_it(ledger):
    agent = ledger.run("loan").agent("clerk")
    evidence = [agent.evidence("Income 41,000", source="payroll"), agent.evidence("Score 612", source="bureau")]
    decision = agent.decide("Decline at 41,000 and 612", evidence=evidence, outcome=True)
    bounds = '<div class="result">', '<div class="findings">'
    assert "quarantine" not in part(ledger, *bounds)
    ledger.quarantine(evidence[1], reason="Wrong customer")
    assert re.search(
        r"612evidence from bureau +in quarantine.*41,000evidence from payroll +clerk", part(ledger, *bounds)
    )
    assert set(re.findall(r'faulty"[^>]*>([^<]*)', make_report(ledger).html.decode())) == {"612"}
    ledger.quarantine(decision, reason="Made in error", by="Risk desk")
    ledger.erase(decision, reason="Request 7", by="Privacy desk")
    result = part(ledger, *bounds)
    assert "faulty by Risk desk" in result and "erased by Privacy desk" in result and "Request 7" in result


def test_a_halt_leads_to_the_record_that_causes_it(ledger):
    run = ledger.run("loan")
    hint = run.agent(None).propose("Looks risky")
    run.agent("clerk").decide("Decline", derived_from=hint, outcome=True)
    page = make_report(audited(ledger)).html.decode()
    assert re.search(rf'Attribution stops at</dt><dd><a href="#r{hint.index}"', page)
    assert "author unknown Looks risky" in plain(page) and "on whose word the agent is named" not in plain(page)


def test_a_legal_hold_stands_at_the_top_while_it_is_in_force(ledger, address, cli):
    record_loan(ledger)
    assert cli("hold", address, "--run", "loan", "--reason", "Case 12").code == 0
    assert re.search("Legal holdIn force.*Case 12.*Completeness", words(audited(ledger)))
    assert cli("hold", address, "--run", "loan", "--release", "--reason", "Settled").code == 0
    assert "In force" not in words(audited(ledger))


def test_links_that_were_inferred_live_are_not_put_down_to_an_importer(ledger):
    agent = ledger.run("loan").agent("clerk")
    agent.propose("Risky", derived_from=agent.evidence("Score 612"), inferred=True)
    assert "The program that recorded it inferred these links" in words(ledger)


def test_the_operator_is_not_blamed_when_an_agent_replaces_an_outcome(ledger):
    run = ledger.run("loan")
    run.agent("clerk").decide("Approve", outcome=True)
    run.agent("manager").decide("Decline", outcome=True)
    text = words(audited(ledger))
    assert "An agent's outcome was replaced" in text and "The operator replaced" not in text
