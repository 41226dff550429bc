import asyncio
import shutil
from itertools import islice

import pytest

from ledger import InputError, Ledger, verify_proof
from ledger.lineage import runs as runs_module
from tests.support import record_loan


def names(source, **criteria):
    return [each.run for each in source.find_runs(**criteria)]


@pytest.fixture
def cases(ledger):
    record_loan(ledger)
    for number in range(4):
        run = ledger.run(f"case-{number}", subjects=[f"person-{number % 2}"])
        metadata = {"case": {"id": 4700 + number}, "app.region": "Zürich" if number else "Bern", "urgent": number == 3}
        with run.batch():
            run.agent("clerk").evidence("The id is 4702", metadata=metadata).draft.time = 10**15 + number * 10**11
            if number == 2:
                run.agent("judge").decide("Pay", name="first", outcome=True)
                run.mark_outcome(run.agent("judge").decide("Do not pay", name="second"))
    ledger.run("case-1").seal()
    ledger.run("appeal", continues="case-1").agent("judge").evidence("An appeal")
    return ledger


def test_a_run_is_summed_up(cases, address, cli):
    lines = {line["run"]: line for line in cli("runs", address, "--json").lines}
    assert list(lines) == cases.runs() == ["loan", "case-0", "case-1", "case-2", "case-3", "appeal"]
    loan = lines["loan"]
    assert (loan["sealed"], loan["outcome"], loan["agents"]) == (True, "verdict", ["analyst", "reviewer"])
    assert loan["records"] == len(list(cases.records(run="loan"))) == 8
    assert (lines["case-2"]["sealed"], lines["case-2"]["outcome"]) == (False, "second")
    assert lines["case-0"]["outcome"] is None and lines["case-0"]["time"] == "2001-09-09T01:46:40+00:00"
    assert lines["appeal"]["continues"] == "case-1"
    for flag, count in (("--open", 4), ("--sealed", 2)):
        assert len(cli("runs", address, flag, "--json").lines) == count
    assert "analyst, reviewer" in cli("runs", address).out


@pytest.mark.parametrize("read_in_vain", [0, 1000])
@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        ({"sealed": True}, ["loan", "case-1"]),
        ({"sealed": False, "subject": "person-1"}, ["case-3", "appeal"]),
        ({"agent": "judge"}, ["case-2", "appeal"]),
        ({"where": {"id": 4702}}, ["case-2"]),
        ({"where": {"case.id": "4701", "region": "Zu\u0308rich"}}, ["case-1"]),
        ({"where": {"id": 470}}, []),
        ({"where": {"d": 4702}}, []),
        ({"where": {"urgent": True}}, ["case-3"]),
        ({"before": "2001-09-11"}, ["case-0", "case-1"]),
        ({"after": "2001-09-11", "before": "2002-01-01", "agent": "judge"}, ["case-2"]),
        ({"grep": "do NOT"}, ["case-2"]),
        ({"name": "CASE", "newest_first": True, "start": 2}, ["case-1", "case-0"]),
    ],
)
def test_each_criterion_selects(cases, monkeypatch, read_in_vain, criteria, expected):
    monkeypatch.setattr(runs_module, "_READ_IN_VAIN", read_in_vain)
    assert names(cases, **criteria) == expected
    assert names(cases.verify(cases.verifier_key, cores=1), **criteria) == expected


def test_pages_do_not_shift_as_runs_arrive(cases):
    first = list(islice(cases.find_runs(newest_first=True), 2))
    record_loan(cases, "later")
    assert names(cases, newest_first=True, start=first[-1].number - 1) == ["case-2", "case-1", "case-0", "loan"]


def test_what_could_not_be_searched_is_said(cases):
    cases.erase(run="case-2", reason="asked")
    found = cases.find_runs(where={"id": 4702})
    assert list(found) == [] and "could not be searched" in found.warnings[0]
    proved = verify_proof(cases.prove(run="loan"), key=cases.verifier_key).find_runs()
    assert [each.run for each in proved] == ["loan"] and "missing_runs" in [each.code for each in proved.warnings]


@pytest.mark.folder
def test_a_threads_id_finds_its_run(cases, address, cli, tmp_path):
    named = cases._engine.pseudonym("thread 7")
    cases.run(named).agent("a").evidence("Hello")
    cases.run("traced").agent("a").evidence("Hi", metadata={"reported": {"session.id": "thread 7"}})
    assert [line["run"] for line in cli("runs", address, "--thread", "thread 7", "--json").lines] == [named, "traced"]
    cases.run("r").agent("a").decide("Yes", metadata={"thread": named})
    assert names(cases, thread="thread 7") == [named, "traced", "r"]
    assert names(cases, where={"thread_id": "thread 7"}) == [named, "r"]
    assert cases.find_runs(thread="thread 7").warnings == []
    shutil.move(f"{address}.keys", tmp_path / "elsewhere")
    with Ledger.open(address, readonly=True) as reader:
        assert names(reader, thread="thread 7") == ["traced"]
        assert "takes the ledger's secret" in reader.find_runs(thread="thread 7").warnings[0]


def test_bad_criteria_are_refused(cases, address, cli):
    assert "KEY=VALUE" in cli("runs", address, "--where", "id").err
    assert cli("runs", address, "--where", "id=1", "--where", "id=2").code == 2
    for criteria in ({"where": {"id": [1]}}, {"where": "id=1"}, {"start": -1}, {"after": "yesterday"}):
        with pytest.raises(InputError):
            cases.find_runs(**criteria)


def test_the_awaitable_twin_reads_a_page_off_the_loop(cases):
    found = asyncio.run(cases.aio.find_runs(sealed=False, limit=2))
    assert [each.run for each in found[:]] == ["case-0", "case-2"] and found.warnings == []


def test_a_proof_is_said_to_lack_records_only_if_it_may(ledger):
    run = ledger.run("r")
    first = run.agent("a").evidence("x")
    run.agent("a").decide("y", evidence=[first], outcome=True)
    run.seal()
    for proof, may_lack in ((ledger.prove(run="r"), False), (ledger.prove(first), True)):
        codes = [each.code.value for each in verify_proof(proof, ledger.verifier_key).find_runs().warnings]
        assert "missing_runs" in codes and ("missing_records" in codes) == may_lack
