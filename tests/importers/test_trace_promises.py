"""The four promises, over every real trace."""

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode

from ledger import Ledger
from ledger.importers.traces import intake
from ledger.integrations.otel import LedgerSpanProcessor
from ledger.lineage.late_spans import LATE_SPANS
from tests.importers import promises

FILES = [
    *(f"traces/{name}" for name in ("otlp-crewai.jsonl.gz", "otlp-base64-array.json", "otlp-spec-example.json")),
    *(f"traces/{name}.json" for name in ("tempo-export", "jaeger-adk", "python-sdk-langgraph")),
    *(f"exports/langfuse-{name}.json" for name in ("adk", "crewai", "langgraph", "openai-agents", "other-download")),
    *(f"exports/langfuse-{name}.json" for name in ("pydantic-ai", "vercel")),
]


@pytest.fixture(scope="module", params=FILES)
def trace(request, data, tmp_path_factory):
    signals = promises.signals_of(data / request.param)
    with promises.by_file(tmp_path_factory.mktemp("trace"), signals) as ledger:
        yield signals, ledger


def test_no_file_is_left_out(data):
    found = {f"{path.parent.name}/{path.name}" for path in [*data.glob("traces/*.*"), *data.glob("exports/langfuse*")]}
    assert found - set(FILES) == {"traces/other-any-agent.json", "traces/other-strands.json"}


def test_nothing_is_dropped(trace):
    promises.check_nothing_is_dropped(trace[1], trace[0])


def test_no_false_independence(trace):
    promises.check_no_false_independence(trace[1])


def test_no_guessed_speaker(trace):
    promises.check_no_guessed_speaker(trace[1])


@pytest.mark.parametrize(("order", "settle"), [("ended", 0), ("reversed", 600), (1, 600)])
def test_otlp_in_any_batches_and_order_gives_the_files_result(trace, tmp_path, order, settle, monkeypatch):
    """A first batch with the root and some of the rest can look complete, unless the service lets traces settle."""
    monkeypatch.setattr(intake, "OUT_OF_ORDER", 600)
    monkeypatch.setattr(intake, "WITH_MISSING", 600)
    with promises.by_otlp(tmp_path, trace[0], order, settle) as ledger:
        assert promises.picture(ledger) == promises.picture(trace[1])


@pytest.mark.parametrize("order", ["reversed", 3])
def test_by_default_otlp_gives_the_files_result_or_says_that_spans_came_late(trace, tmp_path, order, monkeypatch):
    monkeypatch.setattr(intake, "OUT_OF_ORDER", 600)
    monkeypatch.setattr(intake, "WITH_MISSING", 600)
    with promises.by_otlp(tmp_path, trace[0], order) as ledger:
        found = promises.picture(ledger)
        assert found == promises.picture(trace[1]) or LATE_SPANS in found


def as_live(span):
    def context(span_id):
        return span_id and SpanContext(int(span.trace, 16), int(span_id, 16), is_remote=False)

    return ReadableSpan(
        span.name,
        context(span.id),
        context(span.parent),
        Resource({"service.name": span.service} if span.service else {}),
        span.attributes,
        [Event(each.name, each.attributes, each.time) for each in span.events],
        status=Status() if span.error is None else Status(StatusCode.ERROR, span.error),
        start_time=span.start,
        end_time=span.end,
        instrumentation_scope=InstrumentationScope(span.library or ""),
    )


def test_a_live_recording_gives_the_files_result(trace, tmp_path):
    """The processor cannot tell a parent that is missing from one in another process, so it has no gap for it."""
    by_id = {(span.trace, span.id): span for span in trace[0]}
    if any(span.parent and (span.trace, span.parent) not in by_id for span in trace[0]):
        return check_same_decisions(trace, tmp_path, by_id)
    with replayed(tmp_path, by_id) as ledger:
        assert promises.picture(ledger) == promises.picture(trace[1])


def check_same_decisions(trace, folder, by_id):
    with replayed(folder, by_id) as ledger:
        live, file = (
            {name: (each[1], each[4]) for name, each in promises.picture(one).items() if each[0] == "decision"}
            for one in (ledger, trace[1])
        )
        assert live == file


def replayed(folder, by_id):
    def depth(span):
        return 0 if span is None else 1 + depth(by_id.get((span.trace, span.parent)))

    moments = [((span.start, 1, depth(span), span.id), "on_start", span) for span in by_id.values()]
    moments += [((span.end, 2, -depth(span), span.start), "on_end", span) for span in by_id.values()]
    ledger = Ledger.create(folder / "live")
    with LedgerSpanProcessor(ledger) as processor:
        moments.sort(key=lambda moment: moment[0])
        for number, (when, hook, span) in enumerate(moments):
            getattr(processor, hook)(as_live(span))
            if moments[number + 1 :] and moments[number + 1][0][0] > when[0]:
                processor._write_ended(everything=False)  # as the worker does
    return ledger
