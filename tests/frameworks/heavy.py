"""The frameworks that `make frameworks` installs in an environment of their own."""

from tests.frameworks.recipes import ASKS, check_loan, check_the_score_halts, decisions, recipe, run

MANAGER = """
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import OpenAIServerModel, ToolCallingAgent, tool

SmolagentsInstrumentor().instrument()
model = OpenAIServerModel("scripted")
analyst = ToolCallingAgent([tool(credit_score)], model, name="analyst", description="Assesses")
ToolCallingAgent([], model, managed_agents=[analyst], name="manager").run("Assess Bob")
"""
TRANSFER = """
# OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true
import asyncio

from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner

analyst = Agent(name="analyst", model="gemini-2.5-flash", tools=[credit_score])
triage = Agent(name="triage", model="gemini-2.5-flash", sub_agents=[analyst])
asyncio.run(InMemoryRunner(triage).run_debug("Assess Bob"))
"""
TWO_LAYERS = """
from anthropic import Anthropic
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

AnthropicInstrumentor().instrument()
with trace.get_tracer("loans").start_as_current_span("assess", attributes={"gen_ai.agent.name": "analyst"}):
    Anthropic().messages.create(model="scripted", max_tokens=9, messages=[{"role": "user", "content": "Assess Bob"}])
"""
GRAPH = """
import time
from typing import TypedDict

from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from openinference.instrumentation.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument()
model = FakeListChatModel(responses=["A fair score", "Approve"])


class Case(TypedDict):
    question: str
    score: str
    note: str
    verdict: str


def fetch(case):
    return {"score": tool(credit_score).invoke({"customer": "Bob"})}


def analyst(case):
    note = model.invoke(f"{case['question']}: {case['score'].upper()}").content
    time.sleep(0.5)  # so that the call must wait for its node
    return {"note": note}


def officer(case):
    model.invoke(f"Decide on this note: {case['note']}")
    return {"verdict": "Decline"}


graph = StateGraph(Case).add_sequence([fetch, analyst, officer]).add_edge(START, "fetch").compile()
graph.invoke({"question": "Assess Bob"}, {"metadata": {"ledger_subjects": ["bob"]}})
"""


def final(answer):
    return "final_answer", {"answer": answer}


def test_smolagents(tmp_path):
    with run(tmp_path, recipe("smolagents"), [ASKS, final("Decline")]) as ledger:
        check_loan(ledger, "analyst.run", calls=2)
        check_the_score_halts(ledger)


def test_a_manager_rests_on_its_managed_agent(tmp_path):
    with run(tmp_path, MANAGER, [("analyst", {"task": "Look"}), ASKS, final("Low"), final("Decline")]) as ledger:
        assert [each.agent for each in decisions(ledger)] == ["manager.run", *["analyst.run"] * 2, "manager.run"]
        assert ledger.attribution("loan").proceed
        check_the_score_halts(ledger)


def test_google_adk(tmp_path):
    with run(tmp_path, recipe("Google ADK"), [ASKS, "Decline"]) as ledger:
        check_loan(ledger, "analyst", calls=2)
        check_the_score_halts(ledger)


def test_adk_transfers_to_another_agent(tmp_path):
    with run(tmp_path, TRANSFER, [("transfer_to_agent", {"agent_name": "analyst"}), ASKS, "Decline"]) as ledger:
        first, *_, last = made = decisions(ledger)
        assert [each.agent for each in made] == ["triage", "analyst", "analyst"]
        assert first.name in [each.name for each in ledger.blame(last).records]
        assert [each.content for each in ledger.records(run="loan") if each.agent == "user"] == ["Assess Bob"]
        assert ledger.attribution("loan").proceed


def test_a_client_and_an_instrumentation_that_both_report_a_call(tmp_path):
    with run(tmp_path, TWO_LAYERS, ["Decline"]) as ledger:
        check_loan(ledger, "analyst", calls=1)


def test_a_graphs_node_overrules_its_model(tmp_path):
    with run(tmp_path, GRAPH, []) as ledger:
        assert [each.agent for each in decisions(ledger)] == ["analyst", "officer", "application"]
        assert ledger.outcome("loan").content["verdict"] == "Decline"
        assert [each.content for each in ledger.records(run="loan", kind="subjects")] == [["bob"]]
        assert any(each.name.startswith("waiting/live/") for each in ledger.records(run="loan"))
        assert ledger.attribution("loan").proceed
        check_the_score_halts(ledger)
