"""The span processor, with the real SDK and Pydantic AI."""

import asyncio
import json
import random
import subprocess
import sys
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel as ScriptedModel

from ledger import StorageError, verify_path
from ledger.errors import LossError
from ledger.importers import import_file
from ledger.integrations.otel import LedgerSpanProcessor
from ledger.mapping.raw_spans import unmapped_spans
from tests.importers.helpers import all_text, chat, of_kind, records, said, shown


@pytest.fixture
def traced(ledger):
    def start(*arguments, content=True, **options):
        provider, processor = TracerProvider(shutdown_on_exit=False), LedgerSpanProcessor(ledger, *arguments, **options)
        provider.add_span_processor(processor)
        Agent.instrument_all(InstrumentationSettings(tracer_provider=provider, include_content=content))
        return processor, provider.get_tracer("test"), provider

    yield start
    Agent.instrument_all(False)


def analyst():
    agent = Agent(ScriptedModel(custom_output_text="Decline"), name="analyst", instructions="Be brief")

    @agent.tool_plain
    def score(who: str) -> int:
        return 612

    return agent


def run(agent, prompt="Assess Bob"):
    return asyncio.run(agent.run(prompt))


def call(tracer, question, answer="No"):
    attributes = chat([said("user", question)], answer)
    flat = {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}
    tracer.start_span("chat", attributes=flat).end()


def test_an_agent_with_a_tool(ledger, address, traced):
    processor, _, _ = traced("loan")
    run(analyst())
    processor.mark_outcome()
    processor.seal()
    found = records(ledger, "loan")
    asking, answering = of_kind(found, "decision")
    assert (answering.agent, answering.content, answering.record.imported) == ("analyst", "Decline", False)
    assert all(text in shown(found, answering) for text in ("Be brief", "Assess Bob", asking.content, "612"))
    assert of_kind(found, "outcome")[0].record.links[0].name == answering.record.name
    assert [all_text(ledger).count(text) for text in ("Be brief", "Assess Bob", "Decline", "\n612\n")] == [1] * 4
    verify_path(address, ledger.verifier_key)


def test_an_agent_as_a_tool(ledger, traced):
    processor, _, _ = traced("loan")
    manager = Agent(ScriptedModel(), name="manager")

    @manager.tool_plain
    async def consult() -> str:
        return (await analyst().run("Assess Bob")).output

    run(manager, "Decide")
    processor.flush()
    found = records(ledger, "loan")
    decisions = of_kind(found, "decision")
    assert [each.agent for each in decisions] == ["manager", "analyst", "analyst", "manager"]
    assert decisions[0].record.name in decisions[1].derived_from
    assert [each.agent for each in found.values() if each.content == "Assess Bob"] == ["manager"]
    upstream, waiting = set(), [decisions[3].record.name]
    while waiting:
        upstream.add(name := waiting.pop())
        waiting += {*found[name].evidence, *found[name].derived_from} - upstream
    assert decisions[2].record.name in upstream


def test_without_content_the_records_say_so(ledger, traced):
    processor, _, _ = traced("loan", content=False)
    run(analyst())
    processor.flush()
    found = records(ledger, "loan")
    decisions = of_kind(found, "decision")
    assert len(decisions) == 2 and all("no content" in shown(found, each)[0] for each in decisions)
    assert all(each.content for each in of_kind(found, "evidence"))


def test_a_failing_tool(ledger, traced):
    processor, _, _ = traced("loan")
    agent = Agent(ScriptedModel(), name="analyst")

    @agent.tool_plain
    def score() -> int:
        raise LookupError("no such customer")

    with pytest.raises(LookupError):
        run(agent)
    processor.flush()
    failures = [each for each in records(ledger, "loan").values() if each.metadata.get("mapped") == "failure"]
    assert (failures[0].metadata["tool"], failures[0].content) == ("score", "LookupError: no such customer")


def test_the_console_exporters_file_gives_the_same_decisions(ledger, traced, tmp_path):
    processor, _, provider = traced("live")
    with (tmp_path / "spans").open("w") as out:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        run(analyst())
    processor.flush()
    import_file(ledger, tmp_path / "spans", name="file")
    live, file = (
        [(each.content, each.evidence) for each in of_kind(records(ledger, name), "decision")]
        for name in ("live", "file")
    )
    assert live == file and len(live) == 2


def test_runs_follow_the_trace_or_an_attribute(ledger, traced):
    processor, tracer, _ = traced()

    async def request(name):
        with tracer.start_as_current_span("request", attributes={"ledger.run": name}):
            await analyst().run(f"Assess {name}")

    async def main():
        await asyncio.gather(request("a"), request("b"))

    asyncio.run(main())
    with tracer.start_as_current_span("other") as other:
        pass
    processor.flush()
    assert set(ledger._engine.view().runs()) == {"a", "b", f"{other.context.trace_id:032x}"}
    for name in "ab":
        found = records(ledger, name)
        assert f"Assess {name}" in shown(found, of_kind(found, "decision")[-1])


