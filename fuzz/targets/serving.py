"""What the service and its client read from each other."""

import asyncio
import itertools
import json
import re
from base64 import b64encode
from unittest.mock import patch
from urllib.parse import urlencode

import msgspec
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fuzz.targets.importing import spans
from fuzz.targets.support import dump, target
from ledger import (
    Client,
    InputError,
    Ledger,
    VerificationError,
    wire,
)
from ledger.client.transport import Transport
from ledger.server.service.app import Service
from tests.forge import ORIGIN
from tests.importers.test_conventions import LOGS
from tests.server.helpers import event, make_token, signed
from tests.support import record_loan


class LocalService:
    """Calls the service in this process, with no socket."""

    def __init__(self, folder):
        self.ledger = Ledger.create(folder / "served", origin=ORIGIN)
        record_loan(self.ledger)
        self.token = make_token(self.ledger, ["analyst", "remote"], import_as_anyone=True, runs=True, bodies=True)
        self._service, self._loop = Service(self.ledger), asyncio.new_event_loop()

    def ask(self, target, body, media_type=wire.JSON):
        path, _, query = target.partition("?")
        headers = [(b"authorization", f"Bearer {self.token}".encode()), (b"content-type", media_type.encode())]
        scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path, "headers": headers}
        sent = []

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        self._loop.run_until_complete(self._service({**scope, "query_string": query.encode()}, receive, send))
        return sent[0]["status"], sent[1]["body"]


@target()
def requests(folder):
    """An input is `{"path", "query", "body"}` with its leaves and bodies as text, or else raw bytes for every route."""
    service = LocalService(folder)

    def calls(data):
        try:
            given = json.loads(data)
            body = given.get("body")
            for key in {"leaves", "bodies"} & set(body if given["path"] == "/v1/records" else ()):
                body[key] = [each.encode() if isinstance(each, str) else each for each in body[key]]
            query = urlencode(given.get("query", {}))
            return [(f"{given['path']}?{query}".encode().decode(), None if body is None else dump(body), wire.JSON)]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            packed = [(path, data, wire.MSGPACK) for path in ("/v1/records", "/v1/lookup")]
            return [*packed, ("/v1/traces", data, "application/x-protobuf"), ("/v1/events", data, wire.JSON)]

    def check(data):
        answers = [service.ask(*call) for call in calls(data)]
        assert all(status < 500 for status, _ in answers), answers
        return any(status == 200 for status, _ in answers)

    submitted = signed(
        ORIGIN, lambda author: (author.evidence("x", name="e"), author.decide("Yes", evidence="e")), "remote"
    )
    as_text = {key: [each and each.decode() for each in values] for key, values in submitted.items()}
    lookup = {"names": [["loan", "score"]], "bodies": True, "since": 2}
    record = {"run": "loan", "record": "verdict"}
    seeds = [
        {"path": "/v1/records", "body": {**as_text, "since": 1, "receipts": True}},
        {"path": "/v1/lookup", "body": lookup},
        {"path": "/v1/lookup", "body": {"run": "loan", "prefix": "r", "start": 1}},
        {"path": "/v1/events", "query": {"receipts": "false"}, "body": [event("e", run="events")]},
        {"path": "/v1/traces", "body": spans()},
        {"path": "/v1/logs", "body": LOGS[0]},
        {"path": "/v1/consistency", "query": {"since": 1, "size": 5}},
        {"path": "/v1/inclusion", "query": {"index": 1, "size": 5}},
        *({"path": path, "query": record} for path in ("/v1/proof", "/v1/receipt", "/v1/record")),
        {"path": "/v1/runs", "query": {"where": "a=1", "subject": "customer-88", "after": "2026-01-01"}},
        *({"path": path} for path in ("/v1/log", "/tile/0/000.p/3", "/tile/entries/000.p/3")),
    ]
    return [*map(dump, seeds), msgspec.msgpack.encode(submitted), msgspec.msgpack.encode(lookup)], check


@target()
def protobuf_requests(folder):
    service = LocalService(folder)

    def check(data):
        answers = [service.ask(path, data, "application/x-protobuf") for path in ("/v1/traces", "/v1/logs")]
        assert all(status < 500 for status, _ in answers), answers
        return any(status == 200 for status, _ in answers)

    def packed(value, shape):
        """Protobuf's own JSON has ids in base64."""
        text = re.sub(r'(?<=Id": ")\w+', lambda found: b64encode(bytes.fromhex(found[0])).decode(), json.dumps(value))
        return Parse(text, shape()).SerializeToString()

    return [
        packed(spans(), ExportTraceServiceRequest),
        *(packed(each, ExportLogsServiceRequest) for each in LOGS),
    ], check


@target(InputError, VerificationError)
def answers(folder):
    """An input gives, by route, the fields that replace those of the service's true answer to a client."""
    service, counter, real = LocalService(folder), itertools.count(), {}
    shapes = {"/v1/log": wire.Described, "/v1/lookup": wire.LookedUp, "/v1/records": wire.Appended}

    def check(data):
        def exchange(_, target, body):
            status, raw = service.ask(target, body, wire.MSGPACK)
            path = target.partition("?")[0]
            if status != 200:
                return status, raw
            real[path] = json.loads(raw)
            try:
                changed = dump({**real[path], **json.loads(data).get(path, {})})
                return status, msgspec.msgpack.encode(
                    msgspec.json.decode(changed, type=shapes.get(path, wire.HashPath))
                )
            except (ValueError, TypeError, AttributeError, RecursionError):
                return status, data

        options = {"key": service.ledger.verifier_key, "token": service.token, "keys": folder / "keys"}
        with patch.object(Transport, "_exchange", exchange), Client("https://service.invalid", **options) as client:
            run = client.run(f"run-{next(counter)}")
            with run.batch():
                run.agent("remote").decide("Yes", evidence=[("loan", "score")])
                return run.seal()

    check(b"{}")
    moving = ("checkpoint", "consistency", "path")
    return [
        b"{}",
        *(dump({path: {key: value}}) for path in real for key, value in real[path].items() if key not in moving),
    ], check
