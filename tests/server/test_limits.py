"""One caller cannot take the service or a witness from the others. Every server here is the test's own."""

import contextlib
import gzip
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ledger.limits import MAX_HEAD_BYTES, MAX_REQUEST_LEAVES, MiB
from ledger.server.service.values import embedded_values, json_values, protobuf_values
from ledger.server.witness import WitnessServer
from tests.server.helpers import EVERYTHING, begin, event, serving, signed, until


@pytest.fixture
def dial():
    """Connects to a URL and sends some bytes."""
    with contextlib.ExitStack() as opened:

        def connect(url, data=b""):
            peer = opened.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20))
            with contextlib.suppress(ConnectionError):
                peer.sendall(data)
            return peer

        yield connect


def rest(peer):
    """Return all that comes until the server closes the connection."""
    received = b""
    with contextlib.suppress(ConnectionError):
        while data := peer.recv(MiB):
            received += data
    return received


@pytest.fixture(params=["service", "witness"])
def start(request, ledger, tmp_path):
    """Starts either server, and returns its URL and its connections."""
    with contextlib.ExitStack() as running:

        def start(seconds=30, most=100):
            if request.param == "service":
                listening = {"wait_seconds": seconds, "max_connections": most}
                server = running.enter_context(serving(ledger, tmp_path, listening=listening)).listener
            else:
                server = running.enter_context(WitnessServer(tmp_path / "w", ledger.verifier_key, name="w"))
                server.wait_seconds, server.connections.most = seconds, most
            return server.url, server.connections

        yield start


ASK = b"GET /absent HTTP/1.1\r\nConnection: close\r\n"
ANSWERED = (b"HTTP/1.1 401", b"HTTP/1.1 404")


@pytest.mark.parametrize("headers", [1, 60])
def test_a_head_may_have_64_kib(start, dial, headers):
    url, _ = start()
    lines = ASK + (b"X-A: " + b"a" * 1_000 + b"\r\n") * (headers - 1) + b"X-B: "
    for extra, statuses in ((0, ANSWERED), (1, b"HTTP/1.1 431")):
        head = lines.ljust(MAX_HEAD_BYTES - 4 + extra, b"b") + b"\r\n\r\n"
        assert rest(dial(url, head)).startswith(statuses)


def test_a_connection_that_sends_no_whole_head_is_closed(start, dial):
    url, connections = start(seconds=0.2)
    silent, begun, dripping = dial(url), dial(url, ASK), dial(url, ASK + b"X-A: ")

    def is_closed():
        try:
            dripping.sendall(b"a")
        except ConnectionError:
            return True

    until(is_closed)
    assert (rest(silent), rest(begun)) == (b"", b"")
    until(lambda: not len(connections))


def test_silent_connections_give_way_to_a_new_one(start, dial):
    url, connections = start(most=8)
    silent = [dial(url, ASK * (number % 2)) for number in range(40)]
    assert rest(dial(url, ASK + b"\r\n")).startswith(ANSWERED)
    assert len(connections) <= 8 and [rest(each) for each in silent[:32]] == [b""] * 32


def test_a_witness_does_not_wait_for_a_body_for_ever(ledger, tmp_path, dial):
    with WitnessServer(tmp_path / "w", ledger.verifier_key, name="w") as witness:
        witness.wait_seconds = 0.1
        assert rest(dial(witness.url, b"POST /add-checkpoint HTTP/1.1\r\nContent-Length: 9\r\n\r\nold")) == b""


def test_later_heads_and_unwanted_bodies_are_timed_too(ledger, tmp_path, dial):
    with serving(ledger, tmp_path, listening={"wait_seconds": 0.2}) as site:
        for head in (b"GET /health HTTP/1.1\r\n\r\n", b"POST /v1/events HTTP/1.1\r\nContent-Length: 99\r\n\r\n"):
            peer = dial(site.url, head)
            until(lambda peer=peer: peer.recv(MiB).endswith(b"}"))
            peer.sendall(b"GET /hea")
            assert rest(peer) == b""


