"""The routes that answer as the commands' `--json` does. They give the operator's word: a proof file is the proof."""

from __future__ import annotations

from typing import Any

from ledger.lineage.queries import Queries
from ledger.lineage.source import Source
from ledger.records.view import Entry
from ledger.server.service.endpoint import Call, Endpoint, Query, data, with_post
from ledger.server.service.reading import RecordQuery
from ledger.store.view import StoredView


class _WithheldView(StoredView):
    def stored_body(self, entry: Entry) -> None:
        return None


class _WithoutText(Queries):
    def __init__(self, view: StoredView) -> None:
        self._view = _WithheldView(view.origin, view.snapshot)

    def _source(self) -> Source:
        return Source(self._view)


def _as_granted(call: Call) -> Queries:
    """An answer may quote text. So a token that may not read bodies asks a log in which all are withheld."""
    return call.ledger if call.grant.bodies else _WithoutText(call.engine.view())


class RunQuery(Query):
    run: str


class ScopeQuery(RunQuery):
    record: str | None = None


class DisputeQuery(RecordQuery):
    evidence: str
    evidence_run: str | None = None


class ImpactQuery(Query):
    PRIVATE = ("source", "grep")

    run: str | None = None
    record: str | None = None
    agent: str | None = None
    source: str | None = None
    grep: str | None = None


class TraceQuery(ScopeQuery):
    PRIVATE = ("value",)

    value: str | None = None


def get_dispute(call: Call) -> dict[str, Any]:
    """Say whether the decision `record` rested on `evidence`."""
    query: DisputeQuery = call.query
    evidence = query.evidence if query.evidence_run is None else (query.evidence_run, query.evidence)
    return _as_granted(call).dispute(query.record, evidence, run=query.run).as_json()


def get_attribution(call: Call) -> dict[str, Any]:
    """Get the attribution verdict of a run, or of one record and what it rests on."""
    return call.ledger.attribution(call.query.run, record=call.query.record).as_json()


def get_lineage(call: Call) -> dict[str, Any]:
    """Get the verdict on whether the evidence of a run's decisions has outlived compression and erasure."""
    return call.ledger.lineage(call.query.run).as_json()


def get_argument(call: Call) -> dict[str, Any]:
    """Get a run's argument, or the chain that leads to one record. It quotes recorded text."""
    return call.ledger.argument(call.query.run).as_json(call.query.record)


def get_blame(call: Call) -> dict[str, Any]:
    """Say who contributed what, upstream of a record. Lines and diffs need a token that may read bodies."""
    return _as_granted(call).blame(call.query.record, run=call.query.run).as_json()


def get_impact(call: Call) -> dict[str, Any]:
    """Get all that is downstream of a record or an agent.

    `source` or `grep` starts from every copy of a document, which needs a POST, and a token that may read bodies.
    """
    query: ImpactQuery = call.query
    start = {"run": query.run, "agent": query.agent, "source": query.source, "grep": query.grep}
    return _as_granted(call).impact(query.record, **start).as_json()


def get_trace(call: Call) -> dict[str, Any]:
    """Say where each value in a record or a run came from. It quotes recorded text. `value` needs a POST."""
    return call.ledger.trace(call.query.run, call.query.record, value=call.query.value).as_json()


_OBJECT = data(dict[str, Any])

ENDPOINTS = [
    Endpoint("GET", "/v1/dispute", "proofs", get_dispute, _OBJECT, DisputeQuery),
    Endpoint("GET", "/v1/attribution", "proofs", get_attribution, _OBJECT, ScopeQuery),
    Endpoint("GET", "/v1/lineage", "proofs", get_lineage, _OBJECT, RunQuery),
    Endpoint("GET", "/v1/blame", "proofs", get_blame, _OBJECT, RecordQuery),
    *with_post(Endpoint("GET", "/v1/impact", "proofs", get_impact, _OBJECT, ImpactQuery)),
    *with_post(Endpoint("GET", "/v1/trace", "bodies", get_trace, _OBJECT, TraceQuery)),
    Endpoint("GET", "/v1/argument", "bodies", get_argument, _OBJECT, ScopeQuery),
]
