import asyncio
import subprocess
import sys
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from ledger import InputError, StorageError
from ledger.errors import LossError
from ledger.integrations.langchain import LedgerCallbackHandler
from tests.integrations.helpers import calls, causes, everything, mapped, model, shown

ASK = {"messages": [("user", "May I borrow?")]}


@tool
def bureau(customer: int) -> str:
    """Look up a credit score."""
    return "score 612"


@pytest.fixture
def handler(ledger):
    return LedgerCallbackHandler(ledger, "r")


@pytest.fixture
def config(handler):
    return {"callbacks": [handler], "configurable": {"thread_id": "t"}}


def speaker(*answers):
    llm = model(*answers)
    return lambda state: {"messages": [llm.invoke(state["messages"])]}


def graph_of(edges, saver=None, **nodes):
    graph = StateGraph(MessagesState)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for source, target in edges:
        graph.add_edge(source, target)
    return graph.compile(checkpointer=saver)


def analyst():
    return create_agent(model(calls("bureau", "c1", customer=88), "No"), [bureau], system_prompt="Be fair", name="ana")


async def exhaust(stream):
    return [item async for item in stream]


@pytest.mark.parametrize("drive", [lambda g, c: g.invoke(ASK, c), lambda g, c: asyncio.run(g.ainvoke(ASK, c))])
def test_an_agent_with_a_tool(ledger, handler, config, disk, drive):
    drive(analyst(), config)
    assert len(disk.threads) == 4  # two model calls, a tool and the end
    first, last = mapped(ledger, "model_call")
    assert (last.agent, last.content, last.shown) == ("ana", "No", True)
    assert shown(last) == ["Be fair", "May I borrow?", first.content, "score 612"]
    [result] = mapped(ledger, "tool_result")
    assert (result.agent, causes(result)) == ("ana", [first])
    assert everything(ledger).count("May I borrow?") == 1
    handler.mark_outcome()
    handler.seal()
    assert ledger.outcome("r") == last == ledger.get(handler.latest_decision())


def test_a_dispute_says_that_the_model_was_only_shown_the_evidence(ledger, config, cli, address):
    model("No").invoke("May I?", config)
    [decision], [message] = mapped(ledger, "model_call"), mapped(ledger, "message")
    ask = ("dispute", address, "--run", "r", "--record", decision.name, "--evidence", message.name)
    assert "more than it relied on" in " ".join(cli(*ask).out.split())
    assert cli(*ask, "--json").json["only_shown"] is True


def test_the_event_loop_never_waits_for_the_ledger(ledger, config, disk, monkeypatch):
    view = ledger._engine.view
    monkeypatch.setattr(ledger._engine, "view", lambda: disk.threads.append(threading.current_thread()) or view())
    asyncio.run(analyst().ainvoke(ASK, config))
    assert disk.threads and threading.main_thread() not in disk.threads


@pytest.mark.parametrize(
    "drive",
    [
        lambda g, c: list(g.stream(ASK, c, stream_mode="messages")),
        lambda g, c: asyncio.run(exhaust(g.astream(ASK, c, stream_mode="messages"))),
        lambda g, c: asyncio.run(exhaust(g.astream_events(ASK, c))),
    ],
)
def test_a_streamed_answer_is_one_decision(ledger, config, drive):
    assert len(drive(graph_of([(START, "a"), ("a", "b")], a=speaker("one two three"), b=speaker("four")), config)) > 4
    first, last = mapped(ledger, "model_call")
    assert first.content == "one two three"
    assert last.linked("evidence")[1:] == [first]


def test_a_stream_that_is_dropped_keeps_what_was_said(ledger, config):
    stream = model("one two three").stream("Count", config)
    next(stream)
    stream.close()
    [failure] = mapped(ledger, "failure")
    assert failure.details["metadata"]["partial_output"] == ["one"]


def test_a_shared_tools_node_is_not_an_agent(ledger, config):
    graph = StateGraph(MessagesState)
    graph.add_node("clerk", speaker(calls("bureau", "c1", customer=1), "Done")).add_node("tools", ToolNode([bureau]))
    graph.add_edge(START, "clerk").add_conditional_edges("clerk", tools_condition).add_edge("tools", "clerk")
    graph.compile().invoke(ASK, config)
    assert {record.agent for record in ledger.records(run="r")} == {"user", "clerk"}
    assert len({record.name for record in mapped(ledger, "model_call")}) == 2


