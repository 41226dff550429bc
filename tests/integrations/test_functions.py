import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest

from ledger import InputError, StorageError
from ledger.integrations.functions import Scope, evidence
from tests.integrations.helpers import everything, shown


@evidence
def double(number):
    return 2 * number


@evidence(source="remote")
async def fetch(number):
    await asyncio.sleep(0)
    return number


@pytest.fixture
def agent(ledger):
    return ledger.run("r").agent("analyst")


def results(ledger, decision):
    return sorted(content["result"] for content in shown(ledger.get(decision)))


def test_a_decision_binds_what_was_gathered_in_its_scope_and_nothing_else(ledger, agent):
    agent.evidence("before")
    with Scope(agent):
        assert double(2) == 4
        ledger.run("r").agent("clerk").evidence("by hand")
        decision = agent.decide("Go")
    assert shown(ledger.get(decision)) == [{"arguments": {"number": 2}, "result": 4}, "by hand"]
    assert ledger.get(decision).linked("evidence")[0].details["source"] == "double"
    assert shown(ledger.get(agent.decide("Later"))) == []


def test_scopes_nest(ledger, agent):
    with Scope(agent) as outer:
        double(1)
        with Scope(agent) as inner:
            double(2)
            assert results(ledger, inner.decide("Inner")) == [4]
    assert results(ledger, outer.decide("Outer")) == [2, 4]


def test_threads_and_a_shared_pool_serve_the_scope_that_started_the_work(ledger, agent):
    together = threading.Barrier(4)

    def case(base):
        with Scope(agent) as scope:
            together.wait()
            list(shared.map(double, [base, base + 1]))
            helper = threading.Thread(target=double, args=[base + 2])
            helper.start()
            helper.join()
            together.wait()
            return results(ledger, scope.decide("Go"))

    with ThreadPoolExecutor(2) as shared, ThreadPoolExecutor(4) as cases:
        assert list(cases.map(case, range(0, 40, 10))) == [[2 * n, 2 * n + 2, 2 * n + 4] for n in range(0, 40, 10)]
        with pytest.raises(InputError, match="no scope is open"):
            shared.submit(double, 1).result()


def test_a_scope_is_carried_to_a_worker_that_was_there_before(ledger, agent):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: jobs.get()(3))
    worker.start()
    with Scope(agent) as scope:
        jobs.put(scope.carry(double))
        worker.join()
        assert results(ledger, scope.decide("Go")) == [6]


def test_tasks_keep_to_their_scopes(ledger, disk):
    async def case(base):
        async with Scope(ledger.aio.run("r").agent("analyst")) as scope:
            in_pool = asyncio.get_running_loop().run_in_executor(None, double, base)
            await asyncio.gather(fetch(base + 1), fetch(base + 2), in_pool)
            return await scope.decide("Go")

    async def both():
        return await asyncio.gather(case(10), case(100))

    assert [results(ledger, each) for each in asyncio.run(both())] == [[11, 12, 20], [101, 102, 200]]
    assert threading.main_thread() not in disk.threads


def test_a_batch_that_failed_leaves_nothing_to_bind(ledger, agent):
    with Scope(agent) as scope:
        with pytest.raises(KeyError), ledger.batch():
            double(1)
            raise KeyError
        with ledger.batch():
            double(2)
            decision = scope.decide("Go")
    assert results(ledger, decision) == [4]


def test_errors_and_generators(ledger, agent):
    @evidence
    def pages():
        yield 1
        raise OSError("cut off")

    @evidence
    async def more():
        yield 2

    async def read():
        return [item async for item in more()]

    with Scope(agent) as scope:
        with pytest.raises(OSError, match="cut off"):
            list(pages())
        assert asyncio.run(read()) == [2]
        bound = shown(ledger.get(scope.decide("Go")))
    assert [each.get("result") or each["error"] for each in bound] == [1, "OSError: cut off", 2]


def test_any_arguments_are_recorded_as_they_were_and_without_credentials(ledger, agent):
    @dataclass
    class Query:
        day: date
        api_key: str

    @evidence(agent, redact=lambda text: text.replace("Ann", "[name]"))
    def search(query, names, headers, limit=float("inf")):
        names.clear()
        return {1: b"\xff", "text": "\ud800"}

    search(Query(date(2026, 1, 2), "hush"), ["Ann"], headers={"Authorization": "hush", "Accept": "*/*"})
    [record] = ledger.records(kind="evidence")
    assert record.content == {
        "arguments": {
            "query": {"day": "2026-01-02", "api_key": "[credential]"},
            "names": ["[name]"],
            "headers": {"Authorization": "[credential]", "Accept": "*/*"},
            "limit": "inf",
        },
        "result": {"1": {"base64": "/w=="}, "text": "\\ud800"},
    }
    assert "hush" not in everything(ledger)


def test_a_failed_write_fails_the_call_and_leaves_a_gap(ledger, agent, disk):
    with Scope(agent) as scope:
        disk.full = True
        with pytest.raises(StorageError):
            double(1)
        disk.full = False
        assert scope.evidence == []
    ledger.run("r").seal()
    assert len(list(ledger.records(kind="gap"))) == 1


def test_misuse_is_named(ledger):
    with pytest.raises(InputError, match="expected an agent"):
        Scope(ledger.run("r"))


def test_credentials_among_the_arguments_are_masked(ledger):
    @evidence(ledger.run("r").agent("a"))
    def get(url, headers=None, auth=None, **options):
        return "ok"

    secret = "s3cr3t" * 3
    get(f"https://u:{secret}@h/x?api_key={secret}&q=1", [("Authorization", secret)], ("u", secret), token="ETH")
    get("h", {"PRIVATE-TOKEN": secret, "X-Auth": secret, "Accept": "json"}, token=secret)
    recorded = repr([record.content for record in ledger.records(run="r", kind="evidence")])
    assert secret not in recorded and all(kept in recorded for kept in ("h/x", "q=1", "ETH", "json"))


def test_a_coroutine_or_a_generator_behind_a_plain_function_is_followed(ledger):
    record = evidence(ledger.run("r").agent("a"))
    assert asyncio.run(record(lambda: asyncio.sleep(0, 5))()) == 5
    assert list(record(lambda: (number for number in (6, 7)))()) == [6, 7]
    assert [each.content["result"] for each in ledger.records(run="r", kind="evidence")] == [5, 6, 7]


def test_a_decorated_generator_or_static_method_behaves_as_before(ledger):
    class Desk:
        @evidence(ledger.run("r").agent("a"))
        @staticmethod
        def talk(first):
            try:
                yield (yield first)
            except KeyError:
                return "done"

    talk = Desk().talk(1)
    assert (next(talk), talk.send(2)) == (1, 2)
    with pytest.raises(StopIteration, match="done"):
        talk.throw(KeyError())
    assert [each.content["result"] for each in ledger.records(run="r", kind="evidence")] == [1, 2, "done"]


def test_a_call_that_a_time_limit_cancels_is_recorded(ledger):
    @evidence(ledger.aio.run("r").agent("a"))
    async def slow(customer):
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow(88), 0.01))
    [record] = ledger.records(run="r", kind="evidence")
    assert record.content == {"arguments": {"customer": 88}, "error": "CancelledError"}
