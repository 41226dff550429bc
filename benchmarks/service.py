"""Recording 1 KB records through `ledger serve` on loopback, against the same work on an embedded ledger.

The service is a process of its own, and shares the machine's cores with this one, which sends the load.
"""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import msgspec
import uvloop

from benchmarks.harness import Row, medians, rate, texts, timed
from benchmarks.recording import BATCH, batches, fresh, ours, record_batches, record_singly
from ledger import Client, Ed25519Signer, Ledger
from ledger.recording.agent import Author
from ledger.recording.builder import Builder
from ledger.records.memory import MemoryView, StagedView
from ledger.server.service.tokens import issue_token
from ledger.wire import MSGPACK, Grant, Submit

CONNECTIONS = 64
ORIGIN = "example.com/benchmark"


@contextmanager
def service(folder, address=None):
    """Yield the address of a ledger, by default a new one, its service's URL, its key and a token."""
    address = address or fresh(folder)
    with Ledger.create(address, origin=ORIGIN, exist_ok=True) as ledger:
        token = issue_token(ledger, Grant(frozenset(["analyst"]), bodies=True))
    command = [sys.executable, "-m", "ledger", "serve", str(address), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            started = json.loads(process.stdout.readline())
            yield address, started["url"], started["key"], token
        finally:
            process.terminate()


def through_client(folder, record):
    def measure():
        with service(folder) as (_, url, key, token), Client(url, key=key, token=token, keys=fresh(folder)) as client:
            return timed(lambda: record(client))

    return measure


def signed(items, size=1):
    """Return a request's body for each `size` items, after a first one that registers the agent's key."""
    key = Ed25519Signer.generate()
    builder = Builder(view := StagedView(MemoryView(ORIGIN)), lambda *_: key)
    requests = []
    for number, batch in enumerate([["start"], *batches(items, size)]):
        before = view.size
        author = Author(f"run-{number % CONNECTIONS}", "analyst", builder.add)
        for text in batch:
            author.evidence(text)
        builder.sign()
        added = view.added[before:]
        submit = Submit([entry.leaf for entry in added], [view.bodies.get(entry.index) for entry in added])
        requests.append(msgspec.msgpack.encode(submit))
    return requests


class Sender(asyncio.Protocol):
    """Sends its next request when the last is answered. An HTTP library would take most of a core from the service."""

    def __init__(self, requests):
        self.requests = iter(requests)
        self.done = asyncio.get_running_loop().create_future()
        self.received = b""

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        if request := next(self.requests, None):
            self.transport.write(request)
        else:
            self.done.set_result(None)
            self.transport.close()

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(self.received)
            self.received = b""
            self.send()

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(error or ConnectionError())


def send(url, shares):
    async def connection(requests):
        parts = urlsplit(url)
        _, sender = await asyncio.get_running_loop().create_connection(
            lambda: Sender(requests), parts.hostname, parts.port
        )
        await sender.done

    async def main():
        await asyncio.gather(*map(connection, shares))

    uvloop.run(main())


def over_connections(folder, items, size, connections):
    bodies = signed(items, size)

    def measure():
        with service(folder) as (address, url, _, token):
            head = (
                f"POST /v1/records HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n"
                f"content-type: {MSGPACK}\r\naccept: {MSGPACK}\r\ncontent-length: %d\r\n\r\n"
            ).encode()
            first, *requests = [head % len(body) + body for body in bodies]
            send(url, [[first]])
            seconds = timed(lambda: send(url, [requests[n::connections] for n in range(connections)]))
        with Ledger.open(address, readonly=True) as ledger:
            assert ledger.size == 2 + len(items) + len(bodies)  # the key, the first record, and a signature a request
        return seconds

    return measure


def rows(folder):
    many = texts(50_000)
    for work, linked in (("batches of 1,000 over HTTP", False), ("batches of 1,000 over HTTP, one link each", True)):

        def record(sink, linked=linked):
            record_batches(sink.run("run"), many, linked)

        remote, embedded = medians(through_client(folder, record), ours(folder, record))
        yield Row(work, rate(len(many), remote), f"embedded: {rate(len(many), embedded)}", embedded / remote, 0.5)

    remote, embedded = medians(
        over_connections(folder, many, BATCH, 4), ours(folder, lambda ledger: record_batches(ledger.run("run"), many))
    )
    work = "the ceiling of one log: 4 connections, pre-signed batches of 1,000"
    yield Row(work, rate(len(many), remote), f"embedded: {rate(len(many), embedded)}", embedded / remote)

    few = texts(12_800)
    together, embedded, alone = medians(
        over_connections(folder, few, 1, CONNECTIONS),
        ours(folder, lambda ledger: record_singly(ledger.run("run"), few)),
        through_client(folder, lambda client: record_singly(client.run("run"), few[::8])),
    )
    against = f"embedded, one caller: {rate(len(few), embedded)}"
    work = f"{CONNECTIONS} connections, one pre-signed record a request"
    yield Row(work, rate(len(few), together), against, embedded / together, 2)
    yield Row("one client, one durable call each", rate(len(few), 8 * alone), against, embedded / (8 * alone))
