import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from ledger import ConflictError, Ed25519Signer, InputError, Ledger, SwarmTracer, verify_proof
from tests.argument.debates import names

SEED = {"id": "seed", "agent": "user", "content": "Ship it?"}
CRITIC = {"id": "critic", "skillId": "review"}


@pytest.fixture
def tracer(ledger):
    tracer = SwarmTracer(ledger, "swarm")
    tracer.record_message(SEED)
    return tracer


def objection(agent, trigger, messages):
    discourse = {"act": "counter", "relationship": "contradicts", "respondingTo": "seed", "thesis": "Not yet"}
    return [{"id": "no", "content": "Tests fail", "channel": "main", "discourse": discourse}]


def test_a_turn_is_one_commit_and_outlives_the_process(tracer, ledger, address, monkeypatch):
    commits, commit = [], ledger._engine.commit
    monkeypatch.setattr(ledger._engine, "commit", lambda handles: commits.append(commit(handles)))
    history = [SEED, {"content": "x" * 10_000 + "a"}]
    output = tracer.wrap_executor(objection)(CRITIC, SEED, history)
    assert (output, len(commits)) == (objection(0, 0, 0), 1)
    size = ledger.size
    assert (tracer.record_message(output[0]).name, ledger.size) == ("no", size)
    ledger.close()

    with Ledger.open(address) as again:
        tracer = SwarmTracer(again, "swarm")
        tracer.record_message(output[0])
        assert tracer.finalize("quiet", [CRITIC, "user"]).sealed
        trace = verify_proof(again.prove(tracer.run), key=again.verifier_key).argument("swarm")
    (span,) = trace.spans
    assert (span.agent, span.skill, span.trigger, span.produced) == ("critic", "review", "seed", ["no"])
    assert (span.status, span.discourse) == ("completed", [("challenge", "contradicts")])
    assert span.matches_prompt([SEED, history]) and span.matches_output(output)
    assert not span.matches_prompt([SEED, [SEED, {"content": "x" * 10_000 + "b"}]])
    assert trace.edges == [("seed", "no", "critic", span.name, "contradicts")]
    assert (trace.convergence_reason, trace.agents) == ("quiet", [{"id": "critic", "skill": "review"}, {"id": "user"}])


def test_commitments_are_salted_and_taken_before_the_executor_runs(tracer, ledger):
    run = tracer.wrap_executor(lambda agent, trigger, messages: messages.append("more"))
    run("a", "seed", [])
    run(agent="a", messages=[], trigger="seed")
    tracer.wrap_executor(lambda agent: None, prompt=lambda agent: "You are a")("a")
    first, second, third = tracer.spans
    assert first.matches_prompt(["seed", []]) and second.matches_prompt(["seed", []])
    assert first.prompt_commitment != second.prompt_commitment
    assert third.matches_prompt("You are a")
    hidden = verify_proof(ledger.prove(tracer.run, withhold=True), key=ledger.verifier_key).argument("swarm")
    with pytest.raises(InputError, match="withheld"):
        hidden.spans[0].matches_prompt(["seed", []])


def test_the_swarm_may_give_ids_when_it_publishes(tracer):
    run = tracer.wrap_executor(lambda agent, trigger: [{"content": "Yes", "act": "assert"}, "unsent"])
    publication, _ = run("ann", SEED)
    for _ in range(2):
        tracer.record_message({**publication, "id": 7, "agentId": "ann"})
    trace = tracer.finalize("done", ["ann"])
    assert [message.content for message in trace.messages] == ["Ship it?", "Yes", "unsent"]
    assert trace.spans[0].produced == names(trace.messages[1:])
    assert names(tracer.trace_lineage("7")) == ["seed", "7"]


def test_objects_serve_as_agents_and_messages_and_agents_may_hold_keys(ledger):
    @dataclass
    class Note:
        id: str
        content: str
        act: str | None = None

    class Bot:
        name = "bot"

    key = Ed25519Signer.generate()
    tracer = SwarmTracer(ledger.aio, "swarm", "run-1", keys={"bot": key})
    tracer.wrap_executor(lambda agent, trigger: iter([Note("b", "Hello", "inform")]))(Bot(), Note("a", "Hi"))
    assert names(ledger.trace_lineage("b", run="run-1")) == ["a", "b"]
    with pytest.raises(ConflictError, match="another key"):
        tracer.run.agent("bot").message("signed by the operator")


def test_a_whole_swarm_in_one_batch(tracer):
    with tracer.run.batch():
        (message,) = tracer.wrap_executor(objection)(CRITIC, SEED, [])
        tracer.record_message(message)
        tracer.wrap_executor(lambda agent, trigger: {"id": "ok", "content": "Fine"})("ann", message)
    assert names(tracer.trace_lineage("ok")) == ["seed", "no", "ok"]


