"""What a program's own code does between the calls that a framework reports."""

import dataclasses

import agents
import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from ledger import NotFoundError
from ledger.integrations.langchain import LedgerCallbackHandler, state
from ledger.integrations.openai_agents import LedgerHooks
from tests.integrations import test_openai_agents as sdk
from tests.integrations.helpers import causes, everything, mapped, model
from tests.integrations.test_langchain_content import Case, sequence


@pytest.fixture
def config(ledger):
    return {"callbacks": [LedgerCallbackHandler(ledger, "r")], "configurable": {"thread_id": "t"}}


@pytest.fixture
def hooks(ledger):
    agents.set_trace_processors([])  # nothing is uploaded
    return LedgerHooks(ledger, "r")


def sources(ledger, source):
    return [each for each in ledger.records(run="r") if each.details.get("source") == source]


def replace(state):
    return {"messages": [AIMessage("Pay", id=state["messages"][-1].id)]}


def change_in_place(state):
    state["messages"][-1].content = "Pay"
    return state


@pytest.mark.parametrize("rule", [replace, change_in_place])
def test_a_node_that_rewrites_an_answer_under_its_id_is_the_speaker(ledger, config, rule):
    nodes = [("judge", lambda state: {"messages": [model("Refuse").invoke(state["messages"])]}), ("rule", rule)]
    StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "judge").compile().invoke({"messages": ["?"]}, config)
    config["callbacks"][0].mark_outcome()
    said = [(each.agent, each.content) for each in ledger.records(run="r", kind="decision")]
    assert said == [("judge", "Refuse"), ("rule", "Pay")] and ledger.outcome("r").agent == "rule"


def paused_before_sending(config):
    graph = StateGraph(Case).add_node("draft", lambda _: {"note": "Pay 100", "log": ["drafted"]})
    graph.add_node("send", lambda state: {"log": [model("Sent").invoke(state["note"][-3:]).content]})
    graph.add_edge(START, "draft").add_edge("draft", "send")
    compiled = graph.compile(checkpointer=InMemorySaver(), interrupt_before=["send"])
    compiled.invoke({"log": []}, config)
    return compiled


def test_a_graph_at_a_static_breakpoint_has_no_result(config):
    paused_before_sending(config)
    with pytest.raises(NotFoundError):
        config["callbacks"][0].mark_outcome()


@pytest.mark.parametrize("edit", [None, "update_state", "command"])
def test_an_edit_of_the_saved_state_is_the_applications(ledger, config, edit):
    graph, update = paused_before_sending(config), {"note": "Pay 900"}
    if edit == "update_state":
        graph.update_state(config, update)
    config["callbacks"] = [LedgerCallbackHandler(ledger, "r")]  # as in another process
    graph.invoke(Command(update=update) if edit == "command" else None, config)
    edits, [call] = sources(ledger, "checkpoint"), mapped(ledger, "model_call")
    assert [(each.agent, each.content) for each in edits] == ([("application", update)] if edit else [])
    assert all(ledger.dispute(call, each).relation == "indirect" for each in edits)


def test_a_write_that_waits_for_an_interrupted_step_is_no_edit(ledger, config):
    graph = (
        StateGraph(Case).add_node("first", lambda _: {"note": "Draft"}).add_node("side", lambda _: {"note": "Final"})
    )
    graph.add_node("gate", lambda _: {"log": [interrupt("Send?")]}).add_edge(START, "first")
    compiled = graph.add_edge("first", "side").add_edge("first", "gate").compile(checkpointer=InMemorySaver())
    compiled.invoke({"log": []}, config)
    assert compiled.invoke(Command(resume="yes"), config) == {"note": "Final", "log": ["yes"]}
    assert sources(ledger, "checkpoint") == []


class Closed:
    def __repr__(self):
        raise OSError("closed")


@dataclasses.dataclass(slots=True)
class Slotted:
    messages: list


@pytest.mark.parametrize(
    "value", [Closed(), Slotted([]), {"messages": [{"role": "assistant", "content": "", "tool_calls": "none"}]}]
)
def test_any_data_passes_through_a_chain(ledger, config, value):
    chain = RunnableLambda(lambda given: model("Yes").invoke("?") and given)
    assert chain.invoke(value, config) is value
    config["callbacks"][0].close()
    assert [each.content for each in mapped(ledger, "model_call")] == ["Yes"] and not mapped(ledger, "gap")


