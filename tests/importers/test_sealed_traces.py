"""Sealing a run that came over OTLP marks the outcome that the same trace has as a file."""

import pytest

from ledger.importers import import_otlp
from tests.importers.helpers import TRACE, chat, load, request, said, sid, span
from tests.importers.test_conventions import agent

FAILED = {"status": {"code": 2, "message": "It broke"}}
CALL = chat([said("user", "Assess Bob")], "Approve")
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "notify"}
NODE = {"metadata": {"langgraph_node": "span"}}
ANSWER = span(2, 1, CALL)
TRACES = {
    "an agent's root": ([span(1, None, agent("desk"))], sid(2)),
    "a plain root": ([span(1)], sid(2)),
    "a tool fails": ([span(3, 1, TOOL, **FAILED), span(1)], sid(2)),
    "a call is retried": ([span(3, 1, CALL, **FAILED), span(4, 1, CALL), span(1)], sid(4)),
    "a call fails": ([span(3, 1, CALL, **FAILED), span(1)], None),
    "a node fails": ([span(3, 1, NODE, **FAILED), span(1)], None),
    "the agent fails": ([span(1, None, agent("desk"), **FAILED)], None),
    "no root": ([span(1, 9)], None),
}


@pytest.mark.parametrize("case", TRACES)
def test_sealing_marks_what_a_file_does(ledger, tmp_path, case):
    later, outcome = TRACES[case]
    for each in (ANSWER, *later):
        import_otlp(ledger, request(each))
    assert ledger.seal(TRACE, mark_outcome=True).outcomes.get(TRACE) == outcome
    load(ledger, tmp_path / "trace", request(ANSWER, *later), name="file")
    assert ((found := ledger.outcome("file")) and found.name) == outcome