def test_parallel_branches_that_say_the_same_stay_apart(ledger, config):
    edges = [(START, "a"), (START, "b"), (["a", "b"], "judge")]
    graph_of(edges, a=speaker("Yes"), b=speaker("Yes"), judge=speaker("Agreed")).invoke(ASK, config)
    *branches, judge = mapped(ledger, "model_call")
    assert [shown(branch) for branch in branches] == [["May I borrow?"]] * 2
    assert sorted(record.agent for record in judge.linked("evidence")) == ["a", "b", "user"]
    assert not judge.inferred


def test_subgraphs_name_their_agents_by_path(ledger, config):
    def team():
        return graph_of([(START, "writer")], writer=speaker("Text"))

    unnamed = create_agent(model("Fine"), [])
    graph_of([(START, "x"), ("x", "y"), ("y", "z")], x=team(), y=team(), z=unnamed).invoke(ASK, config)
    assert [record.agent for record in mapped(ledger, "model_call")] == ["x/writer", "y/writer", "z"]


def test_goto_is_an_edge_between_agents(ledger, config):
    def triage(state):
        model("To both").invoke(state["messages"])
        return Command(goto=["loans", Send("fraud", {"messages": ["Check"]})])

    graph_of([(START, "triage")], triage=triage, loans=analyst(), fraud=speaker("Clean")).invoke(ASK, config)
    first = {record.agent: record for record in reversed(mapped(ledger, "model_call"))}
    for agent, node in (("ana", "loans"), ("fraud", "fraud")):
        [handoff] = causes(first[agent])
        assert (handoff.agent, handoff.content, causes(handoff)) == (
            "triage",
            f"Handed off to {node}",
            [first["triage"]],
        )


def test_a_handoff_from_a_tool_to_the_parent_graph(ledger, config):
    @tool
    def transfer():
        """Pass the case on."""
        return Command(goto="bob", graph=Command.PARENT)

    alice = create_agent(model(calls("transfer", "c1")), [transfer], name="alice")
    graph_of([(START, "front")], front=alice, bob=speaker("Hello")).invoke(ASK, config)
    [handoff], (asked, answered) = mapped(ledger, "handoff"), mapped(ledger, "model_call")
    assert (handoff.agent, causes(answered)) == ("alice", [handoff])
    assert ledger.dispute(answered, asked).relation == "indirect"
    assert mapped(ledger, "failure") == []


def test_a_handoff_from_a_subgraph_node(ledger, config):
    inner = graph_of([(START, "router")], router=lambda _: Command(goto="bob", graph=Command.PARENT))
    graph_of([(START, "team")], team=inner, bob=speaker("Hello")).invoke(ASK, config)
    [handoff] = causes(mapped(ledger, "model_call")[0])
    assert (handoff.agent, handoff.content) == ("team/router", "Handed off to bob")


def test_an_agent_inside_a_tool(ledger, config):
    expert = create_agent(model("Risky"), [])

    @tool
    def ask_expert(question: str) -> str:
        """Ask an expert."""
        return expert.invoke({"messages": [question]})["messages"][-1].content

    create_agent(model(calls("ask_expert", "c1", question="Safe?"), "No"), [ask_expert], name="boss").invoke(
        ASK, config
    )
    asked, inner, last = mapped(ledger, "model_call")
    [prompt] = inner.linked("evidence")
    assert (inner.agent, prompt.agent, prompt.actor, causes(prompt)) == ("ask_expert", "boss", "model", [asked])
    assert ledger.dispute(last, inner).relation == "indirect"


def test_an_answer_that_is_quoted_in_a_prompt_is_linked_as_inferred(ledger, config):
    draft = model("The applicant is a poor risk.").invoke("Draft", config)
    model("Agreed").invoke(f"Review this: {draft.content}", config)
    first, last = mapped(ledger, "model_call")
    found = ledger.dispute(last, first)
    assert (found.relation, found.inferred) == ("indirect", True)


