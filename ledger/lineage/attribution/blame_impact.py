"""Blame and impact: all that is upstream of a record, and all that is downstream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

from msgspec import to_builtins

from ledger.errors import InputError
from ledger.lineage.attribution.faults import spread
from ledger.lineage.attribution.history import Diff, StepHistory, attributed, diff_of
from ledger.lineage.attribution.signed import Attributed, Signatures
from ledger.lineage.caveats import Answer, Caveat, Code, Result, could_be_missing, link_doubts
from ledger.lineage.late_spans import late_spans
from ledger.lineage.packed import PackedRecords
from ledger.lineage.reading import RunRef, find_record, run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source, require_links
from ledger.lineage.text.copies import Document, mention_warnings
from ledger.lineage.text.rewrites import Rewrites
from ledger.records.graph import RESTS_ON, downstream, in_log_order, upstream
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.refs import Ref
from ledger.records.view import Entry, LogView


class Blame(Answer):
    """All that a record rests on. `records` are in log order and end with itself. Evidence has no `history`.

    The texts are read when `rewrites`, `warnings` or the history's diffs and lines are first asked for.
    """

    def __init__(self, source: Source, entry: Entry) -> None:
        self._view = view = source.view
        _contribution(entry)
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
        """Return what `ledger blame --json` prints."""
        return {
            "records": [record.brief() for record in self.records],
            **(self.history.as_json() if self.history else {}),
            "rewrites": [{"run": record.run, **to_builtins(diff)} for record, diff in self.rewrites.items()],
            **self.limits_json(),
        }


class Impact(Result):
    """All that rests on the `sources`. `records` has the decisions first, and none of the sources.

    Those in `corrected` depend on the sources only through a correction, so a quarantine would not halt them.
    `runs` are those of the sources and of the records, in log order.
    """

    sources: Sequence[Recorded]
    records: Sequence[Recorded]
    corrected: set[Recorded]
    decisions: Sequence[Recorded]
    runs: list[str]

    def as_json(self, collect: Callable[[Iterator[Any]], Any] = list) -> dict[str, Any]:
        """Return what `ledger impact --json` prints. With `iter` for `collect`, the long lists stay iterators."""
        return {
            "runs": self.runs,
            "records": collect({**each.brief(), "corrected": each in self.corrected} for each in self.records),
            "sources": collect(each.brief() for each in self.sources),
            **self.limits_json(),
        }


def _contribution(entry: Entry) -> Entry:
    if entry.record.kind not in CITABLE:
        raise InputError(f"{entry} is not one of: {', '.join(sorted(CITABLE))}")
    return entry


def targeted(view: LogView, record: Ref | None, run: RunRef | None, agent: str | None) -> Iterator[Entry]:
    """Return one record, or an agent's contributions in `run` or in all runs. There is at least one."""
    run = None if run is None else run_name(run)
    if record is not None and agent is None:
        return iter([_contribution(find_record(view, record, run))])
    if agent is None or record is not None:
        raise InputError("name either a record or an agent, or else a document by its source or its text")
    if not isinstance(agent, str):
        raise InputError(f"give the agent's name as text, not {agent!r:.80}")
    if run is not None:
        view.require_run(run)
    candidates = view.by_agent(agent) if run is None else view.run_entries(run)
    found = (entry for entry in candidates if entry.record.agent == agent and entry.record.kind in CITABLE)
    if (first := next(found, None)) is None:
        raise view.not_found(f"agent {agent!r:.300} has no contributions" + (f" in run {run!r}" if run else ""))
    return chain([first], found)


def impact_of_copies(source: Source, document: Document, run: str | None, scanned: LogView) -> Impact:
    """An agent's text that has the words and rests on a copy is among the consequences, and no copy itself."""
    view = source.view
    require_links(view)
    if run is not None:
        view.require_run(run)
    copies = document.everywhere(scanned) if run is None else document.copies(view, view.run_entries(run))
    found, absent, mentioning = copies
    said = [entry for entry in found if not document.is_first_hand(view, entry)]
    reached = {entry.hash for entry in downstream(view, found)} if said else set()
    following = {e.hash for e in said if any(to.id in reached and to.relation in RESTS_ON for to in e.record.links)}
    answer = _impact(source, in_log_order(entry for entry in found if entry.hash not in following), run)
    if run is None:
        answer.warnings += could_be_missing(view, None, Code.MISSING_RUNS)
    counted = set(answer.runs)
    answer.warnings += mention_warnings(entry for entry in mentioning if entry.record.run not in counted)
    if absent:
        words = f"Texts that could be copies too, but are withheld, pruned or erased: {len(absent):,}."
        answer.warnings.append(Caveat(Code.UNREAD_TEXTS, words, dict.fromkeys(entry.record.run for entry in absent)))
    return answer


def impact(source: Source, record: Ref | None, run: RunRef | None, agent: str | None) -> Impact:
    sources = targeted(source.view, record, run, agent)
    first = next(sources)
    return _impact(source, chain([first], sources), None if record is None and run is None else first.record.run)


def _impact(source: Source, starts: Iterable[Entry], run: str | None) -> Impact:
    """`starts` are in log order. `run` is theirs, or None if they are from all runs."""
    view = source.view
    require_links(view)
    sources, decisions, others, records = (PackedRecords(view) for _ in range(4))
    corrected: set[Recorded] = set()
    runs: dict[str, None] = {}
    doubts: set[Caveat] = set()
    for entry, is_source, is_affected in spread(view, starts):
        doubts.update(link_doubts([entry]))
        if (kind := entry.record.kind) != "set":
            runs[entry.record.run] = None
            (sources if is_source else decisions if kind == "decision" else others).add(entry)
            if not is_affected:
                corrected.add(Recorded(view, entry))
    records.add_all(decisions)
    records.add_all(others)
    warnings = source.warnings(run, Code.MISSING_RECORDS, Code.MISSING_DEPENDANTS)
    warnings += [each for other in runs for each in late_spans(view, other, None) if each not in warnings]
    warnings = [*warnings, *sorted(doubts, key=lambda doubt: doubt.code.value)]
    return Impact(sources, records, corrected, decisions, list(runs)).warning_of(warnings)
