"""Decides which bodies go into an export."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ledger.engine.retention.arguments import text
from ledger.errors import InputError
from ledger.lineage.reading import run_name
from ledger.lineage.selection import Moment, Selection, removed_spans
from ledger.records.codec import KINDS
from ledger.records.kinds.base import Notice
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.view import Entry, LogView
from ledger.verify.export.layout import Extent

KEPT_BACK, DISCLOSED, REMOVED = range(3)

Names = str | Iterable[str] | None


def _as_set(given: Any, name_of: Callable[[Any], str]) -> set[str] | None:
    """An empty list selects nothing: only None selects all."""
    if given is None:
        return None
    return set(map(name_of, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))


class Disclosure:
    def __init__(
        self, withhold: bool, all_texts: bool, run: object, subject: Names, after: Moment | None, before: Moment | None
    ) -> None:
        self._runs, self._subjects = _as_set(run, run_name), _as_set(subject, partial(text, what="subject"))
        self._select = partial(Selection, after=after, before=before)
        period = self._select()
        selects = any(criterion is not None for criterion in (run, subject, after, before))
        if withhold and selects:
            raise InputError("either withhold all bodies or select some by run, subject or date, not both")
        if all_texts and (withhold or selects):
            raise InputError("either include all texts or withhold some, not both")
        if period.after is not None and period.before is not None and period.after >= period.before:
            raise InputError(f"no time is both after {after} and before {before}")
        self.extent: Extent = "none" if withhold else "selected" if selects else "all"
        self.is_chosen = withhold or selects or all_texts

    def marks(self, view: LogView) -> bytearray:
        """Return for each record whether its body, if it has one, is KEPT_BACK, DISCLOSED or REMOVED."""
        marks = bytearray([DISCLOSED if self.extent == "all" else KEPT_BACK]) * view.size
        if self.extent == "selected":
            for entry in self._selected(view):
                marks[entry.index] = DISCLOSED
        for start, stop in removed_spans(view, Erasure) + removed_spans(view, Summary):
            marks[start:stop] = bytes([REMOVED]) * (stop - start)
        return marks

    def _selected(self, view: LogView) -> Iterator[Entry]:
        runs = self._runs
        for run in sorted(runs or ()):
            view.require_run(run)
        if self._subjects is not None:
            # A subject who is found nowhere is no error: after an erasure, that update is the one that matters most.
            concerned = {run for subject in self._subjects for run in Selection(subject=subject).subject_runs(view)}
            runs = concerned if runs is None else runs & concerned
        if runs is None:
            yield from self._select().entries(view)
            return
        for run in runs:
            yield from self._select(run=run).entries(view)
        for kind in KINDS:
            for entry in self._select(kind=kind.kind).entries(view) if issubclass(kind, Notice) else ():
                if isinstance(entry.record, Notice) and entry.record.about in runs:
                    yield entry
