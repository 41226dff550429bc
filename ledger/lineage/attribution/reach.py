"""Blame and impact: all that is upstream of a record, and all that is downstream."""

from functools import cache, cached_property, partial
from typing import Any

from msgspec import to_builtins

from ledger.errors import InputError
from ledger.lineage.attribution.faults import affected
from ledger.lineage.attribution.history import Diff, StepHistory, attributed, diff_of
from ledger.lineage.attribution.signed import Attributed, Signatures
from ledger.lineage.caveats import (
    Answer,
    Caveat,
    Code,
    Result,
    could_be_missing,
    link_doubts,
)
from ledger.lineage.reading import RunRef, find_record, run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.lineage.text.copies import Document
from ledger.lineage.text.rewrites import Rewrites
from ledger.lineage.walk import RESTS_ON, downstream, require_links, upstream
from ledger.records.handle import Ref
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.view import Entry, LogView


class Blame(Answer):
    """All that a record rests on. `records` are in log order and end with itself. Evidence has no `history`.

    The texts are read when `rewrites`, `warnings` or the history's diffs and lines are first asked for.
    """

    def __init__(self, source: Source, entry: Entry) -> None:
        self._view = view = source.view
        chain = upstream(view, [entry]) if view.closed else []
        self._found = cache(partial(Rewrites, view, chain))
        self.history = None if entry.record.kind == "evidence" else StepHistory(source, entry, self._found)
        warnings = self.history.warnings if self.history else source.warnings(entry.record.run, Code.MISSING_NOTICES)
        if self.history and not view.closed:
            basis = upstream(view, [entry], {"revises"})
            words = "This proof has one step. It shows neither what the revisions derive from nor any quarantine."
            warnings = [*warnings, Caveat(Code.NOT_JUDGED, words)]
        else:
            require_links(view)
            basis = [each for each in chain if each.record.kind != "set"]
        self.records: list[Attributed] = attributed(Signatures(source), view, basis)
        self._warnings = [*warnings, *link_doubts(basis)]

    @property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        return [*self._warnings, *self._found().warnings]

    @cached_property
    def rewrites(self) -> dict[Recorded, Diff]:
        """Those of the `records` that mostly repeat an earlier agent's text, each with its diff from that."""
        pairs = ([Recorded(self._view, each) for each in pair[:2]] for pair in self._found().found.values())
        return {rewrite: diff_of(rewrite, earlier) for rewrite, earlier in pairs}

    def as_json(self) -> dict[str, Any]:
        return {
            "records": [record.brief() for record in self.records],
            **(self.history.as_json() if self.history else {}),
            "rewrites": [{"run": record.run, **to_builtins(diff)} for record, diff in self.rewrites.items()],
            **self.limits_json(),
        }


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

    @property
    def runs(self) -> list[str]:
        """The runs of the sources and of the records, in log order."""
        reached = sorted((*self.sources, *self.records), key=lambda record: record.index)
        return list(dict.fromkeys(record.run for record in reached))

    def as_json(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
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
        raise InputError("name either a record or an agent, or else a document by its source or its text")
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
    return Blame(source, _contribution(entry))


def impact_of_copies(source: Source, document: Document, run: str | None, scanned: LogView) -> Impact:
    """An agent's text that has the words and rests on a copy is among the consequences, and no copy itself."""
    view = source.view
    require_links(view)
    if run is not None:
        view.require_run(run)
    found, absent = document.everywhere(scanned) if run is None else document.copies(view, view.run_entries(run))
    said = [entry for entry in found if entry.record.kind != "evidence"]
    reached = {entry.hash for entry in downstream(view, found)} if said else set()
    following = {e.hash for e in said if any(to.id in reached and to.relation in RESTS_ON for to in e.record.links)}
    answer = impact(source, [entry for entry in found if entry.hash not in following], run)
    if run is None:
        answer.warnings += could_be_missing(view, None, Code.MISSING_RUNS)
    if absent:
        words = f"Texts that could be copies too, but are withheld, pruned or erased: {len(absent):,}."
        answer.warnings.append(Caveat(Code.UNREAD_TEXTS, words, dict.fromkeys(entry.record.run for entry in absent)))
    return answer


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
