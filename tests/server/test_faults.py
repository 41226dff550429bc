"""The service dies, loses an answer or answers wrongly."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import msgspec
import pytest

from ledger import Ledger, StorageError, VerificationError
from ledger.client.transport import Transport
from tests.faults.scenarios import check_prefixes
from tests.server.helpers import EVERYTHING, Site, make_token, serve_command, serving

# `ledger serve`, which kills itself at the first commit that adds records, before or after the store's call.
DYING = """
import os, signal, sys
from ledger.cli import run
from ledger.store.log import Log

commit = Log.commit

def die(*arguments):
    if sys.argv[1] == "after":
        commit(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

Log.commit = die
run(["serve", sys.argv[2], "--port", "0", "--json"])
"""


@pytest.mark.parametrize("text", ["short", "too long for the journal " * 40_000], ids=["small", "large"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_commit_that_the_service_died_in_is_recorded_once(ledger, address, tmp_path, moment, text):
    with subprocess.Popen([sys.executable, "-c", DYING, moment, address], stdout=subprocess.PIPE) as dying:
        try:
            site = Site(ledger, json.loads(dying.stdout.readline())["url"], tmp_path)
            with site.client(timeout=120) as client, ThreadPoolExecutor() as pool:
                call = pool.submit(client.run("run").agent("analyst").evidence, text)
                assert dying.wait(60) == -signal.SIGKILL
                assert (call.done(), ledger.size) == (False, 3 if moment == "after" else 0)
                with serve_command(address, urlsplit(site.url).port):
                    handle = call.result()
        finally:
            dying.kill()
    assert [(each.id, each.content) for each in site.audit().records(kind="evidence")] == [(handle.id, text)]
    handle.receipt.verify(site.key)


def test_kills_at_random_moments_lose_and_double_nothing(ledger, address, tmp_path):
    acknowledged, progress, stop = [], threading.Semaphore(0), threading.Event()

    def write(number, client):
        with client:
            agent = client.run(f"run-{number}").agent("analyst")
            for count in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                with client.batch():
                    evidence = agent.evidence("text " * (100_000 if count % 7 == 6 else 1))
                    decision = agent.decide("Agreed", evidence=[evidence])
                acknowledged.extend([evidence, decision])
                progress.release()

    port, writers = 0, []
    with ThreadPoolExecutor(4) as pool:
        try:
            for life in range(6):
                with serve_command(address, port) as (_, url):  # it is killed at the end of the block
                    site, port = Site(ledger, url, tmp_path), urlsplit(url).port
                    writers = writers or [pool.submit(write, n, site.client(timeout=120)) for n in range(4)]
                    for _ in range(random.randint(10, 30)):
                        assert progress.acquire(timeout=60)
                    if life == 5:
                        stop.set()
                        for writer in writers:
                            writer.result()
                while progress.acquire(blocking=False):
                    pass
        finally:
            stop.set()
    kept = [(each.index, each.id) for each in site.audit().records() if each.kind in ("evidence", "decision")]
    assert kept == sorted((handle.index, handle.id) for handle in acknowledged)
    check_prefixes(ledger, [handle.receipt.checkpoint for handle in acknowledged])


def test_sigterm_ends_the_service_cleanly(ledger, address):
    with serve_command(address) as (process, url):
        assert Site(ledger, url, None).get("/health", None).status == 200
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(60) == 0


def test_a_failed_commit_is_not_acknowledged(site, monkeypatch):
    def fail(*_):
        raise StorageError("no space left on device")

    with site.client(timeout=2) as client:
        agent = client.run("run").agent("analyst")
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="no space left"):
            patch.setattr("ledger.store.log.Log.commit", fail)
            agent.evidence("text", name="a")
        assert site.ledger.size == 0
        assert agent.evidence("text", name="a").index == 1


def _flipped(hashes):
    return [bytes([hashes[0][0] ^ 1]) + hashes[0][1:], *hashes[1:]]


@pytest.mark.parametrize(
    ("field", "spoil"),
    [
        ("path", _flipped),
        ("consistency", _flipped),
        ("indexes", lambda indexes: [index - 1 for index in indexes]),
        ("indexes", lambda indexes: [None] * len(indexes)),
        ("indexes", lambda indexes: indexes[1:]),
        ("checkpoint", lambda signed: signed.replace("\n5\n", "\n6\n")),
        ("checkpoint", lambda _: 5),
    ],
)
def test_the_client_refuses_a_wrong_answer(client, monkeypatch, field, spoil):
    agent, exchange = client.run("run").agent("analyst"), Transport._exchange
    agent.evidence("first")

    def spoiled(self, target, body):
        status, raw = exchange(self, target, body)
        answer = msgspec.msgpack.decode(raw)
        return status, msgspec.msgpack.encode({**answer, field: spoil(answer[field])})

    monkeypatch.setattr(Transport, "_exchange", spoiled)
    with pytest.raises(VerificationError), client.batch():
        handle = agent.evidence("second")
    assert handle.receipt is None


@pytest.mark.parametrize("records", [0, 1, 5], ids=["shorter", "as long", "longer"])
def test_a_client_notices_a_fork_in_a_later_process(tmp_path, records):
    first, second = tmp_path / "first", tmp_path / "second"
    with Ledger.create(first / "log") as ledger:
        token = make_token(ledger, **EVERYTHING)
    shutil.copytree(first, second)
    with Ledger.open(first / "log") as ledger, serving(ledger, tmp_path) as site, site.client(token) as client:
        client.run("run").agent("analyst").evidence("dropped later")
    with Ledger.open(second / "log") as fork, serving(fork, tmp_path) as site:
        for _ in range(records):
            fork.run("run").agent("analyst").evidence("another history")
        with pytest.raises(VerificationError) as refused:
            site.client(token)
    assert "Keep both signed checkpoints" in refused.value.__notes__[0]


def test_a_client_refuses_another_logs_key(site, tmp_path):
    with Ledger.create(tmp_path / "other", origin=site.ledger.origin) as other, pytest.raises(VerificationError):
        site.client(key=other.verifier_key)
