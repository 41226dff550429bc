"""What the LangChain adapter keeps of a call, of the state and of the caller."""

import asyncio
from decimal import Decimal
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from ledger import InputError
from ledger.integrations.langchain import LedgerCallbackHandler
from tests.integrations.helpers import Scripted, calls, causes, everything, mapped, model, shown
from tests.integrations.test_langchain import ASK, bureau, config, graph_of, handler, speaker  # noqa: F401

# ruff: noqa: F811


class Case(TypedDict, total=False):
    note: object
    log: list


def sequence(saver=None, **nodes):
    graph = StateGraph(Case).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


@pytest.mark.parametrize(
    "answer",
    [
        AIMessage("No", additional_kwargs={"reasoning_content": "Gale"}),
        AIMessage("", additional_kwargs={"refusal": "Gale"}),
        AIMessage([{"type": "thinking", "thinking": "Gale", "signature": "s"}, {"type": "text", "text": "No"}]),
        AIMessage("No", additional_kwargs={"audio": {"transcript": "Gale"}}),
    ],
)
def test_reasoning_and_refusals_are_kept_and_the_answer_is_found_again(ledger, config, answer):
    graph_of([(START, "a"), ("a", "b")], a=speaker(answer), b=speaker("Fine")).invoke(ASK, config)
    first, last = mapped(ledger, "model_call")
    assert "Gale" in str(first.as_json()) and last.linked("evidence")[1:] == [first]


def test_what_is_bound_beside_the_messages_is_in_the_context(ledger, config):
    stored, tools = {"id": "pmpt_1", "variables": {"port": "Orrin"}}, [{"name": "ferry", "description": "Ask Ann"}]
    model("No").bind(instructions="Be brief", prompt=stored, tools=tools).invoke("Ferry?", config)
    [call], [gap] = mapped(ledger, "model_call"), mapped(ledger, "gap")
    assert shown(call) == ["Be brief", {"prompt": stored}, "Ferry?", {"tools": tools}]
    assert "provider holds" in gap.content and ledger.dispute(call, gap).relation == "indirect"


def test_history_that_the_provider_keeps_is_a_link_or_a_gap(ledger, config):
    model(AIMessage("One", response_metadata={"id": "resp_1"})).invoke("1", config)
    for earlier in ("resp_1", "resp_0"):
        model("Two").invoke(earlier, config, previous_response_id=earlier)
    first, known, unknown = mapped(ledger, "model_call")
    assert (causes(known), causes(unknown)) == ([first], mapped(ledger, "gap"))


def test_text_that_was_streamed_before_a_cancellation_is_kept(ledger, config):
    slow = FakeListChatModel(responses=["Gale warning, so the ferry stays in port"], sleep=0.02)

    async def speak(state):
        return {"messages": [await slow.ainvoke(state["messages"])]}

    async def cancel():
        seen = []
        async for chunk, _ in graph_of([(START, "a")], a=speak).astream(ASK, config, stream_mode="messages"):
            seen.append(chunk.content)
            if len(seen) == 4:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    config["callbacks"][0].close()
    [[said]] = [
        each.details["metadata"]["partial_output"]
        for each in mapped(ledger, "failure")
        if "partial" in str(each.details)
    ]
    assert said.startswith("Gale") and not mapped(ledger, "model_call")


def test_a_documents_id_and_all_digits_are_kept(ledger, config):
    class Library(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Lend little.", id="doc-7", metadata={"source": "policy.pdf"})]

    Library().invoke("loans", config)
    assert mapped(ledger, "document")[0].details["metadata"]["document"] == {"id": "doc-7", "source": "policy.pdf"}
    raw = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"sum": 12345678901234567.89}'}}
    model(AIMessage("", additional_kwargs={"tool_calls": [raw]})).invoke("Pay", config)
    assert mapped(ledger, "model_call")[0].content["tool_calls"][0]["arguments"] == {"sum": "12345678901234567.89"}
    sequence(sums=lambda _: {"note": Decimal("0.10000000000000000001")}).invoke({}, config)
    assert mapped(ledger, "output")[0].content == {"note": "0.10000000000000000001"}


def test_a_result_answers_a_call_whose_id_is_empty(ledger, config):
    create_agent(model(calls("bureau", "", customer=1), "No"), [bureau]).invoke(ASK, config)
    (asked, last), [result] = mapped(ledger, "model_call"), mapped(ledger, "tool_result")
    assert causes(result) == [asked] and result in last.linked("evidence")


def test_a_model_that_wraps_another_is_one_decision(ledger, config):
    class Router(Scripted):
        def _generate(self, messages, *_, **__):
            return ChatResult(generations=[ChatGeneration(message=model("No").invoke(messages))])

    graph_of([(START, "a")], a=lambda state: {"messages": [Router(messages=iter([])).invoke("Well?")]}).invoke(
        ASK, config
    )
    assert [call.content for call in mapped(ledger, "model_call")] == ["No"]


