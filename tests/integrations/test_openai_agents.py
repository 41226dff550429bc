import asyncio
import threading

import agents
import pytest
from agents import Agent, AgentHooks, ModelSettings, RunConfig, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

from ledger import StorageError
from ledger.errors import LossError
from ledger.integrations.openai_agents import LedgerHooks
from tests.integrations.helpers import causes, everything, mapped, shown


@pytest.fixture(autouse=True, params=["traced", "untraced"])
def tracing(request):
    agents.set_trace_processors([])  # nothing is uploaded
    agents.set_tracing_disabled(request.param == "untraced")
    return request.param == "traced"


@pytest.fixture
def hooks(ledger):
    return LedgerHooks(ledger, "r")


@function_tool
def bureau(customer: int) -> dict:
    return {"score": 612}


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return "paid"


TOOLS = {"tools": [{"name": "bureau", "description": "", "parameters": bureau.params_json_schema}]}


def agent(name, *steps, **options):
    script = [[assistant_message(step)] if isinstance(step, str) else step for step in steps]
    return Agent(name, model=ScriptedModel(script), **options)


def call(tool, call_id, **arguments):
    return [function_call(tool, arguments, call_id=call_id)]


def analyst():
    return agent("ana", call("bureau", "c1", customer=88), "No", instructions="Be fair", tools=[bureau])


def run(start, hooks, given="May I borrow?", **options):
    return asyncio.run(Runner.run(start, given, hooks=hooks, **options))


def stream(start, hooks, **options):
    async def read():
        async for _ in Runner.run_streamed(start, "May I borrow?", hooks=hooks, **options).stream_events():
            pass

    asyncio.run(read())


@pytest.mark.parametrize("drive", [run, stream])
def test_an_agent_with_a_tool(ledger, hooks, disk, drive):
    drive(analyst(), hooks)
    assert len(disk.threads) == 4 and threading.main_thread() not in disk.threads
    (first, last), [result] = mapped(ledger, "model_call"), mapped(ledger, "tool_result")
    assert (last.agent, last.content, result.agent, causes(result)) == ("ana", "No", "ana", [first])
    assert shown(last) == ["Be fair", "May I borrow?", TOOLS, first.content, "{'score': 612}"]
    assert first.content["tool_calls"] == [{"id": "c1", "name": "bureau", "arguments": {"customer": 88}}]
    assert ledger.get(hooks.latest_decision()) == last


def test_an_answer_in_several_parts_is_found_again_by_new_hooks(ledger, hooks):
    parts = [assistant_message("Let me look"), *call("bureau", "c1", customer=1), *call("bureau", "c2", customer=2)]
    result = run(agent("ana", parts, "No", tools=[bureau]), hooks)
    run(agent("ana", "Still no"), LedgerHooks(ledger, "r"), [*result.to_input_list(), {"role": "user", "content": "?"}])
    *earlier, last = mapped(ledger, "model_call")
    assert [record.content for record in mapped(ledger, "message")] == ["May I borrow?", TOOLS, "?"]
    assert set(earlier) < set(last.linked("evidence"))


def test_a_conversation_that_the_server_keeps(ledger, hooks):
    run(analyst(), hooks, auto_previous_response_id=True)
    assert len(shown(mapped(ledger, "model_call")[-1])) == 5


@pytest.mark.parametrize("drive", [run, stream])
def test_a_handoff(ledger, hooks, drive):
    drive(agent("triage", call("transfer_to_loans", "h1"), handoffs=[agent("loans", "No")]), hooks)
    (first, last), [handoff] = mapped(ledger, "model_call"), mapped(ledger, "handoff")
    assert (handoff.agent, causes(handoff), last.agent, causes(last)) == ("triage", [first], "loans", [handoff])


@pytest.mark.parametrize("passed_on", [False, True])
def test_an_agent_as_a_tool_is_recorded_once_whether_or_not_it_is_given_the_hooks(ledger, hooks, passed_on):
    class Own(AgentHooks):
        ended = 0

        async def on_llm_end(self, context, agent, response):
            self.ended += 1

    own = Own()
    expert = agent("expert", call("transfer_to_ana", "h1"), "Alone", handoffs=[analyst()], hooks=own)
    tool = expert.as_tool("ask", "Ask an expert", hooks=hooks if passed_on else None)
    run(agent("boss", call("ask", "b1", input="Is it safe?"), "Decline", tools=[tool]), hooks)
    decisions = mapped(ledger, "model_call")
    assert [record.agent for record in decisions] == ["boss", "expert", "ana", "ana", "boss"]
    prompt, _ = decisions[1].linked("evidence")
    assert (prompt.agent, prompt.content, causes(prompt)) == ("boss", "Is it safe?", decisions[:1])
    assert (len(mapped(ledger, "handoff")), len(mapped(ledger, "tool_result"))) == (1, 2)
    assert ledger.dispute(decisions[-1], decisions[-2]).relation == "indirect"
    size = ledger.size
    run(expert, None)
    assert (ledger.size, own.ended) == (size, 2)


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_given_to_a_stored_state(ledger, hooks, approved):
    stored = run(agent("payer", call("pay", "p1", amount=5), tools=[pay]), hooks).to_state().to_string()
    payer = agent("payer", "Done", tools=[pay])
    state = asyncio.run(RunState.from_string(payer, stored))
    (state.approve if approved else state.reject)(state.get_interruptions()[0])
    run(payer, LedgerHooks(ledger, "r", approver="Grace"), state)
    [approval], (asked, done) = mapped(ledger, "approval"), mapped(ledger, "model_call")
    assert (approval.actor, approval.details["identity"], approval.content["approved"]) == ("human", "Grace", approved)
    assert shown(approval) == [{"tool": "pay", "arguments": {"amount": 5}}]
    assert approval in causes(done) and asked in done.linked("evidence")


