"""An impact that is too long to keep decoded, or to print in one piece."""

import json

import pytest

from ledger.cli import output


@pytest.fixture
def chain(ledger):
    """Return the names of an analyst's evidence, and of the decisions and the steps that rest on it."""
    run = ledger.run("r")
    analyst, judge = run.agent("analyst"), run.agent("judge")
    with run.batch():
        for number in range(600):
            seen = analyst.evidence("seen", name=f"e{number}")
            judge.propose("step", name=f"s{number}", derived_from=[seen])
            if number % 2:
                judge.decide("done", name=f"d{number}", evidence=[seen])
    return [[f"{kind}{number}" for number in range(kind == "d", 600, 1 + (kind == "d"))] for kind in "eds"]


def names(records):
    return [record.name for record in records]


def test_its_records_read_like_lists_even_after_the_ledger_is_closed(ledger, chain):
    sources, decisions, steps = chain
    impact, records = ledger.impact(agent="analyst"), decisions + steps
    assert impact.records[400].content == "step"
    ledger.close()
    assert (names(impact.sources), names(impact.decisions), names(impact.records)) == (sources, decisions, records)
    assert [impact.records[at].name for at in range(-900, 900)] == 2 * records
    assert names(impact.records[850:200:-7]) == records[850:200:-7]
    assert impact.records == list(impact.records) != impact.records[:-1]
    assert impact.records != impact.records[::-1] and impact.records != impact.decisions
    with pytest.raises(IndexError):
        impact.records[900]


def test_it_is_printed_whole(ledger, chain, capsys, monkeypatch):
    monkeypatch.setattr(output, "_ROWS_HELD", 7)
    for impact in (ledger.impact(agent="analyst"), ledger.impact(agent="judge")):
        output.print_json(impact.as_json(iter))
        assert json.loads(capsys.readouterr().out) == impact.as_json()
    output.table(["name"], ([name] for name in chain[0]))
    assert capsys.readouterr().out.split() == ["name", *chain[0]]
