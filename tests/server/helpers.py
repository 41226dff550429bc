import http.client
import json
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from opentelemetry.trace import use_span

from ledger import Client, Ed25519Signer
from ledger.recording.agent import Author
from ledger.recording.builder import Builder
from ledger.records.memory import MemoryView, StagedView
from ledger.server.service.app import Service
from ledger.server.service.listening import Listener
from ledger.server.service.tokens import issue_token
from ledger.wire import Grant
from tests.importers.helpers import chat, said

EVERYTHING = {"agents": ["analyst", "reviewer"], "runs": True, "bodies": True}


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.body)


def make_token(ledger, agents=(), import_as=(), **rights):
    return issue_token(ledger, Grant(frozenset(agents), frozenset(import_as), **rights))


class Site:
    """A running service, as its users see it."""

    def __init__(self, ledger, url, folder):
        self.ledger, self.url, self.folder = ledger, url, folder
        self.key = ledger.verifier_key

    def token(self, **grant):
        return make_token(self.ledger, **grant)

    def client(self, token=None, **options):
        options = {"key": self.key, "keys": self.folder / "host-keys", "timeout": 20, **options}
        return Client(options.pop("url", self.url), token=token or self.token(**EVERYTHING), **options)

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=20)

    def request(self, method, path, token, body=None, headers=None):
        connection = self.connect()
        try:
            sent = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request(method, path, body, {"Content-Type": "application/json", **sent, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.read(), response.headers)
        finally:
            connection.close()

    def get(self, path, token, **query):
        return self.request("GET", f"{path}?{urlencode(query)}", token)

    def post(self, path, token, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body, default=lambda raw: b64encode(raw).decode())
        return self.request("POST", path, token, body, {name.replace("_", "-"): v for name, v in headers.items()})

    def audit(self):
        return self.ledger.verify(self.key, cores=1)


@contextmanager
def serving(ledger, folder, tls=None, wrap=lambda service: service, listening=None, **limits):
    service = Service(ledger, **limits)
    listener = Listener(wrap(service), "127.0.0.1", 0, tls, **(listening or {}))
    thread = threading.Thread(target=listener.run)
    thread.start()
    site = Site(ledger, listener.url, folder)
    site.service, site.listener = service, listener
    try:
        yield site
    finally:
        listener.stop()
        thread.join()


@contextmanager
def serve_command(address, port=0):
    """Yield the process of `ledger serve` and its URL."""
    command = [sys.executable, "-m", "ledger", "serve", address, "--port", str(port), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def begin(site, token, length):
    """Send a request's head, and none of its body."""
    connection = site.connect()
    connection.request("POST", "/v1/events", None, {"Authorization": f"Bearer {token}", "Content-Length": str(length)})
    return connection


def signed(origin, record, agent="analyst", key=None, run="run", **options):
    """Return the request in which an agent that the log does not know yet sends what `record(author)` drafts."""
    key = key or Ed25519Signer.generate()
    builder = Builder(StagedView(MemoryView(origin)), lambda *_: key)
    record(Author(run, agent, builder.add, **options))
    builder.sign()
    added = builder.view.added
    return {"leaves": [e.leaf for e in added], "bodies": [builder.view.bodies.get(e.index) for e in added]}


def event(name, agent="analyst", **fields):
    return {"kind": "evidence", "run": "run", "name": name, "agent": agent, "content": f"text of {name}", **fields}


def trace_a_chat(provider, agent="analyst"):
    """Trace an agent's one model call, and return the trace's id."""
    tracer = provider.get_tracer("test")
    attributes = chat([said("user", "May I borrow?")], "Decline", agent)
    root = tracer.start_span("request", start_time=1)
    with use_span(root):
        tracer.start_span(
            "chat",
            attributes={key: each if isinstance(each, str) else json.dumps(each) for key, each in attributes.items()},
        ).end()
    root.end(2**62)
    return f"{root.get_span_context().trace_id:032x}"
