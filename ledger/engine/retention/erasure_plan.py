"""What an erasure takes and what it leaves. It keeps a few bytes for each record of the log, and no records."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice

from ledger.engine.retention.age import Age
from ledger.engine.retention.pauses import pausing
from ledger.lineage.reading import find_record
from ledger.lineage.selection import Selection, listed_subjects, removed_spans, sharing_subjects
from ledger.records.codec import KINDS
from ledger.records.graph import RESTS_ON, continued
from ledger.records.kinds.base import Notice
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.kinds.retention import Erasure, Hold, Summary, holds_in_force, on_hold, run_of
from ledger.records.outcomes import needs_evidence
from ledger.records.refs import Ref
from ledger.records.view import Entry, LogView, Narrowing
from ledger.store.index import check_indexed
from ledger.store.view import StoredView

# Why a body goes. They go in this order, so that an erasure which was cut short finds the rest when it is repeated.
_COPY, _SELECTED, _SUBJECTS = 1, 2, 3
_PRUNED, _ERASED = 1, 2

_TOGETHER = 1_024  # records in memory at once, and in one commit, so that writers get their turns
_RUNS_SEARCHED = 16  # with more, it is quicker to check the index of every record
_WAITING, _WAITED = "waiting/", "waited/"  # names of raw spans, and of the notes that say in which run those are
_ABOUT_RUNS = [kind for kind in KINDS if issubclass(kind, Notice) and "of_run" in kind.__struct_fields__]


def _positions(marks: bytearray, value: int = 1) -> Iterator[int]:
    """Yield the places of `value` in order, also those that are set further on meanwhile."""
    index = marks.find(value)
    while index >= 0:
        yield index
        index = marks.find(value, index + 1)


class ErasurePlan:
    """The bodies that `records` name, or else that `selection` and `before` select.

    Raises VerificationError if the index, through which they were found, lacks a record that bears on them.
    """

    def __init__(self, view: StoredView, selection: Selection, before: int | None, records: Sequence[Ref] | None):
        self.view = view = pausing(view)
        self.already_erased = self.misdated = 0
        self.first = view.size  # the earliest record that was selected
        self.held: dict[int, str] = {}  # by index, a run whose hold protects the body
        self.kept: list[int] = []
        self.continuations_left: list[str] = []
        self.runs_without_subjects: int | None = None  # counted only if no run lists the subject
        self.unlisted_runs: list[str] = []  # sought only for a subject
        self._going = bytearray(view.size)
        self._gone = _removed(view)
        self._runs = {selection.run} if selection.run else set[str]()  # all that the plan has looked into
        named = None if records is None else [find_record(view, record, selection.run) for record in records]
        self._take(self._select(selection, before) if named is None else named)
        self.unsearchable = selection.unsearchable
        self._leave_held(_SELECTED)
        self._take_copies()
        self._leave_held(_COPY)
        self._leave_held(_SUBJECTS)
        if records is None:
            self._keep_subjects()
        resting = self._resting_on(self.targets(), RESTS_ON)
        self.decisions = [index for index in _positions(resting) if needs_evidence(view, view.at(index))]
        kinds = ["erasure", "summary", "hold", "continuation", *(["subjects"] if selection.subject else [])]
        runs = self._runs - {""}
        check_indexed(view.snapshot, [*kinds, *runs] if len(runs) <= _RUNS_SEARCHED else None)

    def targets(self) -> Iterator[int]:
        """Yield the indexes of the bodies that go, in log order."""
        return _positions(self._going.translate(b"\0" + b"\1" * 255))

    def batches(self) -> Iterator[list[Entry]]:
        """Yield the records whose bodies go, as many at a time as belong in one commit."""
        return _batched(self._entries(_COPY, _SELECTED, _SUBJECTS))

    def _entries(self, *reasons: int) -> Iterator[Entry]:
        return (self.view.at(index) for reason in reasons for index in _positions(self._going, reason))

    def _select(self, selection: Selection, before: int | None) -> Iterator[Entry]:
        view, age = self.view, None if before is None else Age(self.view, before)
        if selection.run is None and selection.subject is None:
            # Age alone does not take the reasons for erasures and holds. A search for a name does.
            spared = () if selection.grep else (Erasure, Hold)
            sifted = view.candidates(Narrowing(body=selection.body_test))
            candidates = (entry for entry in sifted if not isinstance(entry.record, spared))
        else:
            runs = _selected_runs(view, selection)
            if not runs:
                self.runs_without_subjects = self._count_runs_without_subjects()
            if selection.run is None:
                self.unlisted_runs = self._unlisted_runs(selection.erased_lists)
            self.continuations_left = continued(view, runs)[len(runs) :]
            runs += [raw for run in runs for raw in _runs_of_raw_spans(view, run)]
            self._runs.update(runs, self.continuations_left)
            candidates = (entry for run in dict.fromkeys(runs) for entry in _all_about(view, run))
        for entry in candidates:
            if age is None or age.is_old(entry):
                if selection.fits(view, entry):
                    yield entry
            elif age.is_misdated(entry) and self._has_text(entry) and selection.fits(view, entry):
                self.misdated += 1

    def _has_text(self, entry: Entry) -> bool:
        return entry.record.body is not None and not self._gone[entry.index]

    def _count_runs_without_subjects(self) -> int:
        """Count also a run whose list was erased, if it has text."""
        view = self.view
        lists = [(entry.record.run, self._has_text(entry)) for entry in view.by_kind("subjects")]
        listing = set(sharing_subjects(view, [run for run, readable in lists if readable]))
        erased = set(sharing_subjects(view, [run for run, _ in lists])) - listing
        emptied = {run for run in erased if not any(map(self._has_text, view.run_entries(run)))}
        return len(set(view.runs()) - listing - emptied)

    def _unlisted_runs(self, erased_lists: list[int]) -> list[str]:
        """Return the runs that have gained text since their subjects were erased, where no subject finds it."""
        view = self.view

        def has(kinds: Container[str], run: str, start: int = 0) -> bool:
            return any(each.record.kind in kinds and self._has_text(each) for each in view.named_since(run, "", start))

        erased_at = {view.at(at).record.run: notice.index for at in erased_lists if (notice := view.removal(at))}
        for record in (entry.record for entry in view.by_kind("continuation")) if erased_at else ():
            if (earlier := record.links[0].run) in erased_at and not has(["subjects"], earlier):
                erased_at.setdefault(record.run, erased_at[earlier])
        return [run for run, start in erased_at.items() if has(CITABLE, run, start) and not has(["subjects"], run)]

    def _take(self, entries: Iterable[Entry]) -> None:
        erased = bytearray(self.view.size)
        for entry in entries:
            if entry.record.body:
                self.first = min(self.first, entry.index)
                self._runs.add(run_of(entry.record))
                if self._gone[entry.index] == _ERASED:
                    erased[entry.index] = 1
                else:
                    self._going[entry.index] = _SUBJECTS if entry.record.kind == "subjects" else _SELECTED
        self.already_erased = erased.count(1)

    def _leave_held(self, reason: int) -> None:
        for batch in _batched(self._entries(reason)) if holds_in_force(self.view) else ():
            for index, run in on_hold(self.view, batch).items():
                self.held[index] = run
                self._going[index] = 0

    def _take_copies(self) -> None:
        """Take the bodies that hold an agent's text in another form.

        Raw spans hold all the text of their run. A turn's prompt or output may quote any text of its run, or that it
        rests on, and the salts in its body would confirm a guess.
        """
        view = self.view

        def quotable() -> Iterator[Entry]:
            return (entry for entry in self._entries(_SELECTED) if entry.record.kind in CITABLE)

        runs = _runs_of(quotable())
        raw_runs = set(runs).union(*(_runs_of_raw_spans(view, run) for run in runs))
        self._runs |= raw_runs
        copies: Iterable[Entry] = (entry for run in raw_runs for entry in view.run_entries(run, _WAITING))
        if any(view.by_kind("turn")):
            resting = map(
                view.at, _positions(self._resting_on((each.index for each in quotable()), RESTS_ON | {"produced"}))
            )
            near = chain((entry for run in runs for entry in view.run_entries(run)), resting)
            copies = chain(copies, (entry for entry in _with_their_turns(view, near) if entry.record.kind == "turn"))
        for entry in copies:
            index = entry.index
            if entry.record.body and self._gone[index] != _ERASED and not self._going[index]:
                self._going[index] = _COPY
                self.first = min(self.first, index)

    def _keep_subjects(self) -> None:
        """Leave a list of subjects while other text of its run stays, which can be found only through it."""
        view = self.view
        unfinished = {
            run
            for run in _runs_of(self._entries(_SUBJECTS))
            for each in sharing_subjects(view, [run])
            if any(self._has_text(entry) and not self._going[entry.index] for entry in _all_about(view, each))
        }
        self.kept = [entry.index for entry in self._entries(_SUBJECTS) if entry.record.run in unfinished]
        for index in self.kept:
            self._going[index] = 0

    def _resting_on(self, indexes: Iterable[int], relations: Container[str]) -> bytearray:
        """Mark the records that reach any of these by `relations`. Links lead backwards, so one pass will do."""
        view = self.view
        reached, resting = bytearray(view.size), bytearray(view.size)
        for index in indexes:
            reached[index] = 1
        for entry in map(view.at, _positions(reached)):
            for later in view.dependants(entry):
                if not resting[later.index] and any(
                    link.id == entry.hash and link.relation in relations for link in later.record.links
                ):
                    reached[later.index] = resting[later.index] = 1
                    self._runs.add(later.record.run)
        return resting


def _runs_of(entries: Iterable[Entry]) -> list[str]:
    """In the order of the log, so that reading them one after another unpacks each block once."""
    return list(dict.fromkeys(entry.record.run for entry in entries))


def _batched(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    return iter(lambda: list(islice(entries, _TOGETHER)), [])


def _removed(view: LogView) -> bytearray:
    """Mark each body that the notices themselves say is gone."""
    gone = bytearray(view.size)
    for kind, state in ((Summary, _PRUNED), (Erasure, _ERASED)):
        for start, stop in removed_spans(view, kind):
            gone[start:stop] = bytes([state]) * (stop - start)
    return gone


def _with_their_turns(view: LogView, entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from (view.target(link) for link in entry.record.links if link.relation == "turn")


def _runs_of_raw_spans(view: LogView, run: str) -> list[str]:
    """Return the runs in which spans of `run` waited for their root."""
    named = (entry.record.name.removeprefix(_WAITED) for entry in view.run_entries(run, _WAITED))
    return [raw for raw in continued(view, named) if any(view.run_entries(raw, _WAITING))]


def _all_about(view: LogView, run: str) -> Iterator[Entry]:
    """Summaries and reasons may quote a run, so they go with it. An erasure's own reason is its justification."""
    found = (entry for kind in _ABOUT_RUNS if kind is not Erasure for entry in view.notices(kind, run))
    return chain(view.run_entries(run), (entry for entry in found if run_of(entry.record) == run))


def _selected_runs(view: LogView, selection: Selection) -> list[str]:
    """A continuation holds what reached its run after the seal, so it goes too, unless it lists someone else."""
    if selection.run is None:
        return selection.subject_runs(view)

    def people(run: str) -> set[str]:
        return {person for entry in view.run_entries(run) for person in listed_subjects(view, entry)}

    view.require_run(selection.run)
    if selection.subject is not None and not selection.subject_runs(view):
        return []
    own = people(selection.run)
    return continued(view, [selection.run], lambda later: people(later) <= own)
