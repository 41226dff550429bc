"""An exception at any point of the span processor and of the intake, as a signal handler raises it."""

import json
import random
import time

import pytest
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, get_value
from opentelemetry.sdk.trace import TracerProvider

from ledger.importers import import_otlp
from ledger.integrations.otel import LedgerSpanProcessor
from tests.faults.host import Interrupter, TimeLimit, on_another_thread
from tests.faults.test_host import POINTS
from tests.importers.helpers import chat, of_kind, records, request, said, span

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupters(live, *files):
    """Yield one for each of some points in these files that `live` passes."""
    live(Interrupter())  # so that modules are loaded
    live(survey := Interrupter())
    chance = random.Random(1)
    points = [point for point in survey.first_and_last_passes() if point[0][0].endswith(files)]
    for point in points if POINTS == "all" else chance.sample(points, int(POINTS or 40)):
        print(point)
        yield Interrupter(point, chance.choice([KeyboardInterrupt, TimeLimit]))


def test_the_processor_goes_on_and_has_the_call_or_a_gap(ledger, monkeypatch):
    monkeypatch.setattr("ledger.integrations.otel._LINGER_SECONDS", 5)

    def live(interrupter):
        run, provider = f"run-{time.monotonic_ns()}", TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(processor := LedgerSpanProcessor(ledger, run))
        started = []

        def call(answer):
            fields = chat([said("user", "May I?")], answer).items()
            attributes = {key: value if isinstance(value, str) else json.dumps(value) for key, value in fields}
            begun = provider.get_tracer("test").start_span("chat", attributes=attributes)
            started.append(answer)
            begun.end()
            return processor.force_flush() or True

        interrupter.run(lambda: call("No"))
        assert not get_value(_SUPPRESS_INSTRUMENTATION_KEY)
        on_another_thread(lambda: call("Yes") and (processor.shutdown() or True))
        processor._worker.wake()
        found = records(ledger, run)
        answers = [each.content for each in of_kind(found, "decision")]
        assert answers == started or (answers == ["Yes"] and of_kind(found, "gap"))

    for interrupter in interrupters(live, "otel.py", "worker.py"):
        live(interrupter)


def test_a_seal_maps_what_an_interrupted_request_left_raw(ledger):
    def live(interrupter):
        trace = f"{time.monotonic_ns():032x}"
        call = request(span(2, 1, chat([said("user", "May I?")], "No"), traceId=trace))
        interrupter.run(lambda: import_otlp(ledger, call))
        has_landed = trace in ledger.runs()
        on_another_thread(lambda: has_landed or import_otlp(ledger, call))
        on_another_thread(ledger.run(trace).seal)
        assert [each.content for each in of_kind(records(ledger, trace), "decision")] == ["No"]

    for interrupter in interrupters(live, "intake.py", "worker.py"):
        live(interrupter)
