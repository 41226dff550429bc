"""One random program, built in each live framework, with the truth about what each of its steps could see.

A program is a list of stages, and a stage a list of workers that run side by side. A worker calls a tool, and then a
model whose prompt its code has assembled. That may have used the result and the earlier stages.
"""

import asyncio
import operator
from typing import Annotated, TypedDict

from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.integrations.openai_agents import LedgerHooks
from tests.integrations.helpers import model

PROGRAMS = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(
    lambda widths: [[f"w{stage}{place}" for place in range(width)] for stage, width in enumerate(widths)]
)


def request(case):
    return f"Please look into {case}."


def finding(case, worker):
    return f"<finding of {worker} in {case}>"


def answer(case, worker):
    return f"<answer of {worker} in {case}>"


def prompt(worker):
    """It quotes nothing. It is the same in each branch and each case, and comes again every second stage."""
    return f"Weigh the notes of kind {int(worker[1:-1]) % 2}."


def verdict(case):
    return f"<verdict in {case}>"


@tool
def look_up(case: str, worker: str) -> str:
    """Find something."""
    return finding(case, worker)


def _work(case, worker):
    found = look_up.invoke({"case": case, "worker": worker})
    return [found, model(answer(case, worker)).invoke(prompt(worker)).content]


class Notes(TypedDict):
    messages: list
    notes: Annotated[list, operator.add]
    verdict: str


def _graph(program, case):
    graph, before = StateGraph(Notes), START
    for stage in program:
        for worker in stage:
            graph.add_node(worker, lambda _, worker=worker: {"notes": _work(case, worker)})
            graph.add_edge(before, worker)
        before = stage
    return graph.add_node("chair", lambda _: {"verdict": verdict(case)}).add_edge(before, "chair").compile()


def langgraph(handler, program, case):
    _graph(program, case).invoke({"messages": [request(case)]}, {"callbacks": [handler]})


def langgraph_streamed(handler, program, case):
    async def read():
        given, config = {"messages": [request(case)]}, {"callbacks": [handler]}
        async for _ in _graph(program, case).astream(given, config, stream_mode="updates"):
            pass

    asyncio.run(read())


def _chain(program, case):
    def step(worker):
        work = RunnableLambda(lambda _: _work(case, worker))
        return work.with_config(metadata={"ledger_agent": worker})

    chain = RunnableLambda(lambda given: given)
    for stage in program:
        chain |= RunnableParallel({worker: step(worker) for worker in stage})
    return chain | (lambda _: verdict(case))


def chain(handler, program, case):
    _chain(program, case).invoke({"messages": [request(case)]}, {"callbacks": [handler]})


def chain_streamed(handler, program, case):
    list(_chain(program, case).stream({"messages": [request(case)]}, {"callbacks": [handler]}))


def _team(program, case):
    @function_tool
    def look(worker: str) -> str:
        return finding(case, worker)

    @function_tool
    async def delegate(worker: str) -> str:
        script = [
            [function_call("look", {"worker": worker}, call_id="look")],
            [assistant_message(answer(case, worker))],
        ]
        await Runner.run(Agent(worker, model=ScriptedModel(script), tools=[look]), prompt(worker))
        return "done"

    @function_tool
    def conclude() -> str:
        return verdict(case)

    script = [[function_call("delegate", {"worker": each}, call_id=each) for each in stage] for stage in program]
    script.append([function_call("conclude", {}, call_id="end")])
    stop = {"stop_at_tool_names": ["conclude"]}
    return Agent("chair", model=ScriptedModel(script), tools=[delegate, conclude], tool_use_behavior=stop)


def agents_sdk(hooks, program, case):
    asyncio.run(Runner.run(_team(program, case), request(case), hooks=hooks))


def agents_sdk_streamed(hooks, program, case):
    async def read():
        config = RunConfig(tracing_disabled=True)
        result = Runner.run_streamed(_team(program, case), request(case), hooks=hooks, run_config=config)
        async for _ in result.stream_events():
            pass

    asyncio.run(read())


FRAMEWORKS = {
    **dict.fromkeys((langgraph, langgraph_streamed, chain, chain_streamed), LedgerCallbackHandler),
    **dict.fromkeys((agents_sdk, agents_sdk_streamed), LedgerHooks),
}
