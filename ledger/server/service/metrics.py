"""Prometheus metrics. No label holds anything that a caller chose."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from math import inf
from time import monotonic

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import Response

from ledger.api.ledger import Ledger
from ledger.engine.status import Status
from ledger.server.service.endpoint import Call
from ledger.server.service.intake import Intake

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_QUICK_SECONDS = 0.1


class _StatusGauges(Collector):
    """What `ledger status` says. A large ledger's is reused for a while, so that it takes a tenth of a core at most."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._kept: tuple[float, Status] | None = None  # and until when

    def _status(self) -> Status:
        began, kept = monotonic(), self._kept
        if kept and began < kept[0]:
            return kept[1]
        status = self._ledger.status()
        took = monotonic() - began
        self._kept = (began + 10 * took, status) if took > _QUICK_SECONDS else None
        return status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._status()
        for name, meaning, value in (
            ("disk_bytes", "Space that the store takes.", status.disk_bytes),
            ("free_disk_bytes", "Space that is left for it.", status.free_disk_bytes),
            ("runs", "Runs in the log.", status.runs),
            ("open_runs", "Runs that are not sealed.", status.open_runs),
            ("oldest_open_age_seconds", "Since the oldest of those began.", status.oldest_open_age or 0),
            ("gaps", "Records that say that something is missing.", status.gaps),
            ("unfinished_erasures", "Notices whose text may still be in the store.", status.unfinished_erasures),
            ("anchor_age_seconds", "Since the last cosignature or time stamp.", _never(status.anchor_age)),
            ("monitor_age_seconds", "Since a monitor's last statement.", _never(status.monitor_age)),
            ("backup_age_seconds", "Since the last backup.", _never(status.backup_age)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"ledger_{name}", meaning, value)


def _never(age: float | None) -> float:
    """What never happened is infinitely old, so that an alert on its age fires."""
    return inf if age is None else age


class Metrics:
    def __init__(self, ledger: Ledger, intake: Intake) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_StatusGauges(ledger))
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
