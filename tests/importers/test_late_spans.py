"""A part of a trace can look complete. No answer may then be wrong in silence."""

import pytest

from ledger import verify_proof
from ledger.importers import import_otlp
from ledger.importers.traces import intake
from ledger.server.monitor import MonitorServer
from tests.importers.helpers import TRACE, chat, load, request, said, sid, span
from tests.importers.test_conventions import agent

QUERY = span(2, 1, {"db.statement": "SELECT score", "db.result": "612"})
DRAFT = span(3, 1, chat([said("user", "Assess Bob")], "Approve"))
VERDICT = span(4, 1, chat([said("user", "Check the draft")], "Decline"))
ROOT = span(1, None, agent("desk"))


def is_warned(answer):
    return any("came late" in each for each in answer.warnings)


@pytest.mark.parametrize("late", [QUERY, DRAFT])
@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_no_warns_from_the_ledger_and_from_proofs(ledger, tmp_path, late, is_sealed):
    assert not import_otlp(ledger, request(VERDICT, ROOT)).warnings
    assert import_otlp(ledger, request(late)).warnings
    if is_sealed:
        ledger.seal(TRACE)
    key, decision, evidence = ledger.verifier_key, (TRACE, sid(4)), (TRACE, late["spanId"])
    sources = [ledger, *(verify_proof(bytes(each), key) for each in (ledger.prove(decision), ledger.prove(run=TRACE)))]
    with MonitorServer(tmp_path / "monitor", key) as monitor:
        ledger.anchor(monitor=monitor.url)
        sources.append(verify_proof(bytes(ledger.prove(decision)), key, monitor=monitor.key))
    for source in sources:
        answer = source.dispute(decision, evidence)
        assert answer.relation == "none" and is_warned(answer)
    assert is_warned(ledger.impact(evidence)) and is_warned(ledger.attribution(TRACE))


def test_a_trace_in_order_does_not_warn(ledger):
    for each in (QUERY, DRAFT, VERDICT, ROOT, span(5, 1), QUERY):  # a task may outlive its parent, and a sender retry
        assert not import_otlp(ledger, request(each)).warnings
    assert not is_warned(ledger.attribution(TRACE))
    assert not is_warned(verify_proof(bytes(ledger.prove(run=TRACE)), ledger.verifier_key).attribution(TRACE))


def test_the_named_run_warns_while_the_late_spans_still_wait(ledger, monkeypatch):
    monkeypatch.setattr(intake, "WITHOUT_ROOT", 600)
    import_otlp(ledger, request(VERDICT, span(1, None, agent("desk", **{"ledger.run": "loan"}))))
    assert import_otlp(ledger, request({**DRAFT, "parentSpanId": sid(9)})).notes
    assert is_warned(ledger.attribution("loan"))


def test_each_continuation_has_a_mark_of_its_own(ledger):
    for trace in ("a" * 32, "b" * 32):
        root = span(1, None, agent("desk", **{"ledger.run": "loan"}))
        for sent in ([VERDICT, root], [QUERY]):
            import_otlp(ledger, request(*({**each, "traceId": trace} for each in sent)))
        ledger.seal(ledger.runs()[-1])
    assert is_warned(ledger.attribution("loan")) and is_warned(ledger.attribution("loan+1"))


def test_an_earlier_answer_is_not_made_the_outcome_by_a_file(ledger, tmp_path):
    load(ledger, tmp_path / "part", request(VERDICT))
    assert load(ledger, tmp_path / "whole", request(DRAFT, VERDICT, ROOT)).warnings
    assert ledger.outcome(TRACE) is None


@pytest.mark.parametrize(("order", "outcomes"), [(1, {"loan": sid(4)}), (-1, {})])
def test_nor_by_sealing_a_run_whose_traces_were_reordered(ledger, order, outcomes):
    for number, call in [(3, DRAFT), (4, VERDICT)][::order]:
        named = span(1, None, {"ledger.run": "loan"})["attributes"]
        times = {"startTimeUnixNano": number * 10**9, "endTimeUnixNano": number * 10**9 + 1}
        own = {"traceId": str(number) * 32, "parentSpanId": "", "attributes": call["attributes"] + named}
        import_otlp(ledger, request(call | times | own))
    assert ledger.seal("loan", mark_outcome=True).outcomes == outcomes


def test_a_run_that_was_sealed_first_warns_and_so_does_an_impact_over_all_runs(ledger):
    import_otlp(ledger, request(VERDICT, ROOT))
    ledger.seal(TRACE)
    import_otlp(ledger, request(DRAFT))
    assert is_warned(ledger.attribution(TRACE)) and is_warned(ledger.impact(grep="Assess Bob"))