def test_a_standing_approval_is_one_decision(ledger, hooks):
    payer = agent("payer", call("pay", "p1", amount=5), call("pay", "p2", amount=900), "Done", tools=[pay])
    state = run(payer, hooks).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    run(payer, hooks, state)
    [approval] = mapped(ledger, "approval")
    assert (approval.content["always"], shown(approval)[0]["arguments"]) == (True, {"amount": 5})


def test_a_failed_model_call(ledger, hooks):
    with pytest.raises(TimeoutError), hooks:
        run(agent("ana", TimeoutError("too slow")), hooks)
    with pytest.raises(TimeoutError):
        run(agent("bob", TimeoutError("too slow")), hooks)
    ledger.run("r").seal()
    first, second = mapped(ledger, "failure")
    assert (first.agent, first.content, second.agent) == ("ana", "TimeoutError: too slow", "bob")
    assert [record.content for record in causes(second)] == ["May I borrow?"]


def test_a_failed_tool(ledger, hooks):
    @function_tool
    def broken() -> str:
        raise ValueError("down")

    run(agent("ana", call("broken", "c1"), "Sorry", tools=[broken]), hooks)
    [failure], [result] = mapped(ledger, "failure"), mapped(ledger, "tool_result")
    assert failure in causes(result) and result in mapped(ledger, "model_call")[-1].linked("evidence")


def test_settings_keep_no_credentials(ledger, hooks):
    settings = ModelSettings(temperature=0.2, extra_headers={"Authorization": "hush"}, extra_args={"key": "hush"})
    run(agent("ana", "No", model_settings=settings), hooks)
    assert mapped(ledger, "model_call")[0].details["metadata"]["settings"] == {"temperature": 0.2}
    assert "hush" not in everything(ledger)


def test_the_default_run_follows_the_trace(ledger, tracing):
    hooks = LedgerHooks(ledger)

    async def many():
        await asyncio.gather(*(Runner.run(analyst(), "Hello", hooks=hooks) for _ in range(3)))
        with agents.trace("both"):
            for _ in range(2):
                await Runner.run(agent("ana", "No"), "Hello", hooks=hooks)

    asyncio.run(many())
    assert [len(mapped(ledger, "model_call", name)) for name in ledger.runs()] == [2] * 4
    run(analyst(), hooks, run_config=RunConfig(group_id="chat-1"))
    assert hooks.run_of("chat-1") in ledger.runs()


@pytest.mark.parametrize("drive", [run, stream])
def test_a_failed_write_fails_the_run(ledger, hooks, disk, drive):
    disk.full = True
    with pytest.raises(StorageError, match="no space"):
        drive(analyst(), hooks)
    disk.full = False
    with pytest.raises(LossError):
        hooks.close()
    assert len(mapped(ledger, "gap")) == 1


def test_handoffs_of_runs_at_once_do_not_cross(ledger, hooks):
    async def both():
        teams = [
            agent("triage", call("transfer_to_loans", who), handoffs=[agent("loans", who)]) for who in ("ann", "bob")
        ]
        await asyncio.gather(*(Runner.run(team, "May I?", hooks=hooks) for team in teams))

    asyncio.run(both())
    answers = [each for each in mapped(ledger, "model_call") if each.agent == "loans"]
    assert len(answers) == 2
    for answer in answers:
        [handoff] = causes(answer)
        assert [each.content["tool_calls"][0]["id"] for each in causes(handoff)] == [answer.content]


class Provider(agents.ModelProvider):
    def get_model(self, name):
        model = ScriptedModel([[assistant_message("No")]])
        model.model = name
        return model