def test_retrieved_documents_are_bound_if_they_were_shown(ledger, config):
    class Library(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Lend at most 4,000.", metadata={"source": "policy.pdf"}), Document("Soup on Monday.")]

    prompt = ChatPromptTemplate.from_messages([("system", "Rules: {rules}"), ("user", "5,000?")])
    (Library() | (lambda found: {"rules": found[0].page_content}) | prompt | model("No")).invoke("loans", config)
    [decision], (policy, soup) = mapped(ledger, "model_call"), mapped(ledger, "document")
    assert policy.details["source"] == "policy.pdf"
    assert [ledger.dispute(decision, each).relation for each in (policy, soup)] == ["direct", "indirect"]


def test_a_document_in_a_tools_artifact_is_found_by_its_source(ledger, config):
    @tool(response_format="content_and_artifact")
    def search(query: str):
        """Search the policies."""
        return "Lend at most 4,000.", [Document("Not shown", metadata={"source": "policy.pdf", "owner": "Ann"})]

    search.invoke({"type": "tool_call", "name": "search", "args": {"query": "loans"}, "id": "1"}, config)
    [copy] = ledger.impact(source="policy.pdf").sources
    assert copy.details["metadata"]["reported"] == {"documents": [{"source": "policy.pdf"}]}


def test_a_plain_text_model_and_a_batch(ledger, config):
    FakeListLLM(responses=["a", "b"]).batch(["one", "two"], config)
    assert sorted(shown(record) for record in mapped(ledger, "model_call")) == [["one"], ["two"]]


RESUMABLE = """
import sys
from langgraph.checkpoint.sqlite import SqliteSaver
from tests.integrations.test_langchain import *
from ledger import Ledger

def gate(state):
    return Command(goto="payer") if interrupt({"pay": 5000}) == "yes" else {}

def go(ledger, folder, given):
    with SqliteSaver.from_conn_string(f"{folder}/state.db") as saver:
        edges = [(START, "clerk"), ("clerk", "gate")]
        graph = graph_of(edges, saver, clerk=speaker("I would pay"), gate=gate, payer=speaker("Paid"))
        handler = LedgerCallbackHandler(ledger)
        thread, metadata = {"thread_id": "ann@example.com"}, {"ledger_approver": "Grace"}
        graph.invoke(given, {"callbacks": [handler], "configurable": thread, "metadata": metadata})
        return handler

if __name__ == "__main__":
    go(Ledger.open(sys.argv[1]), sys.argv[2], ASK)
"""


def test_a_graph_is_resumed_in_another_process(ledger, address, tmp_path):
    subprocess.run([sys.executable, "-c", RESUMABLE, address, tmp_path], check=True)
    program = {"__name__": "resumed"}
    exec(RESUMABLE, program)
    handler = program["go"](ledger, tmp_path, Command(resume="yes"))
    [run] = ledger.runs()
    assert run == handler.run_of("ann@example.com") and not any(b"ann@" in each.entry.leaf for each in ledger.records())
    [approval], (proposed, paid) = mapped(ledger, "approval", run), mapped(ledger, "model_call", run)
    assert (approval.kind, approval.actor, approval.content) == ("decision", "human", "yes")
    assert (approval.details["identity"], shown(approval)) == ("Grace", [{"pay": 5000}])
    assert approval in causes(paid) and proposed in paid.linked("evidence")
    assert everything(ledger).count("May I borrow?") == everything(ledger).count("I would pay") == 1


def test_parallel_questions_get_their_own_answers(ledger, config):
    def gate(text):
        return lambda _: {"messages": [interrupt(text)]}

    graph = graph_of([(START, "a"), (START, "b")], InMemorySaver(), a=gate("A?"), b=gate("B?"))
    waiting = graph.invoke(ASK, config)["__interrupt__"]
    graph.invoke(Command(resume={each.id: f"yes to {each.value}" for each in waiting}), config)
    answers = {approval.content: shown(approval) for approval in mapped(ledger, "approval")}
    assert answers == {"yes to A?": ["A?"], "yes to B?": ["B?"]}


def test_an_approved_tool_call_derives_from_the_approval(ledger, config):
    llm, ask = model(calls("bureau", "c1", customer=88), "No"), HumanInTheLoopMiddleware({"bureau": True})
    agent = create_agent(llm, [bureau], name="ana", middleware=[ask], checkpointer=InMemorySaver())
    agent.invoke(ASK, config)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    [approval], [question], [result] = (mapped(ledger, event) for event in ("approval", "question", "tool_result"))
    assert approval.linked("evidence") == [question] and question.agent == "ana"
    assert approval in causes(result)


def test_an_answer_to_a_question_that_was_not_recorded_says_so(ledger, config):
    graph = graph_of([(START, "gate")], InMemorySaver(), gate=lambda _: {"messages": [interrupt("Pay?")]})
    graph.invoke(ASK, {"configurable": config["configurable"]})
    graph.invoke(Command(resume="yes"), config)
    assert [record.kind for record in mapped(ledger, "approval")[0].linked("evidence")] == ["gap"]


def test_failures_are_recorded_once_and_without_credentials(ledger, config):
    @tool
    def broken() -> str:
        """Fail."""
        raise ConnectionError("401 for {'Authorization': 'Bearer abc123'}, key sk-live-12345678")

    with pytest.raises(ConnectionError):
        create_agent(model(calls("broken", "c1")), [broken], name="ana").invoke(ASK, config)
    with pytest.raises(ZeroDivisionError):
        graph_of([(START, "sums")], sums=lambda _: 1 / 0).invoke(ASK, config)
    with pytest.raises(StopIteration):
        model().invoke("Anyone?", config)
    in_tool, in_node, in_model = mapped(ledger, "failure")
    assert (in_tool.agent, causes(in_tool)) == ("ana", mapped(ledger, "model_call"))
    assert in_tool.content.startswith("ConnectionError: 401") and "123" not in in_tool.content
    assert (in_node.agent, in_node.content) == ("sums", "ZeroDivisionError: division by zero")
    assert [record.content for record in causes(in_model)] == ["Anyone?"]


def test_settings_keep_no_credentials(ledger, config):
    model("Hi").invoke("Hello", config, temperature=0.2, api_key="hush", extra_headers={"X-Odd": "hush"})
    assert mapped(ledger, "model_call")[0].details["metadata"]["settings"] == {"temperature": 0.2}
    assert "hush" not in everything(ledger)


def test_redaction_reaches_everything_and_keeps_the_links(ledger):
    handler = LedgerCallbackHandler(ledger, "r", redact=lambda text: text.replace("61", "#").replace("88", "#"))
    assert analyst().invoke(ASK, {"callbacks": [handler]})["messages"][2].content == "score 612"
    first, last = mapped(ledger, "model_call")
    assert first.content["tool_calls"][0]["arguments"] == {"customer": "#"}
    [result] = mapped(ledger, "tool_result")
    assert (result.content, result.details["metadata"]["arguments"]) == ("score #2", {"customer": "#"})
    assert last.linked("evidence")[2:] == [first, result]


def test_threads_get_runs_of_their_own(ledger):
    handler = LedgerCallbackHandler(ledger, subjects="customer-88")

    async def both():
        configs = [{"callbacks": [handler], "configurable": {"thread_id": thread}} for thread in (1, 2)]
        await asyncio.gather(*(analyst().ainvoke(ASK, config) for config in configs))

    asyncio.run(both())
    assert sorted(ledger.runs()) == sorted(map(handler.run_of, (1, 2)))
    assert {record.run for record in ledger.records(subject="customer-88")} == set(ledger.runs())
    with pytest.raises(InputError, match="say which run"):
        handler.seal()


@pytest.mark.parametrize("drive", [lambda g, c: g.invoke(ASK, c), lambda g, c: asyncio.run(g.ainvoke(ASK, c))])
def test_a_failed_write_fails_the_step(ledger, handler, config, disk, drive):
    disk.full = True
    with pytest.raises(StorageError, match="no space"):
        drive(analyst(), config)
    disk.full = False
    drive(analyst(), config)
    assert len(mapped(ledger, "gap")) == 1 and len(shown(mapped(ledger, "model_call")[-1])) == 4
    with pytest.raises(LossError):
        handler.flush()
    handler.flush()


def test_a_message_that_a_node_wrote_is_that_nodes(ledger, handler, config):
    team = graph_of([(START, "clerk")], clerk=speaker("No"))
    edges = [(START, "greeter"), ("greeter", "team")]
    graph = graph_of(edges, greeter=lambda _: {"messages": [("ai", "One moment")]}, team=team)
    graph.invoke({"messages": ["Hello", ("ai", "Good day"), "May I borrow?"]}, config)
    said = {record.content: record.agent for record in ledger.records(run="r", kind="evidence")}
    assert said == {"Hello": "user", "Good day": "history", "May I borrow?": "user", "One moment": "greeter"}
    assert ledger.attribution("r").proceed


@pytest.mark.parametrize("runs", [("r", "r", "r+1"), ("first", "second", "second")])
def test_a_conversation_that_is_sealed_after_each_turn_may_proceed(ledger, runs):
    graph = graph_of([(START, "clerk")], InMemorySaver(), clerk=speaker("No", "Your score"))
    for run, question in zip(runs, ("May I borrow?", "Why?"), strict=False):
        handler = LedgerCallbackHandler(ledger, run)
        graph.invoke({"messages": [question]}, {"callbacks": [handler], "configurable": {"thread_id": "t"}})
        handler.seal()
    assert ledger.attribution(runs[-1]).verdict == "FULL_ATTRIBUTION"


@pytest.mark.parametrize("between", [0, 300])
def test_what_follows_an_erasure_can_be_erased_by_subject_too(ledger, between):
    handler = LedgerCallbackHandler(ledger, "r", subjects=["bob"])
    graph = graph_of([(START, "clerk")], clerk=speaker("No, Bob", "Still no, Bob"))
    for _ in range(2):
        graph.invoke(ASK, {"callbacks": [handler]})
        assert shown(ledger.get(handler.latest_decision())) == ["May I borrow?"]
        ledger.erase(subject="bob", reason="asked")
        assert {record.body for record in ledger.records(run="r", kind="decision")} == {"erased"}
        with (other := ledger.run()).batch():
            for number in range(between):
                other.agent("a").evidence(number)


def test_an_approval_counts_only_in_its_own_thread_of_a_shared_run(ledger, handler):
    def config(thread):
        return {"callbacks": [handler], "configurable": {"thread_id": thread}}

    other = graph_of([(START, "clerk")], clerk=speaker("Granted to Bob"))

    def gate(_):
        interrupt("Lend to Ann?")
        meanwhile = threading.Thread(target=other.invoke, args=(ASK, config("bob")))
        meanwhile.start()
        meanwhile.join()

    graph = graph_of([(START, "gate"), ("gate", "clerk")], InMemorySaver(), gate=gate, clerk=speaker("Granted to Ann"))
    graph.invoke(ASK, config("ann"))
    graph.invoke(Command(resume="yes"), config("ann"))
    rested_on = {each.content: [cause.agent for cause in causes(each)] for each in mapped(ledger, "model_call")}
    assert rested_on == {"Granted to Bob": [], "Granted to Ann": ["human"]}


@pytest.mark.parametrize("told_by", ["adapter", "metadata", "run", "async run"])
@pytest.mark.parametrize("midway", [False, True])
def test_text_that_follows_an_erasure_is_found_by_the_same_subject(ledger, told_by, midway):
    owner = {"run": ledger, "async run": ledger.aio}.get(told_by)
    place = owner.run("r", subjects="bea") if owner else ledger
    handler = LedgerCallbackHandler(place, "r", subjects="bea" if told_by == "adapter" else None)
    config = {"callbacks": [handler], "metadata": {"ledger_subjects": "bea"} if told_by == "metadata" else {}}

    def erase(_=None):
        assert ledger.erase(subject="bea", reason="asked").erased
        assert "Bea" not in everything(ledger)

    nodes = {"a": speaker("No, Bea"), "b": erase if midway else lambda _: None, "c": speaker("Still no, Bea")}
    graph_of([(START, "a"), ("a", "b"), ("b", "c")], **nodes).invoke(ASK, config)
    erase()
    model("Never, Bea").invoke("May I borrow?", config)
    assert shown(ledger.get(handler.latest_decision())) == ["May I borrow?"]
    erase()


def test_an_adapter_keeps_what_an_awaitable_run_continues(ledger):
    ledger.run("case").agent("a").evidence("x")
    ledger.run("case").seal()
    handler = LedgerCallbackHandler(ledger.aio.run("appeal", continues="case"))
    for answer in ("Yes", "Still yes"):
        model(answer).invoke("Now?", {"callbacks": [handler]})
    assert [each.linked("continues")[0].run for each in ledger.records(kind="continuation")] == ["case"]
