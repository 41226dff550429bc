"""Edits and objections that a program declares about the model calls which an adapter recorded."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from ledger import Ed25519Signer, InputError
from ledger.errors import LossError
from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.integrations.openai_agents import LedgerHooks
from tests.integrations import test_openai_agents as sdk
from tests.integrations.helpers import calls, causes, mapped, model
from tests.integrations.test_langchain import ASK, graph_of, speaker


def answer(ledger, text="Loss 1,830", **options):
    handler = LedgerCallbackHandler(ledger, "r", **options)
    model(text).invoke("Assess", {"callbacks": [handler]})
    return handler, handler.latest_decision()


def roles(ledger):
    return [(move.agent, move.toulmin_role, move.label) for move in ledger.argument("r").get_argument_chain()]


@pytest.mark.parametrize("shown_as", [AIMessage, lambda text: f"Summarise: {text[5:]}"])
def test_what_later_saw_an_edited_answer_rests_on_the_edit(ledger, shown_as):
    handler, edits = LedgerCallbackHandler(ledger, "r"), []

    def review(_):
        edits.append(ledger.run("r").agent("reviewer").edit(handler.latest_decision(), "Loss 18,300", action="correct"))
        return {"messages": [shown_as("Loss 18,300")]}

    edges = [(START, "drafter"), ("drafter", "reviewer"), ("reviewer", "chair")]
    graph = graph_of(edges, drafter=speaker("Loss 1,830"), reviewer=review, chair=speaker("Pay"))
    graph.invoke(ASK, {"callbacks": [handler]})
    draft, last = mapped(ledger, "model_call")
    [original] = ledger.get(edits[0]).linked("revises")
    assert (original.agent, original.content, causes(original)) == ("drafter", "Loss 1,830", [draft])
    assert ledger.dispute(last, edits[0]).relation != "none"
    assert ledger.attribution("r").proceed


def test_a_call_can_be_edited_twice_in_a_batch_awaited_and_after_its_seal(ledger):
    handler, call = answer(ledger, keys={"agent": Ed25519Signer.generate()})
    with (run := ledger.run("r")).batch():
        edits = [run.agent(name).edit(call, name) for name in ("one", "two")]
    edits.append(asyncio.run(ledger.aio.run("r").agent("three").edit(call.name, "three")))
    assert len({ledger.get(edit).linked("revises")[0] for edit in edits}) == 1
    handler.seal()
    [original] = ledger.get(ledger.run("appeal").agent("judge").edit(call, "Loss 0")).linked("revises")
    assert (original.run, causes(original)) == ("appeal", [ledger.get(call)])


def test_an_erased_answer_is_a_gap_in_the_history_of_its_edit(ledger):
    _, call = answer(ledger)
    ledger.erase(run="r", reason="asked")
    edit = ledger.get(ledger.run("r").agent("reviewer").edit(call, "Loss 0"))
    assert (edit.linked("revises")[0].kind, causes(edit)) == ("gap", [ledger.get(call)])


def test_a_message_or_a_link_objects_to_a_call(ledger):
    handler, call = answer(ledger)
    critic = ledger.run("r").agent("critic")
    objection = critic.message("Too low", responding_to=call, act="challenge", relationship="contradicts")
    assert roles(ledger) == [("agent", "Claim", "defeated"), ("critic", "Rebuttal", "accepted")]
    model("Pay").invoke([("user", "Too low")], {"callbacks": [handler]})
    assert ledger.dispute(handler.latest_decision(), objection).relation == "direct"
    [source] = ledger.get(critic.link(handler.latest_decision(), call, "supports")).linked("from")
    assert (source.kind, source.content) == ("message", "Pay")


def debate(critic_metadata=None):
    graph = StateGraph(MessagesState).add_node("drafter", speaker("Pay 1,830"))
    graph.add_node("critic", speaker('{"objects": true, "reason": "Too low"}'), metadata=critic_metadata)
    graph.add_node("chair", speaker("Pay")).add_edge(START, "drafter")
    return graph.add_edge("drafter", "critic").add_edge("critic", "chair").compile()


def objects(agent, said):
    if agent == "critic" and (review := json.loads(said))["objects"]:
        return {"act": "challenge", "relationship": "contradicts", "thesis": review["reason"]}


def by_metadata(ledger):
    graph = debate({"ledger_act": "challenge", "ledger_relationship": "contradicts", "ledger_thesis": "Too low"})
    graph.invoke(ASK, {"callbacks": [handler := LedgerCallbackHandler(ledger, "r")]})
    return handler


def by_function(ledger):
    debate().invoke(ASK, {"callbacks": [handler := LedgerCallbackHandler(ledger, "r", discourse=objects)]})
    return handler


def in_the_sdk(ledger):
    hooks = LedgerHooks(ledger, "r", discourse=objects)
    team = [sdk.agent("drafter", "Pay 1,830"), sdk.agent("critic", '{"objects": true, "reason": "Too low"}')]
    asks = [sdk.call(each.name, each.name, input="Your view?") for each in team]
    sdk.run(sdk.agent("chair", *asks, "Pay", tools=[each.as_tool(each.name, "") for each in team]), hooks)
    return hooks


@pytest.mark.parametrize("program", [by_metadata, by_function, in_the_sdk])
def test_an_objection_is_in_the_argument_and_the_outcome_rests_on_it(ledger, program):
    sdk.agents.set_trace_processors([])  # nothing is uploaded
    adapter = program(ledger)
    adapter.mark_outcome()
    assert roles(ledger) == [("drafter", "Claim", "defeated"), ("critic", "Rebuttal", "accepted")]
    _, objection = ledger.records(run="r", kind="message")
    assert (objection.details["thesis"], ledger.outcome("r").content) == ("Too low", "Pay")
    assert len(ledger.argument("r").unresolved_contradictions()) == 1
    for decision in (ledger.outcome("r"), adapter.latest_decision()):
        assert ledger.dispute(decision, objection).relation == "indirect"


def test_bad_discourse_is_refused_by_name_and_costs_no_call(ledger):
    with pytest.raises(InputError, match="unknown act 'shout'"):
        debate({"ledger_act": "shout"}).invoke(ASK, {"callbacks": [LedgerCallbackHandler(ledger, "other")]})
    handler, call = answer(ledger, discourse=lambda *_: {"mood": "grim"})
    assert ledger.get(call).content == "Loss 1,830"
    with pytest.raises(LossError, match="discourse must be a dict"):
        handler.flush()


class Review(BaseModel):
    objects: bool


@pytest.mark.parametrize("is_prebuilt", [False, True])
def test_structured_output_that_comes_as_a_tool_call_is_an_answer(ledger, is_prebuilt):
    llm = model(calls("Review", "c1", objects=True))

    def critic(state):
        return {"messages": [f"Objects: {llm.with_structured_output(Review).invoke(state['messages']).objects}"]}

    def discourse(agent, said):
        return {"relationship": "contradicts"} if said == {"objects": True} else None

    node = create_agent(llm, [], response_format=ToolStrategy(Review)) if is_prebuilt else critic
    graph = graph_of([(START, "drafter"), ("drafter", "critic")], drafter=speaker("Pay"), critic=node)
    graph.invoke(ASK, {"callbacks": [LedgerCallbackHandler(ledger, "r", discourse=discourse)]})
    assert roles(ledger) == [("drafter", "Claim", "defeated"), ("critic", "Rebuttal", "accepted")]
