"""A damaged index misleads no answer and no erasure, is found by an audit, and can be rebuilt."""

import pytest

from ledger import InputError, Ledger, VerificationError
from ledger.store import index
from ledger.store.index import AGENT, CITED, KIND, NAME, REMOVED, RUN, VOID, name_key, prefix_of, run_key
from tests.retention.helpers import audited, fill
from tests.support import record_loan

TABLES = (NAME, RUN, CITED, AGENT, KIND, REMOVED)


def number(value):
    return value.to_bytes(6)


def put(ledger, items):
    ledger._engine.writer.update(lambda txn, _: (txn.put_many(items), txn.commit()))


def keys(ledger, tables=TABLES):
    return {key: value for table in tables for key, value in index.scan(ledger._engine.backend, table).items()}


@pytest.fixture
def loan(ledger):
    """A run that a hold, a continuation and another run reach from later blocks."""
    loan = record_loan(ledger)
    fill(ledger, "bulk", 70, words=1)
    ledger.run("appeal", continues="loan").agent("a").evidence("A late letter", name="letter")
    ledger.run("case").agent("a").propose("See the score", derived_from=[loan.score])
    ledger.hold("case")
    ledger.compress(run="loan", summary="Unused", level=1)
    ledger.erase([loan.unused, loan.income], reason="Request")
    return loan


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("damage", ["missing", "extra", "changed"])
def test_an_audit_finds_a_bad_key_and_reindex_mends_it(ledger, loan, table, damage):
    sound = keys(ledger)
    key, value = min(keys(ledger, [table]).items())
    other = key[:6] + bytes([key[6] ^ 32]) + key[7:] if len(key) > 6 else key + b"x"
    put(ledger, {"missing": {key: VOID}, "extra": {other: value}, "changed": {key: number(5)}}[damage])
    with pytest.raises(VerificationError, match="index is damaged" if table != REMOVED else None):
        audited(ledger)
    assert (ledger.reindex(), keys(ledger), ledger.reindex()) == (1, sound, 0)
    audited(ledger)


def test_an_index_is_rebuilt_from_nothing(ledger, address, loan, cli):
    sound = keys(ledger)
    put(ledger, dict.fromkeys(sound, VOID))
    assert cli("reindex", address, "--json").json == {"mended": len(sound)}
    assert ledger.get("score", run="loan").content == "Credit score 612" and keys(ledger) == sound
    assert "sound" in cli("reindex", address).out
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match="read-only"):
        reader.reindex()


def test_keys_of_later_records_are_no_damage(ledger, loan):
    earlier = ledger._engine.view()
    fill(ledger, "later", 70, words=1)
    check = index.IndexCheck(earlier.snapshot)
    check.take([entry.record for entry in earlier.entries()])
    check.finish()
    assert earlier.find("later", "e0") is None and "later" not in earlier.runs()


def test_a_key_that_leads_beyond_the_log_is_damage(ledger, loan, monkeypatch):
    monkeypatch.setattr(index.time, "sleep", lambda _: None)
    put(ledger, {name_key("case", "ghost"): number(1 << 20)})
    for call in (lambda: audited(ledger), lambda: ledger.run("case").agent("a").evidence("Text", name="ghost")):
        with pytest.raises(VerificationError, match="the log does not have"):
            call()


def test_a_key_that_leads_to_another_record_answers_nothing_and_destroys_nothing(ledger, loan):
    theirs = ledger.get("e0", run="bulk").index
    put(ledger, {name_key("loan", "risk"): number(theirs), run_key("case"): number(theirs)})
    size = ledger.size
    for call in (
        lambda: ledger.get("risk", run="loan"),
        lambda: list(ledger.records(run="loan")),
        lambda: list(ledger.runs()),
        lambda: ledger.erase(run="loan", reason="Request", skip_held=True),
        lambda: loan.run.agent("analyst").propose("Risk is moderate", name="risk"),
    ):
        with pytest.raises(VerificationError, match=r"index is damaged.*ledger reindex"):
            call()
    assert ledger.size == size


@pytest.mark.parametrize("selected", [{"run": "loan"}, {"subject": "customer-88"}, {"grep": "score"}])
def test_no_missing_key_changes_what_an_erasure_takes(ledger, loan, selected):
    def plan():
        receipt = ledger.erase(**selected, reason="Request", dry_run=True)
        return receipt.erased, receipt.held, receipt.kept, receipt.decisions

    right, refused = plan(), 0
    for key, value in keys(ledger).items():
        if not key.startswith(prefix_of(NAME, "bulk")):
            put(ledger, {key: VOID})
            try:
                assert plan() == right
            except VerificationError:
                refused += 1
            put(ledger, {key: value})
    assert refused > 10
