"""A store's short cuts must find just what reading every record finds."""

import json

import pytest

from ledger import VerificationError, verify_proof
from ledger.lineage.selection import Selection
from ledger.store.index import VOID
from ledger.store.summaries import SUMMARY, summary_key
from tests.support import overwrite, record_loan

PEOPLE = ["Ann", "ann", "Zoe\u0308 Weiß", 'Dan "the/man"', "李明"]
TEXTS = [
    "plain ANN",
    "Zoë WEISS",
    json.dumps({"who": "Zoë Weiß"}),
    {"nested": json.dumps(["李明", 'Dan "the/man"']).replace("/", "\\/")},
    b"\xff ann",
    {"amount": 18300, "lines": "one\ntwo"},
    "\u212aelvin",
]
SEARCHES = [
    *({"subject": person} for person in [*PEOPLE, "Zoë Weiß", "An"]),
    *({"grep": text} for text in [*PEOPLE, "18300", "one\ntwo", "kelvin", "salt", '"', "bureau"]),
    {"grep": "ann", "agent": "agent-1", "kind": "evidence"},
    {"body": "erased"},
    {"body": "pruned"},
    {"after": "2001-09-20", "before": "2001-09-24"},
    {"after": "2002-01-01", "kind": "subjects"},
]


@pytest.fixture
def mixed(ledger):
    for number in range(30):
        run = ledger.run(f"run-{number}", subjects=[PEOPLE[number % 5]])
        with run.batch():
            for text in TEXTS:
                made = run.agent(f"agent-{number % 3}").evidence(text, source="bureau" if number == 9 else None)
                made.draft.time = 10**15 + (number * 7 % 30) * 10**11
        if number == 12:
            run.seal()
            ledger.compress(summary="Gone", run=run)
    ledger.erase(run="run-5", reason="asked")
    ledger.erase(run="run-20", reason="asked")
    return ledger


def answers(source):
    found = [source.records(**criteria) for criteria in SEARCHES]
    return [([record.index for record in each], [w for w in each.warnings if "searched" in w]) for each in found]


def test_searches_agree_with_an_audit_with_and_without_summaries(mixed):
    audited = mixed.verify(mixed.verifier_key, cores=1)
    expected = answers(audited)
    assert sum(not indexes for indexes, _ in expected) == 2  # "An" and "salt"
    assert answers(mixed) == expected
    erased = [record.index for record in mixed.records() if record.body == "erased"]
    assert [record.index for record in mixed.records(body="erased")] == erased

    stored = mixed._engine.backend.scan(SUMMARY)
    assert len(stored) == mixed.size // 64 > 3
    assert b"Ann" not in b"".join(stored.values())
    overwrite(mixed, dict.fromkeys(stored, VOID))  # as an earlier version left it
    assert answers(mixed) == expected
    mixed.verify(mixed.verifier_key, cores=1)
    assert mixed.reindex() == len(stored) and mixed._engine.backend.scan(SUMMARY) == stored


def test_a_search_decodes_only_what_it_may_find(mixed, monkeypatch):
    judged = []
    monkeypatch.setattr(Selection, "matches", lambda _self, _view, entry: judged.append(entry))
    for criteria, most in (({"after": "2100-01-01"}, 0), ({"body": "erased"}, 16), ({"grep": "bureau"}, 100)):
        judged.clear()
        list(mixed.records(**criteria))
        assert len(judged) <= most < mixed.size / 2


def test_a_wrong_summary_stops_an_erasure_and_fails_an_audit(mixed):
    backend = mixed._engine.backend
    overwrite(mixed, {summary_key(0): backend.get(summary_key(1))})
    for call in (lambda: mixed.erase(subject="Ann", reason="asked"), lambda: mixed.verify(mixed.verifier_key, cores=1)):
        with pytest.raises(VerificationError, match="index is damaged"):
            call()
    assert mixed.reindex() == 1
    assert {each.run for each in mixed.erase(subject="Ann", reason="asked").erased} == {
        f"run-{number}" for number in (0, 10, 15, 25)
    }


def test_a_kind_of_notice_selects_by_what_it_is_about(ledger):
    loan, _ = record_loan(ledger), record_loan(ledger, "other")
    hold, faulty = ledger.hold("loan"), ledger.quarantine(loan.score, reason="stale")
    banned = ledger.quarantine(agent="reviewer", reason="broken")

    def ids(source, **criteria):
        return [each.id for each in source.records(**criteria)]

    assert ids(ledger, run="loan", kind="hold") == ids(ledger, subject="customer-88", kind="hold") == [hold.id]
    assert ids(ledger, run="other", kind="hold") == ids(ledger, subject="nobody", kind="hold") == []
    assert ids(ledger, run="loan", kind="quarantine") == [faulty.id]
    assert ids(ledger, agent="reviewer", kind="quarantine") == [banned.id]
    proved = verify_proof(ledger.prove(run="loan"), key=ledger.verifier_key)
    for criteria in ({"kind": "hold"}, {"body": "erased"}):
        assert "missing_notices" in [each.code for each in proved.records(run="loan", **criteria).warnings]