def test_a_tool_inside_an_open_call_waits_for_it(ledger, traced):
    processor, tracer, _ = traced("r")
    asked = {"content": {"role": "model", "parts": [{"function_call": {"id": "c1", "name": "score"}}]}}
    with tracer.start_as_current_span("call_llm") as outer:
        outer.set_attribute(
            "gcp.vertex.agent.llm_request", '{"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}'
        )
        outer.set_attribute("gcp.vertex.agent.llm_response", json.dumps(asked))
        attributes = {"gen_ai.tool.call.id": "c1", "gcp.vertex.agent.tool_response": '{"score": 612}'}
        tracer.start_span("execute_tool score", attributes=attributes).end()
        processor._write_ended(everything=False)  # as the worker does
    processor.flush()
    found = records(ledger, "r")
    [result] = [each for each in found.values() if each.content == '{"score": 612}']
    assert result.derived_from == [of_kind(found, "decision")[0].record.name]


def test_a_span_after_the_seal_goes_to_a_continuation(ledger, traced):
    processor, tracer, _ = traced("r")
    call(tracer, "first")
    ledger.run("r").seal()
    call(tracer, "late")
    processor.flush()
    assert [len(of_kind(records(ledger, name), "decision")) for name in ("r", "r+1")] == [1, 1]


def test_a_failed_write_is_logged_raised_and_leaves_a_gap(ledger, traced, monkeypatch, caplog):
    processor, tracer, provider = traced("r")

    def full(_):
        raise StorageError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(ledger._engine, "commit", full)
        call(tracer, "lost")
        assert not provider.force_flush()
    assert "disk full" in caplog.text
    with pytest.raises(LossError, match="disk full"):
        processor.flush()
    assert [each.kind for each in records(ledger, "r").values()] == ["gap"]


def test_one_bad_span_does_not_take_others_with_it(ledger, traced):
    processor, tracer, _ = traced("r", redact=lambda text: None if text == "bad" else text)
    for question in ("good", "bad", "fine"):
        call(tracer, question)
    with pytest.raises(LossError, match="1 event"):
        processor.flush()
    assert len(of_kind(records(ledger, "r"), "decision")) == 2


def test_a_full_buffer_makes_a_thread_wait_and_never_an_event_loop(ledger, traced, monkeypatch):
    processor, tracer, _ = traced("r", buffer=4)
    for number in range(30):
        call(tracer, str(number))
    processor.flush()
    assert len(of_kind(records(ledger, "r"), "decision")) == 30
    disk, commit = threading.Event(), ledger._engine.commit
    monkeypatch.setattr(ledger._engine, "commit", lambda handles: disk.wait(30) and commit(handles))

    async def burst():
        for number in range(30):
            call(tracer, f"more {number}")

    asyncio.run(burst())
    disk.set()
    with pytest.raises(LossError, match="larger `buffer`"):
        processor.flush()
    assert of_kind(records(ledger, "r"), "gap")


def test_keep_and_unfinished_spans(ledger, traced):
    processor, tracer, _ = traced("r", keep=lambda span: span.name != "GET /health")
    tracer.start_span("GET /health").end()
    tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"})
    processor.close()
    assert [each.kind for each in records(ledger, "r").values()] == ["gap"]


