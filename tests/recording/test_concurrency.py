import asyncio
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import AsyncLedger, ConflictError, Ed25519Signer, InputError, Ledger, NotFoundError, verify_proof

SPAWN = multiprocessing.get_context("spawn")


class Gate:
    """An agent's signer that holds its commit open, so that other callers queue up behind it."""

    def __init__(self):
        self.signer = Ed25519Signer.generate()
        self.public_key = self.signer.public_key
        self.entered, self.release = threading.Event(), threading.Event()

    def sign(self, message):
        self.entered.set()
        assert self.release.wait(60)
        return self.signer.sign(message)


def behind_a_commit(ledger, calls):
    gate = Gate()
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(ledger.run("gate").agent("gate", key=gate).evidence, "x")
        assert gate.entered.wait(60)
        futures = [pool.submit(call) for call in calls]
        while len(ledger._engine.writer.queue._jobs) < len(calls):
            threading.Event().wait(0.001)
        gate.release.set()
    return futures


def test_waiting_callers_share_a_commit_and_a_bad_one_fails_alone(ledger):
    agent = ledger.run("r").agent("a")
    calls = [lambda n=n: agent.evidence(n) for n in range(6)]
    calls.insert(3, lambda: agent.decide("d", evidence=["nowhere"]))
    futures = behind_a_commit(ledger, calls)
    assert isinstance(futures.pop(3).exception(), NotFoundError)
    assert len({future.result().receipt.checkpoint for future in futures}) == 1
    assert ledger.verify(ledger.verifier_key).bodies == {"present": 7}


def test_a_failing_signer_fails_only_its_caller(ledger):
    class Down:
        public_key = Ed25519Signer.generate().public_key

        def sign(self, message):
            raise RuntimeError("the KMS is down")

    run = ledger.run("r")
    bad, good = behind_a_commit(
        ledger, [lambda: run.agent("b", key=Down()).evidence(1), lambda: run.agent("a").evidence(2)]
    )
    assert isinstance(bad.exception(), RuntimeError)
    assert ledger.get(good.result()).content == 2


def test_a_race_for_one_name_has_one_winner(ledger):
    agent = ledger.run("r").agent("a")
    futures = behind_a_commit(ledger, [lambda n=n: agent.evidence(n % 2, name="e") for n in range(8)])
    assert len({future.result().id for future in futures if not future.exception()}) == 1
    assert sum(isinstance(future.exception(), ConflictError) for future in futures) == 4


def test_threads_tasks_and_readers_together(ledger):
    agent, key = ledger.run("r").agent("a"), ledger.verifier_key

    def write(_):
        return [verify_proof(ledger.prove(agent.evidence("x" * 3000)), key).count for _ in range(60)]

    async def tasks():
        return await asyncio.gather(*(ledger.aio.run("r").agent("a").evidence(n) for n in range(200)))

    with ThreadPoolExecutor(6) as pool:
        written = pool.map(write, range(6))
        assert len({handle.index for handle in asyncio.run(tasks())}) == 200
        assert {count for counts in written for count in counts} == {3}
    assert ledger.verify(key).bodies == {"present": 560}


def create_and_write(address, barrier, number):
    barrier.wait()
    with Ledger.create(address, exist_ok=True) as ledger:
        agent = ledger.run("r").agent("a")
        for each in range(100):
            agent.evidence("x" * (300_000 if each % 40 == 0 else 5_000), name=f"{number}-{each}")
            agent.evidence(each, name=f"shared-{each}")


def test_four_workers_create_one_ledger_and_write_to_it(address):
    barrier = SPAWN.Barrier(4)
    workers = [SPAWN.Process(target=create_and_write, args=(address, barrier, number)) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    with Ledger.open(address) as ledger:
        assert ledger.verify(ledger.verifier_key).bodies == {"present": 500}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_during_a_commit_write_with_their_own_names_and_salts(ledger):
    agent, gate, children = ledger.run("r").agent("a"), Gate(), []
    agent.evidence("same")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ledger.run("gate").agent("gate", key=gate).evidence, "x")
        assert gate.entered.wait(60)
        for _ in range(3):
            if (child := os.fork()) == 0:
                code = 1
                try:
                    for _ in range(20):
                        agent.evidence("same")
                    ledger.close()
                    code = 0
                finally:
                    os._exit(code)
            children.append(child)
        gate.release.set()
    for _ in range(20):
        agent.evidence("same")
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    assert len({record.entry.record.body for record in ledger.verify(ledger.verifier_key).records(run="r")}) == 81


def test_one_ledger_open_several_times_in_a_process(address):
    Ledger.create(address).close()
    with Ledger.open(address, readonly=True) as reader:
        with Ledger.open(address) as one, Ledger.open(address) as two:
            first = one.run("r").agent("a").evidence("x")
            second = two.run("r").agent("a").decide("y", evidence=[first])
        assert reader.get(second).content == "y"
        with pytest.raises(InputError, match="read-only"):
            reader.run("r").agent("a").evidence("z")
    with pytest.raises(InputError, match="closed"):
        one.run("r").agent("a").evidence("z")


def test_the_awaitable_api(address):
    async def main():
        async with AsyncLedger.create(address) as ledger:
            run = ledger.run("r", subjects=["p"])
            agent = run.agent("a")
            score = await agent.evidence("612")
            async with run.batch():
                steps = await asyncio.gather(*(agent.propose(n, derived_from=[score]) for n in range(3)))
                decision = await agent.decide("No", evidence=[score], derived_from=steps)
                assert decision.index is None
            with pytest.raises(NotFoundError):
                await agent.propose("x", derived_from=["nowhere"])
            await run.seal()
            assert len(await ledger.records(subject="p")) == 7
            return verify_proof(await ledger.prove(run), ledger.verifier_key)

    assert asyncio.run(main()).bodies == {"present": 6}


def test_a_slow_commit_blocks_no_event_loop_and_survives_cancelling(ledger):
    gate = Gate()

    async def main():
        run = ledger.aio.run("r")
        slow = asyncio.create_task(run.agent("a", key=gate).evidence("slow"))
        while not gate.entered.is_set():
            await asyncio.sleep(0.001)
        slow.cancel()
        gate.release.set()
        await run.agent("b").evidence("next")

    asyncio.run(main())
    assert [record.content for record in ledger.records(run="r")] == ["slow", "next"]


def test_an_awaitable_batch_cannot_block_the_loop(ledger):
    for owner in (ledger.aio, ledger.aio.run("r")):
        with pytest.raises(TypeError, match="context manager"), owner.batch():
            pass


def test_a_writer_sees_the_keys_that_another_changed_since_its_last_commit(ledger, address):
    agent = ledger.run("r").agent("a")
    for number in range(3):
        agent.evidence(number)
    with Ledger.open(address) as other:
        other.rotate_agent_key("a")
        other.rotate_key()
        agent.evidence("under both new keys")
        other.revoke_agent_key("a")
    with pytest.raises(ConflictError, match="revoked"):
        agent.evidence("too late")
    assert ledger.verify(ledger.verifier_key, cores=1).count == ledger.size
