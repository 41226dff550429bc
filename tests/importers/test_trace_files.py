"""The real traces."""

import gzip
import json

import pytest

from ledger import InputError, verify_path
from ledger.importers import import_file, import_otlp
from tests.importers.helpers import all_text, lines, load, of_kind, records, request, shown, sid, span


def only_run(ledger, data, name):
    [run] = import_file(ledger, data / "traces" / name).runs
    return records(ledger, run)


@pytest.mark.parametrize(
    ("name", "traces", "spans", "gaps"),
    [
        ("otlp-crewai.jsonl.gz", 12, 186, 0),
        ("otlp-base64-array.json", 1, 18, 0),
        ("otlp-spec-example.json", 1, 1, 1),
        ("tempo-export.json", 1, 86, 9),
        ("jaeger-adk.json", 1, 72, 0),
        ("python-sdk-langgraph.json", 1, 43, 0),
    ],
)
def test_each_span_is_one_record(data, ledger, address, cli, name, traces, spans, gaps):
    result = cli("import", address, data / "traces" / name, "--json").json
    assert (len(result["runs"]), result["records"]) == (traces, ledger._engine.view().size)
    found = [each for run in result["runs"] for each in records(ledger, run).values()]
    assert sum(len(each.record.name) == 16 for each in found) == spans
    assert sum(each.kind == "gap" for each in found) == gaps
    assert not any(b"/Users/" in entry.leaf for entry in ledger._engine.view().entries())
    again = cli("import", address, data / "traces" / name, "--json").json
    assert (again["records"], again["runs"]) == (0, result["runs"])
    verify_path(address, ledger.verifier_key)


@pytest.mark.parametrize(("name", "layout"), [("any-agent", "any-agent"), ("strands", "Strands")])
def test_a_vendors_layout_is_refused_by_name_with_those_that_are_read(data, ledger, name, layout):
    with pytest.raises(InputError, match=f"it is .*{layout}.* These are read: .*OTLP JSON"):
        import_file(ledger, data / "traces" / f"other-{name}.json")


def test_a_call_that_three_layers_report_is_one_decision(data, ledger):
    found = only_run(ledger, data, "tempo-export.json")
    asking, answering = of_kind(found, "decision")
    assert asking.agent == answering.agent == "helm_agent"
    assert "list all helm releases\n" in shown(found, asking)
    [result] = [each for each in found.values() if each.metadata.get("mapped") == "tool_result"]
    assert result.derived_from == [asking.record.name]
    assert any(result.record.name in found[name].derived_from for name in answering.evidence)
    assert found["outcome"].record.links[0].name == answering.record.name
    assert all_text(ledger).count("# Helm AI Agent System Prompt") == 1


def test_adk_attributes_alone_give_the_calls_in_order(data, ledger, tmp_path):
    trace = json.loads((data / "traces" / "tempo-export.json").read_text())
    for batch in trace["batches"]:
        for scope in batch["instrumentationLibrarySpans"]:
            scope["spans"] = [span for span in scope["spans"] if span["name"] != "openai.chat"]
    found = records(ledger, load(ledger, tmp_path / "adk.json", trace).runs[0])
    asking, answering = of_kind(found, "decision")
    [result] = [each for each in found.values() if each.metadata.get("mapped") == "tool_result"]
    assert asking.content["tool_calls"][0]["name"] == "helm_list_releases"
    assert result.derived_from == [asking.record.name]
    assert {asking.record.name, result.record.name} <= set(answering.evidence)


def test_jaeger(data, ledger):
    found = only_run(ledger, data, "jaeger-adk.json")
    [decision] = of_kind(found, "decision")
    assert decision.agent == "helm_agent" and decision.content.startswith("To help you effectively")
    assert "get me all the Helm releases" in shown(found, decision)


def test_a_retrieved_document_is_bound_to_the_answer(data, ledger):
    found = only_run(ledger, data, "otlp-base64-array.json")
    [decision] = of_kind(found, "decision")
    assert "data/meta_q4_2023.txt" in [found[name].metadata.get("source") for name in decision.evidence]


def test_a_supervisor_hands_off_to_its_assistants(data, ledger):
    found = only_run(ledger, data, "python-sdk-langgraph.json")
    decisions = of_kind(found, "decision")
    assert len(decisions) == 10
    assert [(each.agent, each.metadata["to"]) for each in of_kind(found, "step")] == [
        ("supervisor", "flight_assistant"),
        ("supervisor", "hotel_assistant"),
    ]
    assert '{\n  "temperature": 53\n}' in shown(found, decisions[-1])


def test_crewai_delegation_and_failure(data, ledger):
    runs = {run[:4]: records(ledger, run) for run in import_file(ledger, data / "traces" / "otlp-crewai.jsonl.gz").runs}
    crew = runs["c92c"]
    coworkers = ["Project Planner", "Research Specialist", "Coding Specialist", "Code Reviewer"]
    assert [(each.agent, each.metadata["to"]) for each in of_kind(crew, "step")] == [
        ("Crew Manager", to) for to in coworkers
    ]
    last = of_kind(crew, "decision")[-1]
    assert last.agent == "Crew Manager" and last.record.inferred
    assert "Code Reviewer" in [crew[name].agent for name in last.evidence]
    assert "19134" in shown(runs["78d1"], of_kind(runs["78d1"], "decision")[-1])
    [failure] = [each for each in runs["85b7"].values() if each.metadata.get("mapped") == "failure"]
    assert "NotFoundError" in failure.content and "outcome" not in runs["85b7"]


def test_the_same_spans_sent_as_requests(data, ledger):
    with gzip.open(data / "traces" / "otlp-crewai.jsonl.gz") as file:
        runs = {run for line in file.readlines()[:60] for run in import_otlp(ledger, json.loads(line)).runs}
    found = records(ledger, next(run for run in runs if run.startswith("b83e")))
    answer = of_kind(found, "decision")[-1]
    assert answer.agent == "Weather Forecaster" and not of_kind(found, "gap") and "@seal" not in found
    tools = {found[name].metadata.get("tool") for name in answer.derived_from}
    assert {"temperature_forecast", "precipitation_forecast"} <= tools


def test_traces_of_one_run_may_share_their_span_ids(ledger, tmp_path):
    traces = [request(span(1, None, {"ledger.run": "loan"}, traceId=f"{number:032x}")) for number in range(1, 4)]
    load(ledger, tmp_path / "first", lines(traces[:2]))
    load(ledger, tmp_path / "all", lines(traces))
    assert load(ledger, tmp_path / "all", lines(traces[::-1])).records == 0
    found = records(ledger, "loan") | records(ledger, "loan+1")
    lanes = [found[name].metadata["lane"] for name in (sid(1), f"{sid(1)}~2", f"{sid(1)}~3")]
    assert lanes == [f"{number:032x}" for number in range(1, 4)]