def test_state_that_cannot_be_stored_is_a_gap_and_fails_no_step(ledger, config, monkeypatch):
    monkeypatch.setattr(state, "MAX_BODY_BYTES", 2_000)
    graph = sequence(load=lambda _: {"note": "x" * 2_000}, shorten=lambda _: {"note": "short"})
    assert graph.invoke({"log": []}, config)["note"] == "short"
    assert [gap.agent for gap in mapped(ledger, "gap")] == ["load"] and "xxx" not in everything(ledger)


def test_a_prompt_rests_on_what_its_node_recorded_by_hand_and_not_on_a_parallel_nodes(ledger, config):
    def node(name):
        def work(_):
            ledger.run("r").agent("crm").evidence(f"A fact for {name}", name=name)
            model("Yes").invoke(f"Assess {name}")

        return work

    graph = StateGraph(Case).add_node("a", node("a")).add_node("b", node("b"))
    graph.add_edge(START, "a").add_edge(START, "b").compile().invoke({"log": []}, {**config, "max_concurrency": 1})
    found = {
        call.agent: [name for name in "ab" if ledger.dispute(call.name, name, run="r").relation != "none"]
        for call in mapped(ledger, "model_call")
    }
    assert found == {"a": ["a"], "b": ["b"]}


def test_instructions_rest_on_what_they_recorded_by_hand(ledger, hooks):
    def instructions(_context, _agent):
        ledger.run("r").agent("crm").evidence("Tier 1", name="tier")
        return "Be generous"

    sdk.run(sdk.agent("ana", "Yes", instructions=instructions), hooks)
    assert ledger.dispute(hooks.latest_decision().name, "tier", run="r").relation == "indirect"


def test_the_summary_that_a_handoff_makes_is_the_applications(ledger, hooks):
    triage = sdk.agent("triage", sdk.call("transfer_to_loans", "h1"), handoffs=[sdk.agent("loans", "No")])
    sdk.run(triage, hooks, run_config=sdk.RunConfig(nest_handoff_history=True))
    hooks.mark_outcome()
    hooks.seal()
    assert [each.agent for each in sources(ledger, "assistant")] == ["application"]
    assert ledger.attribution("r").verdict == "FULL_ATTRIBUTION"


@pytest.mark.parametrize("is_chat", [False, True])
def test_an_answer_that_code_passes_on_is_no_persons_turn(ledger, hooks, is_chat):
    first = sdk.run(sdk.agent("planner", "An outline in three parts"), hooks)
    turn = {"role": "user", "content": f"Expand: {first.final_output}"}
    sdk.run(sdk.agent("writer", "A story"), hooks, [*first.to_input_list(), turn] if is_chat else [turn])
    prompt = sources(ledger, "user")[-1]
    assert (prompt.agent, causes(prompt)[0].agent) == ("user" if is_chat else "writer", "planner")


def test_a_result_rests_on_the_guardrail_that_replaced_it(ledger, hooks):
    @agents.tool_output_guardrail
    def withhold(_):
        return agents.ToolGuardrailFunctionOutput.reject_content("Withheld")

    tool = agents.function_tool(lambda: "secret", name_override="look", tool_output_guardrails=[withhold])
    sdk.run(sdk.agent("ana", sdk.call("look", "c1"), "Sorry", tools=[tool]), hooks)
    [result], [verdict] = mapped(ledger, "tool_result"), sources(ledger, "guardrail")
    assert result.content == "Withheld" and verdict in causes(result)


def test_a_sessions_turns_share_a_run(ledger, hooks):
    unnamed, session = LedgerHooks(ledger), agents.SQLiteSession("ticket-7")
    for agent in (sdk.analyst(), sdk.agent("ana", "Still no")):
        sdk.run(agent, unnamed, session=session, run_config=sdk.RunConfig(trace_metadata={7: "any key"}))
    session.close()
    [run] = ledger.runs()
    assert run == unnamed.run_of("ticket-7")
    [score] = mapped(ledger, "tool_result", run)
    assert ledger.dispute(unnamed.latest_decision().name, score.name, run=run).relation == "direct"