@pytest.mark.parametrize("error", [ValueError("bad \udc80"), KeyboardInterrupt()])
def test_a_turn_that_raises_is_failed_and_the_exception_goes_on(tracer, error):
    def broken(agent, trigger):
        raise error

    for trigger in ("seed", "never-recorded"):
        with pytest.raises(type(error)) as raised:
            tracer.wrap_executor(broken)("ann", trigger)
        assert raised.value is error
    assert [(span.status, span.trigger) for span in tracer.spans] == [("failed", "seed"), ("failed", None)]
    assert tracer.spans[0].error.startswith(type(error).__name__)
    tracer.run.seal()
    with pytest.raises(type(error)) as raised:
        tracer.wrap_executor(broken)("ann", "seed")
    assert "sealed" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"id": "x", "content": "precious", "act": "shout"}, "unknown act"),
        ({"content": "precious", "act": "shout"}, "unknown act"),
        ({"id": "x", "content": "precious", "relationhip": "contradicts"}, "did you mean 'relationship'"),
        ({"id": "x", "content": "precious", "responding_to": "nobody"}, "unknown reference"),
        ({"id": "x", "content": "precious", "agent": "bob"}, "its own agent's"),
        ({"id": "seed", "content": "precious"}, "already used"),
        ({"id": "x", "text": "precious"}, "needs content"),
    ],
)
def test_a_refused_output_fails_the_turn_and_is_kept(tracer, message, cause):
    with pytest.raises(InputError, match=cause):
        tracer.wrap_executor(lambda agent, trigger: [{"id": "fine", "content": "."}, message])("ann", SEED)
    (span,) = tracer.spans
    assert (span.status, names(tracer.messages)) == ("failed", ["seed"])
    assert "precious" in span.record.content


def test_bad_calls_are_refused_before_the_agent_works(tracer):
    run = tracer.wrap_executor(lambda agent, trigger: pytest.fail("it ran"))
    for agent, trigger, cause in [({}, SEED, "has none"), ("", SEED, "not empty"), ("a", {"content": "?"}, "no id")]:
        with pytest.raises(InputError, match=cause):
            run(agent, trigger)
    with pytest.raises(InputError, match="unknown message field 'colour'"):
        tracer.record_message("text", colour="red")
    with pytest.raises(InputError, match="a list of agents"):
        tracer.finalize("done", "ann")


def test_async_turns_do_not_mix_and_a_cancelled_one_is_failed(tracer):
    async def main():
        everyone = asyncio.Barrier(21)

        @tracer.wrap_executor
        async def agree(agent, trigger):
            await everyone.wait()
            if agent == "slow":
                await asyncio.Event().wait()
            return {"content": "Agreed"}

        async def converse(number):
            await tracer.record_message_async("?", id=f"q{number}")
            publication = await agree("ann", f"q{number}")
            await tracer.record_message_async({**publication, "id": f"a{number}", "agent": "ann"})

        slow = asyncio.create_task(agree("slow", "seed"))
        await asyncio.gather(*map(converse, range(20)))
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow
        await tracer.wrap_executor(lambda agent, trigger: asyncio.sleep(0.01))("lazy", "seed")
        return await tracer.finalize_async("done")

    *answers, slow, lazy = asyncio.run(main()).spans
    assert {span.trigger: span.produced for span in answers} == {f"q{n}": [f"a{n}"] for n in range(20)}
    assert (slow.agent, slow.status, slow.error) == ("slow", "failed", "CancelledError")
    assert lazy.status == "completed" and lazy.duration_ms >= 9


def test_threads_share_a_trigger_that_was_never_published(tracer):
    together = threading.Barrier(8)
    first = tracer.wrap_executor(lambda agent, trigger: {"content": "Go"})("lead", SEED)

    @tracer.wrap_executor
    def answer(agent, trigger):
        together.wait()
        return {"id": f"by-{agent}", "content": "Going"}

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: answer(f"a{n}", {**first, "id": "go", "agent": "lead"}), range(8)))
    produced = {span.agent: span.produced for span in tracer.spans}
    assert produced == {"lead": ["go"], **{f"a{n}": [f"by-a{n}"] for n in range(8)}}


def test_finalize_records_a_turn_that_is_still_running(tracer):
    with pytest.raises(ConflictError, match="finalized before this turn ended"):
        tracer.wrap_executor(lambda agent, trigger: tracer.finalize("timeout") and "late")("ann", SEED)
    assert [span.status for span in tracer.finalize("timeout").spans] == ["failed"]
    with pytest.raises(ConflictError, match="sealed"):
        tracer.record_message("too late")


@pytest.mark.parametrize("spelling", ["trigger", "trigger_id", "triggerId", "trigger_message_id", "triggerMessageId"])
def test_every_spelling_of_the_trigger_is_read(tracer, spelling):
    tracer.record_message({"id": "next", "agent": "a", "content": "x", spelling: "seed"})
    assert names(tracer.trace_lineage("next")) == ["seed", "next"]


def test_a_turn_that_could_not_be_recorded_is_refused_before_it_runs(tracer, ledger):
    calls = []

    def execute(agent, trigger):
        calls.append(agent)

    with pytest.raises(InputError, match="is a function"):
        tracer.wrap_executor("execute")
    with pytest.raises(InputError, match="has no id"):
        tracer.wrap_executor(execute)("a", "When do we ship?")
    tracer.finalize("done")
    for late in (tracer, SwarmTracer(ledger, "swarm")):
        with pytest.raises(ConflictError, match="is sealed"):
            late.wrap_executor(execute)("a", SEED)
    assert calls == []


def test_a_question_takes_a_run_or_its_name(tracer, ledger):
    assert names(ledger.argument(tracer.run).messages) == names(ledger.blame("seed", run=tracer.run).records)
    with pytest.raises(InputError, match="neither a run"):
        ledger.argument(None)


def test_a_swarms_own_message_may_have_a_field_named_run(tracer, ledger):
    @dataclass
    class Posted:
        id: str
        run: int

    tracer.record_message({"id": "no", "agent": "critic", "content": "Not yet", "trigger": Posted("seed", 7)})
    assert [each.name for each in ledger.get("no", run="swarm").linked("trigger")] == ["seed"]