def test_spans_are_flushed_at_exit(ledger, address):
    program = f"""
from opentelemetry.sdk.trace import TracerProvider
from ledger import Ledger
from ledger.integrations.otel import LedgerSpanProcessor
provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(LedgerSpanProcessor(Ledger.open({address!r}), "r"))
provider.get_tracer("test").start_span("last").end()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [each.content["span"] for each in records(ledger, "r").values()] == ["last"]


def test_a_plain_span_of_a_nameless_service_has_a_contributor(ledger, traced):
    processor, tracer, _ = traced("loan")
    with tracer.start_as_current_span("handle the request"):
        call(tracer, "May I?")
    processor.seal()
    assert ledger.attribution("loan").proceed
    assert of_kind(records(ledger, "loan"), "evidence")[-1].agent == "application"


def test_a_model_call_takes_at_most_one_commit(ledger, traced, monkeypatch):
    monkeypatch.setattr("ledger.integrations.otel._LINGER_SECONDS", 60)
    processor, tracer, _ = traced("loan")
    commit, commits = ledger._engine.commit, []
    monkeypatch.setattr(ledger._engine, "commit", lambda handles: commits.append(handles) or commit(handles))
    call(tracer, "May I?")
    processor.flush()
    assert len(commits) == 1
    run(analyst())  # two calls, a tool and the agent's span
    processor.flush()
    assert len(commits) == 2 and len(of_kind(records(ledger, "loan"), "decision")) == 3


@pytest.mark.parametrize("apart", [False, True])
def test_a_program_that_seeds_random_loses_no_span(ledger, traced, apart):
    processor, tracer, _ = traced("loan")
    state = random.getstate()
    for answer in ("No", "Yes"):
        random.setstate(state)
        with tracer.start_as_current_span("request"):
            call(tracer, "May I?", answer)
        if apart:
            processor.flush()
    processor.flush()
    found = records(ledger, "loan")
    requests = [each for each in of_kind(found, "evidence") if each.derived_from]
    assert [[found[name].content for name in each.derived_from] for each in requests] == [["No"], ["Yes"]]


def test_a_run_that_nobody_named_is_closed_by_the_processor(ledger, traced):
    processor, tracer, _ = traced(keep=lambda span: span.name != "GET /health")
    tracer.start_span("GET /health").end()
    call(tracer, "May I?")
    processor.close()
    [name] = ledger.runs()
    assert ledger.outcome(name).content == "No" and ledger._engine.view().seal(name)


def test_a_span_that_waits_for_its_ancestor_is_durable_and_then_gets_its_agent(ledger, traced):
    processor, _, provider = traced("r")
    tracer = provider.get_tracer("openinference.instrumentation.test")
    with tracer.start_as_current_span("desk") as outer:
        attributes = {"gen_ai.operation.name": "chat", "input.value": "May I?", "output.value": "No"}
        tracer.start_span("chat", attributes=attributes).end()
        processor._write_ended(everything=False)  # as the worker does
        assert "May I?" in all_text(ledger) and not of_kind(records(ledger, "r"), "decision")
        outer.set_attribute("openinference.span.kind", "AGENT")
    processor.flush()
    assert [each.agent for each in of_kind(records(ledger, "r"), "decision")] == ["desk"]


def test_a_client_and_its_instrumentation_in_traces_of_their_own_give_one_decision(ledger, traced):
    processor, tracer, provider = traced("r")
    blind = {"gen_ai.operation.name": "chat", "gen_ai.response.id": "msg_1"}
    outer = tracer.start_span("chat", attributes=blind)
    provider.get_tracer("client").start_span("messages.create", attributes=blind).end()
    processor._write_ended(everything=False)
    outer.set_attributes({"input.value": "May I?", "output.value": "No"})
    outer.end()
    processor.seal()
    assert [each.content for each in of_kind(records(ledger, "r"), "decision")] == ["No"]
    assert ledger.attribution("r").proceed


def test_a_discourse_function(ledger, traced):
    processor, tracer, _ = traced("r", discourse=lambda agent, answer: {"act": "assert", "thesis": answer})
    call(tracer, "May I?")
    processor.flush()
    assert [each.content for each in of_kind(records(ledger, "r"), "message")] == ["No"]


def test_install_takes_log_records_too(ledger, address):
    program = f"""
from opentelemetry import _logs, trace
from ledger import Ledger
from ledger.integrations.otel import LedgerSpanProcessor
LedgerSpanProcessor(Ledger.open({address!r}), "r").install()
with trace.get_tracer("test").start_as_current_span("chat", attributes={{"gen_ai.operation.name": "chat"}}):
    for name, body in ("gen_ai.user.message", "May I?"), ("gen_ai.choice", {{"message": "No"}}), ("", "Hi"):
        _logs.get_logger("test").emit(event_name=name, body=body)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [each.content for each in records(ledger, "r").values()] == ["May I?", "No"]


@pytest.mark.parametrize("named", [{}, {"metadata": '{"ledger_run": "stay"}'}])
def test_a_raw_span_is_known_to_be_mapped_and_is_erased_with_its_run(ledger, traced, named):
    processor, _, provider = traced("r")
    tracer = provider.get_tracer("openinference.instrumentation.test")
    with tracer.start_as_current_span("desk") as outer:
        attributes = {"gen_ai.operation.name": "chat", "input.value": "May I?", "output.value": "No"}
        tracer.start_span("chat", attributes=attributes).end()
        processor._write_ended(everything=False)  # as the worker does
        assert len(unmapped_spans(ledger._engine.view(), "r")) == 1
        outer.set_attributes({"openinference.span.kind": "AGENT", **named})
    processor.flush()
    assert not unmapped_spans(ledger._engine.view(), "r")
    ledger.erase(run="stay" if named else "r", reason="asked")
    assert "May I?" not in all_text(ledger)


def test_an_idle_run_has_a_gap_only_for_the_raw_spans_of_a_killed_process(ledger, address):
    program = f"""
import os
from opentelemetry.sdk.trace import TracerProvider
from ledger import Ledger
from ledger.integrations.otel import LedgerSpanProcessor
provider = TracerProvider()
provider.add_span_processor(processor := LedgerSpanProcessor(Ledger.open({address!r})))
tracer = provider.get_tracer("openinference.instrumentation.test")
for run in ("finished", "killed"):
    processor.flush()
    with tracer.start_as_current_span("desk", attributes={{"ledger.run": run}}):
        tracer.start_span("query").end()
        processor._write_ended(everything=False)
        if run == "killed":
            os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    done = ledger.seal(idle="0s")
    assert (done.runs, done.gaps) == (["finished", "killed"], {"killed": 1})
