import gzip
import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ledger.server.traces import PROTOBUF
from tests.importers.helpers import TRACE, chat, request, said, span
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
