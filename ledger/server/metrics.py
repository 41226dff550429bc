"""Prometheus metrics. No label holds anything that a caller chose."""

from __future__ import annotations

from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.responses import Response

from ledger.api.ledger import Ledger
from ledger.server.endpoint import Call
from ledger.server.intake import Intake

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, ledger: Ledger, intake: Intake) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        for name, meaning, read in (
            ("ledger_log_size", "Leaves in the log.", lambda: ledger.size),
            ("ledger_http_requests_in_flight", "Admitted requests that are not yet answered.", lambda: intake.requests),
            ("ledger_http_held_bytes", "Bytes of those requests.", lambda: intake.held),
        ):
            Gauge(name, meaning, registry=registry).set_function(read)
        seconds = Histogram(
            "ledger_http_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_SECONDS
        )
        self.timer = cache(seconds.labels)

    def get_metrics(self, _: Call) -> Response:
        """Get metrics in the Prometheus text format."""
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