@pytest.mark.parametrize(
    "drive", [lambda chain, *given: chain.invoke(*given), lambda chain, *given: [*chain.stream(*given)]]
)
def test_a_template_is_code_and_an_unchanged_question_is_the_persons(ledger, handler, drive):
    prompt = ChatPromptTemplate([("user", "Rules: {rules}"), ("user", "{question}")])
    drive(prompt | model("No") | StrOutputParser(), {"rules": "few", "question": "May I?"}, {"callbacks": [handler]})
    [call] = mapped(ledger, "model_call")
    speakers = {each.content: (each.agent, each.actor, each.inferred) for each in call.linked("evidence")}
    assert speakers == {"Rules: few": ("agent", "tool", True), "May I?": ("user", "human", False)}
    handler.mark_outcome()
    assert ledger.outcome("r") == call


def test_a_message_in_the_users_role_that_a_node_wrote_is_no_persons(ledger, handler, config):
    nodes = {"a": speaker("Draft"), "b": lambda _: {"messages": [HumanMessage("Try again")]}, "c": speaker("TERMINATE")}
    graph_of([(START, "a"), ("a", "b"), ("b", "c")], **nodes).invoke(ASK, config)
    _, written = mapped(ledger, "message")
    assert (written.agent, written.actor) == ("b", "tool") and mapped(ledger, "model_call")[0] in causes(written)
    handler.mark_outcome()
    assert ledger.outcome("r").content == "Try again"


@pytest.mark.parametrize(("reply", "result"), [("no", "PAY"), ("yes", "REFUSE")])
def test_the_outcome_is_what_the_graph_returned_even_in_another_process(ledger, config, reply, result):
    graph = sequence(
        InMemorySaver(),
        check=lambda _: {"log": [bureau.invoke({"customer": 1})]},
        chair=lambda _: {"note": model("REFUSE").invoke("Decide").content},
        settle=lambda state: state if interrupt("Agreed?") == "yes" else {"note": "PAY"},
    )
    graph.invoke({}, config)
    assert not mapped(ledger, "result")
    graph.invoke(Command(resume=reply), {**config, "callbacks": [LedgerCallbackHandler(ledger, "r")]})
    LedgerCallbackHandler(ledger, "r").mark_outcome()
    outcome = ledger.outcome("r")
    assert (outcome.content["note"], outcome.actor) == (result, "tool")
    assert [each.agent for each in mapped(ledger, "output")] == ["check", "chair", "settle"][: 2 + (reply == "no")]
    for event in ("approval", "tool_result", "model_call"):
        assert ledger.dispute(outcome, mapped(ledger, event)[0]).relation == "indirect"


def test_a_state_that_grows_in_place_is_stored_once(ledger, config):
    def add(state):
        state["log"].append(f"entry {len(state['log']):02}")
        return state

    sequence(**{f"n{number}": add for number in range(12)}).invoke({"log": []}, config)
    assert [each.content for each in mapped(ledger, "output")][5:] == [{"log": [f"entry {n:02}"]} for n in range(5, 12)]


def test_a_task_of_the_functional_api_sees_the_one_before(ledger, config):
    look, judge = task(lambda: bureau.invoke({"customer": 1})), task(lambda score: model("No").invoke(f"{score}?"))

    @entrypoint()
    def flow(_):
        return judge(look().result()[-3:]).result().content

    flow.invoke("go", config)
    assert ledger.dispute(mapped(ledger, "model_call")[0], mapped(ledger, "tool_result")[0]).relation == "indirect"


def test_each_invocation_has_its_subjects_metadata_tags_and_usage(ledger):
    handler, usage = LedgerCallbackHandler(ledger), {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    for who in ("ann", ["bob", 88]):
        metadata = {"ledger_subjects": who, "case": f"case of {who}", "api_key": "hush"}
        graph = graph_of([(START, "a")], a=speaker(AIMessage("No", usage_metadata=usage)))
        graph.invoke(ASK, {"callbacks": [handler], "metadata": metadata, "tags": ["vip"]})
    first, second = ledger.runs()
    assert [{each.run for each in ledger.records(subject=who)} for who in ("ann", "88")] == [{first}, {second}]
    facts = mapped(ledger, "model_call", first)[0].details["metadata"]
    assert (facts["metadata"], facts["tags"]) == ({"case": "case of ann", "api_key": "[credential]"}, ["vip"])
    assert facts["usage"] == usage
    ledger.erase(subject="ann", reason="asked")
    assert "case of ann" not in everything(ledger)
    with pytest.raises(InputError, match="ledger_subjects"):
        model("No").invoke("?", {"callbacks": [handler], "metadata": {"ledger_subjects": {"id": 1}}})


def test_a_thread_grows_with_its_turns(ledger, config):
    graph = sequence(InMemorySaver(), add=lambda state: {"log": [*state.get("log", []), "entry"]})
    for _ in range(40):
        graph.invoke({}, config)
    assert [len(each.content["log"]) for each in mapped(ledger, "result")][31:] == [32] + [1] * 8
    assert max(len(each.entry.record.links) for each in ledger.records(run="r")) <= 2


def test_credentials_in_the_state_and_the_metadata_are_masked(ledger, config):
    secrets = {"github_token": "hush0123456789abcdef", "database": "postgres://ann:hush@example.com/db"}
    chain = RunnableLambda(lambda given: model("No").invoke("May I?") and given)
    chain.invoke(secrets, {**config, "metadata": secrets})
    assert "hush" not in everything(ledger) and "example.com/db" in str(mapped(ledger, "result")[0].content)
