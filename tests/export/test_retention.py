"""Exports of ledgers whose texts were compressed, pruned or erased."""

import shutil
from contextlib import suppress

import pytest

from ledger import LedgerError, VerificationError, verify_path
from ledger.lineage.queries import source_of
from ledger.records.kinds.compression import Compression
from ledger.records.kinds.retention import Summary
from tests.export.helpers import files_of, fill, holds, states_during
from tests.support import record_loan


def states(verified):
    return {record.name: record.body for record in verified.records(run="loan") if record.body != "present"}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("selection", [{}, {"run": "loan"}, {"subject": "customer-88"}])
def test_an_update_carries_an_erasure_and_equals_a_fresh_export(ledger, out, tmp_path, selection, compressed):
    loan = record_loan(ledger)
    fill(ledger, "bulk", 300)  # so that the text is in a full bundle, whose name does not change
    if compressed:
        ledger.compress()
    ledger.export(out, **selection)
    since, salted = ledger.checkpoint, ledger._engine.view().checked_body(loan.score.entry)
    assert any(salted in data for data in files_of(out).values())
    ledger.erase(loan.score, reason="Request 7")
    for folder in (out, tmp_path / "fresh"):
        ledger.export(folder, **selection)
        assert not holds(folder, "Credit score") and not any(salted[:16] in data for data in files_of(folder).values())
        verified = verify_path(folder, ledger.verifier_key, since=since)
        assert states(verified) == {"score": "erased", "@seal": None}
        assert verified.dispute("verdict", "score", run="loan").relation == "direct"
        assert verified.lineage("loan").verdict == "EVIDENCE_ERASED" and holds(folder, "Request 7")
    assert files_of(tmp_path / "fresh").items() <= files_of(out).items()


def test_the_export_for_a_subject_is_emptied_after_their_erasure(ledger, out):
    record_loan(ledger)
    ledger.export(out, subject="customer-88")
    ledger.erase(subject="customer-88", reason="On request")
    ledger.export(out, subject="customer-88")
    assert not any(holds(out, text) for text in ("customer-88", "Credit score", "Decline"))
    assert verify_path(out, ledger.verifier_key).bodies["erased"] == 7


def test_a_killed_update_never_shows_an_erasure_beside_its_text(ledger, out, monkeypatch):
    loan = record_loan(ledger)
    ledger.export(out)
    ledger.erase(loan.score, reason="On request")
    seen = set()
    for killed in states_during(monkeypatch, out, lambda: ledger.export(out)):
        state = verify_path(killed, ledger.verifier_key).get("score", run="loan").body
        assert state != "erased" or not holds(killed, "Credit score")
        seen.add(state)
    assert seen == {"present", "withheld", "erased"}


def test_an_erased_text_that_is_put_back_fails_the_audit(ledger, out, tmp_path):
    loan = record_loan(ledger)
    fill(ledger, "bulk", 300)
    ledger.export(out)
    shutil.copy(out / "bodies/000", tmp_path / "before")
    ledger.erase(loan.score, reason="On request")
    ledger.export(out)
    shutil.copy(tmp_path / "before", out / "bodies/000")
    with pytest.raises(VerificationError, match=r"'score'.* still has its body, which the log says was erased"):
        verify_path(out, ledger.verifier_key)


def test_a_compressed_ledger_gives_the_same_texts_and_the_same_verdict(ledger, out):
    record_loan(ledger)
    fill(ledger, "bulk", 300)
    ledger.export(out)
    plain = files_of(out)["bodies/000"]
    ledger.compress()
    ledger.export(out)
    assert files_of(out)["bodies/000"] == plain
    ledger.compress(run="loan", summary="A scan was not used")
    ledger.export(out)
    verified = verify_path(out, ledger.verifier_key)
    assert states(verified) == {"unused": "pruned", "@seal": None} and holds(out, "A scan was not used")
    for run in (None, "loan"):
        assert verified.lineage(run).verdict == "LINEAGE_PRESERVED"
        assert verified.lineage(run).manifest_digest == ledger.lineage(run).manifest_digest
    ledger.export(out, withhold=True)
    assert verify_path(out, ledger.verifier_key).lineage("loan").verdict == "RECONSTRUCTION_AVAILABLE"


@pytest.mark.parametrize("kind", [Compression, Summary])
@pytest.mark.parametrize(
    ("field", "lie"), [("records_root", bytes(32)), ("decisions", 0), ("evidence_aggregation_tree", bytes(32))]
)
def test_a_signed_receipt_that_lies_is_found_with_no_text_at_hand(ledger, out, monkeypatch, kind, field, lie):
    record_loan(ledger)
    with monkeypatch.context() as patch:
        honest = kind.derive
        patch.setattr(kind, "derive", lambda record, view: {**honest(record, view), field: lie})
        with suppress(LedgerError):  # the operator's own check may notice, after the receipt is logged
            ledger.compress(**({"run": "loan", "summary": "Nothing of note"} if kind is Summary else {}))
    ledger.export(out, withhold=True)
    with pytest.raises(VerificationError, match=field):
        verify_path(out, ledger.verifier_key)


def test_an_erasures_receipt_lists_the_copies_that_may_hold_the_text(ledger, address, out, tmp_path, cli):
    fill(ledger, "earlier", 1)
    ledger.export(tmp_path / "too-early")
    record_loan(ledger)
    ledger.export(tmp_path / "no-texts", withhold=True)
    ledger.export(out)
    ledger.backup(tmp_path / "backup")
    erase = ("erase", address, "--run", "loan", "--reason", "On request", "--yes")
    told = cli(*erase, "--dry-run").out
    assert str(out) in told and str(tmp_path / "backup") in told
    copies = cli(*erase, "--json").json["copies"]
    assert [(copy["kind"], copy["place"]) for copy in copies] == [
        ("export", str(out)),
        ("backup", str(tmp_path / "backup")),
    ]


def test_an_audit_finds_the_same_dependants_as_the_ledger(ledger, out):
    loan = record_loan(ledger)
    ledger.compress(run="loan", summary="A scan was not used")  # its rule asks for dependants in mid-audit
    ledger.run("later").agent("clerk").decide("Uphold", evidence=[loan.score], derived_from=[loan.score, loan.edit])
    ledger.export(out)
    ours, audited = ledger._engine.view(), source_of(verify_path(out, ledger.verifier_key)).view
    assert [each.record.run for each in audited.dependants(loan.score.entry)] == ["loan", "later"]
    for entry in ours.entries():
        assert [each.index for each in audited.dependants(entry)] == [each.index for each in ours.dependants(entry)]
