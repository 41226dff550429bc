"""What an adapter adds to a model call with a long context, against one bare commit.

The frameworks' own callbacks are called directly, so that their time is left out and all of the adapter's is in.
"""

import asyncio
import statistics
import time
from uuid import uuid4

from benchmarks.harness import Row, duration, texts
from ledger import Ledger
from ledger.recording.batch import sink_of

CONTEXT = 200
CALLS = 200


def sliding():
    """Yield, for each call, CONTEXT texts of which the last two are new, and the answer.

    The window slides, which is the harder case: no earlier context is part of a later one.
    """
    said = texts(CONTEXT + 3 * CALLS)
    for call in range(CALLS):
        yield said[2 * call : 2 * call + CONTEXT], said[-1 - call]


def growing():
    """The same, for conversations that grow through CONTEXT messages, from ten fewer to ten more."""
    said = texts(30 * (CONTEXT + 30))
    for start in range(0, len(said) - CONTEXT - 30, CONTEXT + 30):
        for call in range(10):
            yield said[start : start + CONTEXT - 10 + 2 * call], said[start + CONTEXT + 10 + call]


def langchain_call(ledger, run):
    from langchain_core.messages import AIMessage, HumanMessage
    from langchain_core.outputs import ChatGeneration, LLMResult

    from ledger.integrations.langchain import LedgerCallbackHandler

    handler = LedgerCallbackHandler(ledger, run)

    async def call(context, answer):
        messages, run_id = [HumanMessage(text) for text in context], uuid4()
        response = LLMResult(generations=[[ChatGeneration(message=AIMessage(answer, id=str(run_id)))]])
        start = time.perf_counter()
        handler.on_chat_model_start({}, [messages], run_id=run_id, invocation_params={"temperature": 0})
        handler.on_llm_end(response, run_id=run_id)
        return time.perf_counter() - start

    return call


def openai_call(ledger, run):
    from agents import Agent, ModelResponse, RunContextWrapper, Usage
    from agents.testing import assistant_message

    from ledger.integrations.openai_agents import LedgerHooks

    hooks, agent, wrapper = LedgerHooks(ledger, run), Agent("agent"), RunContextWrapper(None)

    async def call(context, answer):
        items = [{"role": "user", "content": text} for text in context]
        response = ModelResponse([assistant_message(answer)], Usage(), None)
        start = time.perf_counter()
        await hooks.on_llm_start(wrapper, agent, None, items)
        await hooks.on_llm_end(wrapper, agent, response)
        return time.perf_counter() - start

    return call


async def measure(ledger, call, calls):
    """Return the median seconds of a call and of a bare commit, taken in turn, and the most commits of any call."""
    sink = sink_of(ledger)
    bare, commit, commits = ledger.run().agent("agent"), sink.commit, []
    sink.commit = lambda handles: commits.append(None) or commit(handles)
    ours, theirs, most = [], [], 0
    for context, answer in calls:
        commits.clear()
        ours.append(await call(context, answer))
        most = max(most, len(commits))
        start = time.perf_counter()
        bare.evidence(answer)
        theirs.append(time.perf_counter() - start)
    del sink.commit
    return statistics.median(ours), statistics.median(theirs), most


def rows(folder):
    for name, adapter in (("LangChain", langchain_call), ("OpenAI Agents", openai_call)):
        most = 0
        for shape, calls in (("growing", growing), ("sliding", sliding)):
            with Ledger.create(folder / f"{adapter.__name__}-{shape}") as ledger:
                ours, bare, commits = asyncio.run(measure(ledger, adapter(ledger, "chat"), calls()))
            work = f"{name}: a model call, {shape} context of {CONTEXT} messages, 2 new"
            yield Row(work, duration(ours), f"a bare commit, {duration(bare)}", ours / bare, 5, at_most=True)
            most = max(most, commits)
        yield Row(f"{name}: commits for a model call", str(most), "1", most, 2, at_most=True)