def test_trailers_and_pipelined_requests_do_not_pile_up(site, dial):
    head = f"POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {site.token(**EVERYTHING)}\r\n".encode()
    peer = dial(site.url, head + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n0\r\n" + b"X-A: a\r\n" * 20_000)
    assert b"200 OK" not in rest(peer)
    assert rest(dial(site.url, b"GET /health HTTP/1.1\r\n\r\n" * 1_000)).count(b"200 OK") == 1


def test_an_answer_that_is_not_read_counts_against_its_token_and_is_dropped(ledger, tmp_path, dial):
    ledger.run("run").agent("analyst").evidence("x" * 12 * MiB, name="large")
    with serving(ledger, tmp_path, max_request_bytes=MiB, listening={"wait_seconds": 2}) as site:
        token, other = site.token(bodies=True), site.token(bodies=True)
        ask = f"GET /v1/record?run=run&record=large HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n"
        peer = dial(site.url, ask.encode())
        assert peer.recv(12) == b"HTTP/1.1 200"
        assert [site.get("/checkpoint", each).status for each in (token, other)] == [429, 200]
        until(lambda: not site.service.intake.requests)
        assert len(rest(peer)) < 12 * MiB
        assert len(site.get("/v1/record", token, run="run", record="large").json["content"]) == 12 * MiB


@pytest.mark.parametrize(("length", "stalls"), [(100_000, 2), (10, 8)], ids=["bytes", "requests"])
def test_stalled_uploads_take_only_their_tokens_share(ledger, tmp_path, length, stalls):
    with serving(ledger, tmp_path, max_request_bytes=100_000, max_requests=16) as site:
        tokens, stalled = [site.token(**EVERYTHING) for _ in range(3)], []
        for token, count in zip(tokens, (stalls, stalls // 2), strict=False):
            stalled += [begin(site, token, length) for _ in range(count)]
            until(lambda stalled=stalled: site.service.intake.requests == len(stalled))
            assert site.post("/v1/events", token, [event("a")]).status == 429
        assert site.post("/v1/events", tokens[2], [event("a")]).status == 200
        for connection in stalled:
            connection.close()
        until(lambda: (site.service.intake.requests, site.service.intake.held) == (0, 0))


def test_slow_queries_take_only_their_tokens_threads(site, monkeypatch):
    slow, other, go_on = site.token(proofs=True), site.token(proofs=True), threading.Event()
    monkeypatch.setattr(type(site.ledger), "runs", lambda *_, **__: go_on.wait(30) and [])
    with ThreadPoolExecutor(12) as pool:
        replies = [pool.submit(site.get, "/v1/runs", slow) for _ in range(12)]
        until(lambda: site.service.intake.requests == 12)
        status = site.get("/checkpoint", other).status
        go_on.set()
    assert {status, *(each.result().status for each in replies)} == {200}


@pytest.fixture
def few_values(site):
    site.service.intake.max_values = 1_000
    return site.token(**EVERYTHING)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_every_route_counts_the_values_of_json(site, few_values, pack):
    encoding = "identity" if pack is bytes else "deflate"
    for path in [each.path for each in site.service.endpoints if each.takes]:
        reply = site.post(path, few_values, pack(json.dumps({"a": [{}] * 1_000}).encode()), content_encoding=encoding)
        assert reply.status == 413 and "1,000 keys and values" in reply.json["error"], path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32-be"])
def test_values_count_and_text_does_not(site, few_values, encoding):
    def post(content):
        text = json.dumps(event("a", source='\u4e22 \\" \\', content=content), ensure_ascii=False)
        return site.post("/v1/events", few_values, text.encode(encoding)).status

    assert (post([0] * 1_000), post(json.dumps([{"a": "b"}] * 1_000))) == (413, 200)


@pytest.mark.parametrize("place", ["content", "metadata"])
def test_the_values_in_signed_bodies_count(site, few_values, place):
    def post(value):
        request = signed(site.ledger.origin, lambda author: author.evidence(**{"content": "a", place: value}))
        return site.post("/v1/records", few_values, msgspec.msgpack.encode(request), content_type="application/msgpack")

    assert (post({"a": [0] * 9_000}).status, post({"a": "0," * 9_000}).status) == (413, 200)


def test_an_answer_has_only_so_many_receipts(site, monkeypatch):
    monkeypatch.setattr("ledger.server.service.writing.MAX_REQUEST_RECEIPTS", 2)
    token, events = site.token(**EVERYTHING), [event(name) for name in "abc"]
    leaves = {**signed(site.ledger.origin, lambda author: author.evidence("a")), "receipts": True}
    assert [
        site.post(path, token, body).status for path, body in {"/v1/events": events, "/v1/records": leaves}.items()
    ] == [413] * 2
    assert site.ledger.size == 0
    assert site.post("/v1/events?receipts=false", token, events).status == 200


def test_messagepack_lists_are_bounded(site, few_values):
    for path, request in {
        "/v1/records": {"leaves": [b""], "bodies": [None] * (MAX_REQUEST_LEAVES + 1)},
        "/v1/lookup": {"names": [["", ""]] * 5_000},
    }.items():
        reply = site.post(path, few_values, msgspec.msgpack.encode(request), content_type="application/msgpack")
        assert reply.status == 400 and "length <=" in reply.json["error"]


@pytest.mark.parametrize("hidden", [False, True], ids=["fields", "JSON in an attribute"])
def test_the_values_in_spans_count(site, few_values, hidden):
    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add(trace_id=b"t" * 16, span_id=b"s" * 8)
    for _ in range(1 if hidden else 1_000):
        span.attributes.add(key="gen_ai.input.messages").value.string_value = json.dumps([{}] * 1_000 * hidden)
    reply = site.post("/v1/traces", few_values, request.SerializeToString(), content_type="application/x-protobuf")
    assert reply.status == 413


def test_the_fields_of_protobuf_are_counted():
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for _ in range(100):
        spans.add(name="x" * 5_000, start_time_unix_nano=1, kind=2, flags=1).attributes.add().value.double_value = 1
    data = request.SerializeToString()
    assert [protobuf_values(data, request.DESCRIPTOR, most) for most in (10_000, 50)] == [2 + 100 * 8, 51]


def _values(value):
    inside = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(_values, inside))


TEXT = st.text('"\\,:[{a\u4e22', max_size=5)


@given(st.recursive(TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12))
def test_a_count_is_never_too_low(value):
    text, count = json.dumps(value, ensure_ascii=False), _values(value)
    assert count - 1 <= json_values(text.encode()) <= 2 * count
    assert count - 1 <= embedded_values("".join(f"\\u{ord(letter):04x}" for letter in text).encode())


def test_compressed_data_is_read_whole_or_refused(site, few_values):
    lines = [gzip.compress(json.dumps(event(name, content="x" * 3 * MiB)).encode() + b"\n") for name in "ab"]
    for damaged in (lines[0][:-1], lines[0] + b"\0" * 99, gzip.compress(lines[0])):
        assert site.post("/v1/events", few_values, damaged).status == 400
    assert site.post("/v1/events", few_values, gzip.compress(b"") * 70_000).status == 413
    assert len(site.post("/v1/events", few_values, b"".join(lines)).json["records"]) == 2
