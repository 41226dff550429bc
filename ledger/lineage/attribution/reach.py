"""Blame and impact: all that is upstream of a record, and all that is downstream."""

from typing import Any

from ledger.errors import InputError
from ledger.lineage.attribution.faults import affected
from ledger.lineage.attribution.history import StepHistory, attributed
from ledger.lineage.attribution.signed import Attributed, Signatures
from ledger.lineage.caveats import (
    Caveat,
    Code,
    Result,
    link_doubts,
)
from ledger.lineage.reading import RunRef, find_record, run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.lineage.walk import downstream, require_links, upstream
from ledger.records.handle import Ref
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.view import Entry, LogView


class Blame(Result):
    """All that a record rests on. `records` are in log order and end with itself. Evidence has no `history`."""

    records: list[Attributed]
    history: StepHistory | None

    def as_json(self) -> dict[str, Any]:
        history = self.history.as_json() if self.history else {}
        return {"records": [record.brief() for record in self.records], **history, **self.limits_json()}


class Impact(Result):
    """All that rests on the `sources`. `records` has the decisions first, and none of the sources.

    Those in `corrected` depend on the sources only through a correction, so a quarantine would not halt them.
    """

    sources: list[Recorded]
    records: list[Recorded]
    corrected: set[Recorded]

    @property
    def decisions(self) -> list[Recorded]:
        return [record for record in self.records if record.kind == "decision"]

    def as_json(self) -> dict[str, Any]:
        return {
            "records": [{**record.brief(), "corrected": record in self.corrected} for record in self.records],
            "sources": [record.brief() for record in self.sources],
            **self.limits_json(),
        }


def _contribution(entry: Entry) -> Entry:
    if entry.record.kind not in CITABLE:
        raise InputError(f"{entry} is not one of: {', '.join(sorted(CITABLE))}")
    return entry


def targeted(view: LogView, record: Ref | None, run: RunRef | None, agent: str | None) -> list[Entry]:
    """Return one record, or an agent's contributions in `run` or in all runs."""
    run = None if run is None else run_name(run)
    if record is not None and agent is None:
        return [_contribution(find_record(view, record, run))]
    if agent is None or record is not None:
        raise InputError("name either a record or an agent")
    if not isinstance(agent, str):
        raise InputError(f"give the agent's name as text, not {agent!r:.80}")
    if run is not None:
        view.require_run(run)
    candidates = view.by_agent(agent) if run is None else view.run_entries(run)
    found = [entry for entry in candidates if entry.record.agent == agent and entry.record.kind in CITABLE]
    if not found:
        raise view.not_found(f"agent {agent!r:.300} has no contributions" + (f" in run {run!r}" if run else ""))
    return found


def blame(source: Source, entry: Entry) -> Blame:
    view = source.view
    history = None if _contribution(entry).record.kind == "evidence" else StepHistory(source, entry)
    warnings = list(history.warnings) if history else source.warnings(entry.record.run, Code.MISSING_NOTICES)
    if history and not view.closed:
        basis = upstream(view, [entry], {"revises"})
        words = "This proof has one step. It shows neither what the revisions derive from nor any quarantine."
        warnings.append(Caveat(Code.NOT_JUDGED, words))
    else:
        require_links(view)
        basis = [each for each in upstream(view, [entry]) if each.record.kind != "set"]
    return Blame(attributed(Signatures(source), view, basis), history).warning_of([*warnings, *link_doubts(basis)])


def impact(source: Source, sources: list[Entry], run: str | None) -> Impact:
    """`run` is that of the `sources`, or None if they are an agent's contributions to all runs."""
    view = source.view
    require_links(view)
    ids = {entry.hash for entry in sources}
    reached = downstream(view, sources)
    resting = affected(reached, ids)
    records = [Recorded(view, entry) for entry in reached if entry.hash not in ids and entry.record.kind != "set"]
    records.sort(key=lambda record: record.kind != "decision")
    return Impact(
        [Recorded(view, entry) for entry in sources],
        records,
        {record for record in records if record.entry.hash not in resting},
    ).warning_of([*source.warnings(run, Code.MISSING_RECORDS, Code.MISSING_DEPENDANTS), *link_doubts(reached)])
