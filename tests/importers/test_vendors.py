"""Langfuse's downloads, LangSmith's runs, and the layouts that are refused."""

import json

import msgspec
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langsmith import schemas
from langsmith._internal._serde import dumps_json

from ledger import InputError
from ledger.importers import import_file
from ledger.importers.traces.layouts import langsmith
from tests.importers.helpers import lines, load, of_kind, records, shown


@pytest.mark.parametrize(
    ("name", "calls", "tools", "agents", "answer"),
    [
        ("adk", 2, 1, {"hello_agent"}, "Hello Langfuse"),
        ("crewai", 1, 0, {"Task._execute_core"}, "<!DOCTYPE html>"),
        ("langgraph", 2, 1, {"agent"}, "The search for"),
        ("openai-agents", 2, 1, {"Hello world"}, "currently sunny"),
        ("other-download", 1, 0, {"gpt-5-2025-08-07"}, "Support Assistant"),
        ("pydantic-ai", 4, 3, {"joke_agent", "evaluator_agent"}, "too many bugs"),
        ("vercel", 1, 1, {"gpt-5-2025-08-07"}, "getWeather"),
    ],
)
def test_a_langfuse_download(data, ledger, name, calls, tools, agents, answer):
    path = data / "exports" / f"langfuse-{name}.json"
    result = import_file(ledger, path)
    assert (result.runs, result.model_calls, result.gaps) == ([json.loads(path.read_text())["trace"]["id"]], calls, 0)
    found = records(ledger, result.runs[0])
    made = {name: each for name, each in found.items() if each.metadata.get("mapped") == "model_call"}
    results = [each for each in found.values() if each.metadata.get("mapped") == "tool_result"]
    assert {each.agent for each in made.values()} == agents and len(results) == tools
    assert all(set(each.derived_from) & made.keys() for each in results)
    assert all(each.metadata["usage"]["input_tokens"] > 0 for each in made.values())
    assert answer in str(ledger.outcome(result.runs[0]).content) and ledger.attribution(result.runs[0]).proceed
    assert import_file(ledger, path).records == 0


def test_the_reader_knows_only_fields_of_langsmiths_schema():
    ours, theirs = msgspec.structs.fields(langsmith.LangSmithRun), schemas.Run.model_fields
    assert {field.name for field in ours} <= theirs.keys()
    assert {field.name for field in ours if field.required} == {name for name in theirs if theirs[name].is_required()}
    assert {kind.value for kind in schemas.RunTypeEnum} <= langsmith.KINDS.keys()


def test_an_observation_of_an_unknown_type_is_no_quiet_success(ledger, tmp_path):
    saved = {"id": "o", "traceId": "t", "type": "COMPLETION", "startTime": "2026-05-01T08:00:00Z", "output": "No"}
    assert "no decision" in load(ledger, tmp_path / "trace", saved).warnings[0]


@pytest.fixture(scope="module")
def traced():
    """What LangChain's tracer makes of an agent, as the SDK's `Run`."""

    @tool
    def rooms(number: int) -> str:
        """Look up a room."""
        return "Booked until noon"

    asking = AIMessage("", tool_calls=[{"id": "c1", "name": "rooms", "args": {"number": 4}}])
    model = GenericFakeChatModel(messages=iter([asking, AIMessage("It is taken.")]))

    def desk(question):
        messages = [HumanMessage(question), model.invoke(question)]
        return model.invoke([*messages, rooms.invoke(messages[1].tool_calls[0])]).content

    def as_run(tree):
        fields = {name: getattr(tree, name) for name in schemas.Run.model_fields if name in type(tree).model_fields}
        fields = json.loads(dumps_json({**fields, "child_runs": None, "attachments": {}}))
        return schemas.Run(**{**fields, "child_runs": [as_run(child) for child in tree.child_runs]})

    collector = RunCollectorCallbackHandler()
    collector._schema_format = "original+chat"  # as the tracer that sends to LangSmith has it
    RunnableLambda(desk).invoke("Is room 4 free?", {"callbacks": [collector], "metadata": {"ledger_run": "stay"}})
    return json.loads(as_run(collector.traced_runs[0]).model_dump_json())


@pytest.mark.parametrize("nested", [True, False])
def test_langsmiths_runs(ledger, tmp_path, traced, nested):
    saved = traced if nested else lines([*traced["child_runs"], {**traced, "child_runs": None}])
    assert load(ledger, tmp_path / "runs", saved).runs == ["stay"]
    found = records(ledger, "stay")
    asking, answering = of_kind(found, "decision")
    assert shown(found, answering) == ["Is room 4 free?", asking.content, "Booked until noon"]
    assert found[answering.evidence[-1]].derived_from == [asking.record.name]
    assert ledger.outcome("stay").content == "It is taken."


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ([{"traceId": "1", "id": "1", "localEndpoint": {}}], "Zipkin"),
        ({"info": {}, "data": {"spans": []}}, "MLflow"),
        ({"context.span_id": "1"}, "Phoenix"),
        ({"object": "trace.span", "id": "span_1"}, "OpenAI Agents"),
    ],
)
def test_other_layouts_are_refused_by_name(ledger, tmp_path, saved, name):
    with pytest.raises(InputError, match=f"{name}.*not read"):
        load(ledger, tmp_path / "trace", saved)