@pytest.mark.parametrize("drive", [run, stream])
def test_the_model_and_settings_are_those_that_were_sent(ledger, hooks, drive):
    metadata = {"ledger_subjects": "ann", "case": "7"}
    config = RunConfig("sent", Provider(), ModelSettings(temperature=0.9), trace_metadata=metadata)
    drive(Agent("ana", model="own", model_settings=ModelSettings(temperature=0.1, top_p=0.5)), hooks, run_config=config)
    facts = mapped(ledger, "model_call")[0].details["metadata"]
    assert (facts["model"], facts["settings"]) == ("sent", {"temperature": 0.9, "top_p": 0.5})
    assert facts["metadata"] == {"case": "7"} and "total_tokens" in facts["usage"]
    assert {record.run for record in ledger.records(subject="ann")} == {"r"}


def test_what_the_provider_holds_is_a_gap(ledger, hooks):
    run(agent("ana", "No", prompt={"id": "pmpt_1", "variables": {"port": "Orrin"}}), hooks, previous_response_id="old")
    [call] = mapped(ledger, "model_call")
    assert shown(call)[0]["prompt"]["variables"] == {"port": "Orrin"}
    assert [ledger.dispute(call, gap).relation for gap in mapped(ledger, "gap")] == ["indirect"] * 2


def test_reasoning_is_kept_and_instructions_rest_on_what_came_before(ledger, hooks):
    thought = ResponseReasoningItem(id="rs_1", type="reasoning", summary=[{"type": "summary_text", "text": "Gale"}])
    turns = iter(["Begin", "The score is low"])
    steps = [thought, *call("bureau", "c1", customer=1)], "No"
    run(agent("ana", *steps, tools=[bureau], instructions=lambda _context, _agent: next(turns)), hooks)
    (first, last), later = mapped(ledger, "model_call"), mapped(ledger, "message")[-1]
    assert "Gale" in str(first.content) and first in last.linked("evidence")
    assert (later.content, later.inferred) == ("The score is low", True)
    assert mapped(ledger, "tool_result")[0] in causes(later)


def trip(*_):
    return agents.GuardrailFunctionOutput("Too rude", True)


@pytest.mark.parametrize("drive", [run, stream])
@pytest.mark.parametrize(
    "guarded",
    [
        {"input_guardrails": [agents.InputGuardrail(trip, run_in_parallel=False)]},
        {"input_guardrails": [agents.InputGuardrail(trip)]},
        {"output_guardrails": [agents.OutputGuardrail(trip)]},
    ],
)
def test_a_guardrails_block_is_the_outcome(ledger, hooks, drive, guarded):
    with pytest.raises(agents.AgentsException, match="tripwire"):
        drive(agent("ana", "Go away", **guarded), hooks)
    hooks.mark_outcome()
    outcome = ledger.outcome("r")
    assert outcome.content == {"blocked_by": "trip", "info": "Too rude"}
    assert ledger.dispute(outcome, mapped(ledger, "message")[0]).relation == "indirect"


def test_a_tool_call_that_a_guardrail_rejects(ledger, hooks):
    reject = agents.ToolInputGuardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("Not now"), "limit")
    guarded = function_tool(lambda: "paid", name_override="pay", tool_input_guardrails=[reject])
    run(agent("ana", call("pay", "c1"), "Sorry", tools=[guarded]), hooks)
    [block] = mapped(ledger, "output")
    assert block.content == {"blocked_by": "limit", "info": None, "message": "Not now"}
    assert ledger.dispute(hooks.latest_decision(), block).relation == "indirect"


def test_text_that_was_streamed_before_a_cancellation_is_kept(ledger, hooks):
    class Slow(ScriptedModel):
        async def stream_response(self, *args, **kwargs):
            async for event in super().stream_response(*args, **kwargs):
                yield event
                if event.type == "response.output_text.delta":
                    await asyncio.sleep(60)

    async def cancel():
        result = Runner.run_streamed(Agent("ana", model=Slow([[assistant_message("Gale")]])), "Ferry?", hooks=hooks)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                result.cancel()

    asyncio.run(cancel())
    hooks.close()
    assert [each.details["metadata"]["partial_output"] for each in mapped(ledger, "failure")] == [["Gale"]]


def test_a_sessions_earlier_turns_are_the_persons(ledger):
    session = agents.SQLiteSession("s")
    for name, question in (("first", "May I borrow?"), ("r", "Why not?")):
        run(agent("ana", "No"), LedgerHooks(ledger, name), question, session=session)
    assert [each.agent for each in mapped(ledger, "message")] == ["user", "history", "user"]


def test_runs_in_one_trace_rest_on_those_that_ended_before(ledger, hooks):
    async def workflow():
        with agents.trace("claim"):
            await asyncio.gather(*(Runner.run(agent(name, name), "Assess", hooks=hooks) for name in ("a", "b")))
            await Runner.run(agent("chair", "Pay"), "They agree", hooks=hooks)

    asyncio.run(workflow())
    *views, last = mapped(ledger, "model_call")
    assert [(each.agent, each.actor) for each in mapped(ledger, "message")] == [("user", "human"), ("chair", "tool")]
    assert [ledger.dispute(each, views[0]).relation for each in (views[1], last)] == ["none", "indirect"]
