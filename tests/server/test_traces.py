import gzip
import json

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ledger.server.service.traces import PROTOBUF
from tests.importers.helpers import TRACE, chat, request, said, sid, span
from tests.importers.test_conventions import ASK, BLIND, FULL, LOGS, agent
from tests.server.helpers import trace_a_chat


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def token(site):
    return site.token(import_as_anyone=True)


def exporter(site, token, **options):
    return OTLPSpanExporter(f"{site.url}/v1/traces", headers={"Authorization": f"Bearer {token}"}, **options)


def ended(trace=trace_a_chat):
    provider, kept = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    return trace(provider), kept.get_finished_spans()


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip, Compression.Deflate])
@pytest.mark.parametrize("processor", [BatchSpanProcessor, SimpleSpanProcessor])
def test_the_real_exporter(site, token, processor, compression):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor(exporter(site, token, compression=compression)))
    run = trace_a_chat(provider)
    provider.shutdown()
    [decision] = site.audit().records(run=run, kind="decision")
    assert (decision.agent, decision.content) == ("analyst", "Decline")
    assert [each.content for each in decision.linked("evidence")] == ["May I borrow?"]
    assert [
        each.content["span"] for each in site.ledger.records(run=run) if decision in each.linked("derived_from")
    ] == ["request"]


def test_a_repeat_adds_nothing_in_either_encoding(site, token):
    _, spans = ended()
    assert exporter(site, token).export(spans) == SpanExportResult.SUCCESS
    size = site.ledger.size
    assert exporter(site, token).export(spans) == SpanExportResult.SUCCESS
    assert site.post("/v1/traces", token, MessageToDict(encode_spans(spans))).json == {}
    assert site.ledger.size == size > 0


def test_attributes_of_every_type_survive_protobuf(site, token):
    values = {"count": 2**40, "ratio": 0.5, "flag": False, "list": [1, 2], "empty": "", "word": "größe"}

    def trace(provider):
        one = provider.get_tracer("test").start_span("odd", attributes={**values, "nan": float("nan"), "raw": b"\xff"})
        one.end()

    assert exporter(site, token).export(ended(trace)[1]) == SpanExportResult.SUCCESS
    site.ledger.run(site.ledger.runs()[0]).seal()
    [record] = [each for each in site.audit().records(kind="evidence") if not each.name.startswith("waiting/")]
    assert values.items() <= record.content["attributes"].items()


def test_json_with_hex_ids_and_a_span_after_the_seal(site, token):
    first = json.dumps(request(span(2, 1, chat([said("user", "Hello")], "Hi")))).encode()
    assert site.post("/v1/traces", token, gzip.compress(first), content_encoding="gzip").status == 200
    site.ledger.run(TRACE).seal()
    assert site.post("/v1/traces", token, request(span(1))).status == 200
    assert site.audit().runs() == [TRACE, f"{TRACE}+1"]


def test_spans_of_an_agent_beyond_the_token_are_refused_whole(site):
    _, spans = ended()
    token = site.token(agents=["reviewer"], import_as=["user", "unknown_service", None])
    assert exporter(site, token).export(spans) == SpanExportResult.FAILURE
    reply = site.post("/v1/traces", token, encode_spans(spans).SerializeToString(), content_type=PROTOBUF)
    assert (reply.status, reply.headers["content-type"]) == (403, PROTOBUF) and b"may not write as" in reply.body
    assert site.ledger.size == 0


@pytest.mark.parametrize(
    ("body", "media_type", "status"),
    [
        (b"", PROTOBUF, 200),
        (b"{}", "application/json", 200),
        (b"\xff\xff", PROTOBUF, 400),
        (b"[]", "application/json", 400),
        (b'{"resourceSpans":1}', "application/json", 400),
        (request(span(1), span(2, traceId="no id")), "application/json", 400),
        (b"{}", "text/plain", 415),
    ],
)
def test_empty_and_bad_exports_add_nothing(site, token, body, media_type, status):
    assert site.post("/v1/traces", token, body, content_type=media_type).status == status
    assert site.ledger.size == 0


def test_content_on_the_route_for_logs(site, token):
    assert site.post("/v1/traces", token, request(span(1, None, BLIND))).status == 200
    encoded = ParseDict(LOGS[0], ExportLogsServiceRequest())
    record = encoded.resource_logs[0].scope_logs[0].log_records[0]
    record.trace_id, record.span_id = bytes.fromhex(TRACE), bytes.fromhex(sid(1))
    assert site.post("/v1/logs", token, encoded.SerializeToString(), content_type=PROTOBUF).status == 200
    assert [site.post("/v1/logs", token, each).status for each in LOGS[1:]] == [200, 200]
    assert site.post("/v1/events", site.token(runs=True), [{"kind": "seal", "run": TRACE}]).status == 200
    [decision] = site.audit().records(run=TRACE, kind="decision")
    assert [each.content for each in decision.linked("evidence")] == ["Be brief", ASK]


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (b'{"doubleValue": NaN}', "nan"),
        (b'{"stringValue": "half \\ud83d"}', "half \\ud83d"),
        (b'{"stringValue": "half \xf0\x9f"}', "half \ufffd"),
        (b'{"intValue": "many"}', "many"),
        (b'{"arrayValue": 7}', {"arrayValue": 7}),
        (b'"bare"', "bare"),
    ],
)
def test_one_bad_attribute_does_not_cost_the_batch(site, token, value, kept):
    sent = json.dumps(request(span(2, 1, FULL), span(1, None, {"odd": "X"}))).encode()
    assert site.post("/v1/traces", token, sent.replace(b'{"stringValue": "X"}', value)).status == 200
    assert site.ledger.get((TRACE, sid(1))).content["attributes"] == {"odd": kept}
    assert site.ledger.get((TRACE, sid(2))).kind == "decision"


def test_a_letter_that_was_cut_in_protobuf_does_not_cost_the_batch(site, token):
    run, spans = ended()
    sent = encode_spans(spans).SerializeToString().replace(b"Decline", b"Decli\xf0\x9f")
    assert site.post("/v1/traces", token, sent, content_type=PROTOBUF).status == 200
    assert [each.content for each in site.audit().records(run=run, kind="decision")] == ["Decli\ufffd"]


def test_a_span_takes_no_agent_from_an_ancestor_that_its_token_may_not_name(site, token):
    limited = site.token(import_as=["user", "application", None])
    child = span(2, 1, chat([said("user", "Hello")], "Hi", agent=None))
    assert site.post("/v1/traces", limited, request(child)).status == 200
    assert site.post("/v1/traces", limited, request(span(3, 1, FULL))).status == 403
    assert site.post("/v1/traces", token, request(span(1, None, agent("manager")))).status == 200
    assert [each.agent for each in site.audit().records(run=TRACE, kind="decision")] == ["application"]
