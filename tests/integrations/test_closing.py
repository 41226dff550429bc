"""Runs that an adapter names and seals itself, and programs that are interrupted, forked or killed."""

import os
import sys
import threading
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START

from ledger import InputError, Ledger
from ledger.errors import LossError
from ledger.integrations import committer, recorder
from ledger.integrations.committer import Begun
from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.integrations.openai_agents import LedgerHooks
from ledger.integrations.recorder import Recorder
from ledger.mapping.mapper import Mapper, Message
from tests.integrations import test_openai_agents as sdk
from tests.integrations.helpers import calls, everything, mapped, model
from tests.integrations.test_langchain import ASK, analyst, graph_of


def with_langchain(ledger, thread=None, **options):
    handler = LedgerCallbackHandler(ledger, **options)
    analyst().invoke(ASK, {"callbacks": [handler], "configurable": {"thread_id": thread} if thread else {}})
    return handler


def with_the_sdk(ledger, thread=None, **options):
    sdk.agents.set_trace_processors([])  # nothing is uploaded
    sdk.run(sdk.analyst(), hooks := LedgerHooks(ledger, **options), run_config=sdk.RunConfig(group_id=thread))
    return hooks


each_adapter = pytest.mark.parametrize("program", [with_langchain, with_the_sdk])


@each_adapter
def test_an_unnamed_run_is_sealed_with_its_outcome_at_the_latest_with_the_ledger(tmp_path, program):
    with Ledger.create(tmp_path / "other") as other:
        program(other)
    with Ledger.open(tmp_path / "other") as other:
        [run] = other.runs()
        assert other.run(run).sealed and other.outcome(run).content == "No"


@each_adapter
@pytest.mark.parametrize("options", [{"run": "r"}, {"thread": "t"}, {"keep_open": True}])
def test_other_runs_stay_open(ledger, program, options):
    program(ledger, **options).close()
    [run] = ledger.runs()
    assert not ledger.run(run).sealed and ledger.outcome(run) is None


@each_adapter
@pytest.mark.parametrize("closes_first", [False, True])
def test_a_program_that_ends_its_run_itself_keeps_working(ledger, program, closes_first):
    adapter = program(ledger)
    if closes_first:
        adapter.close()
    adapter.mark_outcome(adapter.latest_decision())
    [run] = ledger.runs()
    assert adapter.seal().run == run
    adapter.close()
    assert (ledger.runs(), len(list(ledger.records(kind="outcome")))) == ([run], 1)


def test_another_outcome_stands_before_the_close_and_continues_the_run_after_it(ledger):
    for closes_first in (False, True):
        handler = with_langchain(ledger)
        first = mapped(ledger, "model_call", run := handler.latest_decision().run)[0]
        if closes_first:
            handler.close()
        marked = handler.mark_outcome(first)
        handler.close()
        assert (marked.run, ledger.outcome(marked.run).content) == (run + "+1" * closes_first, first.content)


def test_a_server_seals_finished_runs_as_it_goes(ledger, monkeypatch):
    monkeypatch.setattr(recorder, "_GRACE_SECONDS", 0)
    for _ in range(3):
        with_langchain(ledger)
    assert [ledger.run(run).sealed for run in ledger.runs()] == [True, True, False]


def test_a_run_that_failed_is_sealed_with_no_outcome_and_one_that_waits_is_not(ledger):
    with pytest.raises(ZeroDivisionError), LedgerCallbackHandler(ledger) as handler:
        graph_of([(START, "a")], a=lambda _: model("Yes").invoke("?") and 1 / 0).invoke(ASK, {"callbacks": [handler]})
    sdk.agents.set_trace_processors([])
    with LedgerHooks(ledger) as hooks:
        sdk.run(sdk.agent("payer", sdk.call("pay", "p1", amount=5), tools=[sdk.pay]), hooks)
    assert [(ledger.run(run).sealed, ledger.outcome(run)) for run in ledger.runs()] == [(True, None), (False, None)]


def gaps_if_abandoned(ledger):
    mapper = Mapper("r", (drafts := []).append)
    mapper.catch_up(ledger._engine.view())
    mapper.give_up()
    return drafts


def test_the_stored_run_tells_which_calls_never_finished(ledger):
    midway = []

    @tool
    def slow() -> str:
        """Take long."""
        midway.extend(gaps_if_abandoned(ledger))
        return "done"

    handler = LedgerCallbackHandler(ledger, "r")
    create_agent(model(calls("slow", "c1"), "No"), [slow], name="ana").invoke(ASK, {"callbacks": [handler]})
    assert [(gap.kind, gap.draft.agent) for gap in midway] == [("gap", "ana"), ("gap", None)]
    with_the_sdk(ledger, run="r")
    assert gaps_if_abandoned(ledger) == []


@each_adapter
def test_only_the_ledgers_secret_links_a_thread_to_its_run(ledger, address, program):
    run = program(ledger, "ann@example.com").run_of("ann@example.com")
    program(ledger, "ann@example.com", run="r")
    assert "ann@" not in everything(ledger) and ledger.runs() == [run, "r"]
    assert mapped(ledger, "model_call")[0].details["metadata"]["thread"] == run
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match=r"secret.*read-only.*--thread"):
        Recorder(reader).run_of("ann@example.com")


def interrupted(work, line):
    """Raise KeyboardInterrupt at that line of those that the recorder runs. Return whether there were so many."""
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (committer.__file__, recorder.__file__):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("during", ["record", "close"])
def test_an_interruption_at_any_line_holds_no_lock_and_hides_no_loss(ledger, during):
    for line in count():
        adapter = Recorder(ledger, run := f"r{line}")
        adapter._lose(run, OSError("earlier"))
        adapter._defer(run, lambda mapper: mapper.evidence("a", "deferred", name="deferred"))
        adapter._begin_call(1, Begun(run, lambda mapper, error: mapper.failure("a", error)))

        def record(adapter=adapter, run=run):
            adapter._record_event(run, lambda mapper: mapper.evidence("a", "result"), ends=1)

        was_interrupted = interrupted(record if during == "record" else adapter.before_close, line)
        with pytest.raises(LossError):
            adapter.close()
        texts = [each.content for each in ledger.records(run=run) if each.kind in ("evidence", "gap")]
        lost = sum(int(text.split()[0]) for text in texts if "not recorded" in text)
        assert texts.count("deferred") == 1 and lost >= 1
        assert lost > 1 or "result" in texts or committer.UNFINISHED in texts
        if not was_interrupted:
            break
    assert line > 50


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_leaves_its_parents_run_to_the_parent(ledger):
    handler = with_langchain(ledger)
    [run] = ledger.runs()
    if (child := os.fork()) == 0:
        try:
            handler.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and not ledger.run(run).sealed
    handler.close()
    assert ledger.run(run).sealed


def test_a_signal_handler_may_close_the_adapter_in_the_middle_of_a_write(ledger):
    adapter = Recorder(ledger)
    adapter._note_finished("r")
    adapter._record_event(
        "r", lambda mapper: (adapter.close(), mapper.model_call("a", [], [Message("assistant", "No")]))
    )
    for thread in threading.enumerate():
        if thread.name == "ledger-adapter-close":
            thread.join()
    assert ledger.run("r").sealed and ledger.outcome("r").content == "No"
