"""What is remembered of repeated messages must never change a record."""

import pytest

from benchmarks.sessions import LAYOUTS
from ledger.mapping import repeats
from ledger.mapping.layouts import read_messages
from ledger.mapping.repeats import Memo
from tests.importers.helpers import load, records


def test_values_that_python_takes_for_equal_stay_apart():
    memo = Memo()
    for value in (1, 1.0, True, "1", None, float("nan"), 2**70, 2**70 + 1, "\ud83d", "\ud83e"):
        [message] = read_messages([{"role": "tool", "content": {"value": value}}], memo=memo)
        assert repr(message.content["value"]) == repr(value)


@pytest.mark.parametrize("layout", LAYOUTS.values())
def test_a_session_gives_the_same_records_when_nothing_is_remembered(ledger, tmp_path, monkeypatch, layout):
    def imported(name):
        result = load(ledger, tmp_path / "session", layout(5), name=name)
        assert (result.model_calls, result.gaps, result.warnings) == (5, 0, ())
        found = records(ledger, name).items()
        return [(own, each.agent, each.content, each.metadata, each.evidence, each.derived_from) for own, each in found]

    remembering = imported("remembering")
    monkeypatch.setattr(repeats, "_MOST_BYTES", -1)
    assert imported("forgetting") == remembering
