"""The adapters, recording through a service."""

import agents
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command, interrupt
from opentelemetry.sdk.trace import TracerProvider

from ledger import Ledger
from ledger.errors import LossError
from ledger.integrations.functions import Scope, evidence
from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.integrations.openai_agents import LedgerHooks
from ledger.integrations.otel import LedgerSpanProcessor
from tests.integrations import test_openai_agents as openai
from tests.integrations.helpers import causes, everything, mapped, shown
from tests.integrations.test_langchain import ASK, analyst, graph_of, speaker
from tests.server.helpers import trace_a_chat


@pytest.fixture
def connect(site, cli, address, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    agents.set_trace_processors([])  # nothing is uploaded

    def client(rights="--bodies"):
        own = ["--agent=ana", "--agent=gate", "--agent=clerk"]
        return site.client(cli("token", "create", address, "--adapter", *own, *rights.split()).out.strip())

    yield client
    site.audit()


def test_a_graph_is_resumed_by_another_client_and_goes_on_after_its_seal(ledger, connect):
    edges = [(START, "ana"), ("ana", "gate"), ("gate", "clerk")]
    nodes = {"ana": analyst(), "gate": lambda _: {"messages": [interrupt("Pay?")]}, "clerk": speaker("Paid")}
    graph = graph_of(edges, InMemorySaver(), **nodes)
    for given in (ASK, Command(resume="yes")):
        with connect() as client, LedgerCallbackHandler(client) as handler:
            graph.invoke(given, {"callbacks": [handler], "configurable": {"thread_id": "t"}})
    run = ledger._engine.pseudonym("t")
    assert shown(mapped(ledger, "approval", run)[0]) == ["Pay?"]
    assert everything(ledger).count("May I borrow?") == 1
    with connect() as client, LedgerCallbackHandler(client, run) as handler:
        handler.mark_outcome()
        ledger.run(run).seal()
        analyst().invoke(ASK, {"callbacks": [handler]})
        assert handler.seal().run == f"{run}+1"
    assert ledger.outcome(run).content == "Paid"


def test_a_loss_leaves_its_gap_when_the_client_closes(ledger, connect):
    with connect() as client:
        handler = LedgerCallbackHandler(client, "r")
        handler._lose("r", OSError("unreachable"))
    assert len(mapped(ledger, "gap")) == 1
    with pytest.raises(LossError):
        handler.flush()


def test_a_scope(ledger, connect):
    with connect() as client, Scope(client.run("r").agent("ana")) as scope:
        evidence(lambda: 612)()
        decision = scope.decide("No")
    assert shown(ledger.get(decision)) == [{"arguments": {}, "result": 612}]


def outline(ledger, run):
    return [
        (each.kind, each.agent, each.content, shown(each), [cause.content for cause in causes(each)])
        for each in ledger.records(run=run)
        if each.kind in ("evidence", "step", "decision", "gap")
    ]


def with_langchain(sink, run):
    with LedgerCallbackHandler(sink, run) as handler:
        analyst().invoke(ASK, {"callbacks": [handler]})


def with_openai(sink, run):
    with LedgerHooks(sink, run) as hooks:
        openai.run(openai.analyst(), hooks)


def with_spans(sink, run):
    provider = TracerProvider(shutdown_on_exit=False)
    with LedgerSpanProcessor(sink, run) as processor:
        provider.add_span_processor(processor)
        trace_a_chat(provider, "ana")


@pytest.mark.parametrize("record", [with_langchain, with_openai, with_spans])
def test_a_token_that_reads_nothing_records_what_an_embedded_ledger_does(ledger, connect, record, tmp_path):
    with connect("") as client, Ledger.create(tmp_path / "embedded") as embedded:
        record(client, "r")
        record(embedded, "r")
        assert mapped(ledger, "model_call") and outline(ledger, "r") == outline(embedded, "r")


def test_a_long_run_is_read_back_in_few_requests(ledger, connect, requests):
    with ledger.batch():
        for number in range(100):
            ledger.run("r").agent("local").evidence(str(number))
    with connect() as client:
        with_langchain(client, "r")
    assert requests.count("/v1/lookup") < 15


def test_catching_up_fetches_only_what_is_new(ledger, connect):
    agent, other = ledger.run("r").agent("local"), ledger.run("other").agent("local")
    with ledger.batch():
        first, *_ = [agent.evidence(str(number)) for number in range(100)]
    start = ledger._engine.view().size
    other.evidence("elsewhere")
    new = agent.evidence("new")
    with connect("") as client:
        view = client._remote.view()
        assert view.run_since("r", start) == [new.entry] and len(view.found) == 1
        ledger.erase(run="other", reason="asked")
        assert client._remote.view().run_since("r", start) == [new.entry]
        ledger.erase(first, reason="asked")
        assert client._remote.view().run_since("r", start) is None


def test_resuming_a_run_whose_text_is_withheld_leaves_a_gap(ledger, connect, caplog):
    ledger.run("r", subjects=["someone"]).agent("local").decide("not a model call")
    for gaps in (0, 1):
        with connect("") as client:
            with_langchain(client, "r")
        assert len(mapped(ledger, "gap")) == gaps
    assert "--bodies" in caplog.text


def test_a_clients_late_record_continues_the_run_that_its_adapter_sealed(ledger, connect):
    with connect() as client:
        with LedgerCallbackHandler(client) as handler:
            analyst().invoke(ASK, {"callbacks": [handler]})
        answer = handler.latest_decision()
        late = client.run(answer.run).agent("clerk").decide("Filed", evidence=[], derived_from=[answer.name])
    assert (late.run, causes(ledger.get(late.name, run=late.run))[0].content) == (f"{answer.run}+1", "No")
