"""The route that finds runs, a page at a time."""

from __future__ import annotations

from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ledger.limits import MAX_LOOKUP, MAX_RUNS_LISTED
from ledger.lineage.runs import parse_where
from ledger.records.kinds.base import Count
from ledger.server.service.endpoint import Call, Endpoint, Query, data, with_post
from ledger.wire import ListedRun, RunsPage


class RunsQuery(Query):
    PRIVATE = ("subject", "where", "thread", "grep")

    sealed: bool | None = None
    agent: str | None = None
    name: str | None = None
    after: str | None = None
    before: str | None = None
    subject: str | None = None
    where: Annotated[list[str], Meta(max_length=MAX_LOOKUP)] = []  # noqa: RUF012
    thread: str | None = None
    grep: str | None = None
    newest_first: bool = False
    start: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_RUNS_LISTED)] = 100


def find_runs(call: Call) -> RunsPage:
    """List the runs that meet all criteria, as `ledger runs --json` does. `where` is a list of KEY=VALUE.

    `subject`, `where`, `thread` and `grep` look into text, and so need a POST, and a token that may read bodies.
    """
    query: RunsQuery = call.query
    criteria: Any = {**msgspec.structs.asdict(query), "where": parse_where(query.where)}
    del criteria["limit"]
    found = call.ledger.find_runs(**criteria)
    runs = [ListedRun(**run.as_json()) for run in islice(found, query.limit + 1)]
    following = runs.pop().number if len(runs) > query.limit else None
    return RunsPage(runs, following, list(map(str, found.warnings)), [each.code for each in found.warnings])


ENDPOINTS = with_post(Endpoint("GET", "/v1/runs/search", "proofs", find_runs, data(RunsPage), RunsQuery))
