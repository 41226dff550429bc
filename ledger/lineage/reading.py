"""Finds runs and records by what a caller calls them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol, TypedDict, runtime_checkable

from ledger.errors import InputError
from ledger.lineage.caveats import Answer, Caveat, Code
from ledger.lineage.recorded import Recorded
from ledger.lineage.selection import Moment, Selection
from ledger.lineage.source import Source
from ledger.records.body import BodyState
from ledger.records.kinds.review import Informational
from ledger.records.names import CONTINUATION, NO_RUN, as_id
from ledger.records.refs import Ref, resolve
from ledger.records.view import Entry, LogView


@runtime_checkable
class RunLike(Protocol):
    """A `Run` or an `AsyncRun`."""

    @property
    def name(self) -> str: ...

    def seal(self, note: Any = None) -> object: ...


RunRef = str | RunLike


def run_name(run: object) -> str:
    """Return the name of a `RunRef`. Raises InputError for anything else."""
    if isinstance(run, str):
        return run
    if isinstance(run, RunLike):
        return run.name
    raise InputError(f"{run!r:.80} is neither a run nor a run's name")


def find_record(view: LogView, record: Ref, run: RunRef | None) -> Entry:
    """Return the entry for a handle, or for a name or an id in `run`. An id alone costs a pass over the log."""
    if run is None and isinstance(record, str) and view.find(NO_RUN, record) is None:
        digest = as_id(record)
        if digest is None:
            raise InputError(f"say which run the record {record!r:.300} is in, or give all 64 digits of its id")
        found = next((entry for entry in view.entries() if entry.hash == digest), None)
        if found is None:
            raise view.not_found(f"no record has the id {record}")
        return found
    return resolve(view, record, NO_RUN if run is None else run_name(run))


class Found(Recorded, Answer):
    """A record that was asked for by its name or its id."""

    def __init__(self, source: Source, entry: Entry) -> None:
        super().__init__(source.view, entry)
        self._source = source

    @cached_property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        return self._source.warnings(self.run, Code.MISSING_NOTICES)


class Criteria(TypedDict, total=False):
    """What records can be selected by, beside their run."""

    agent: str | None
    kind: str | None
    after: Moment | None
    before: Moment | None
    subject: str | None
    grep: str | None
    body: BodyState | None


class Records(Iterator[Recorded], Answer):
    """The records that meet some criteria, read as they are asked for. Its `warnings` are whole at the end."""

    def __init__(self, source: Source, run: str | None, criteria: Criteria) -> None:
        self._source = source
        self._selection = Selection(run=run, **criteria)
        self._entries = self._selection.entries(source.view)

    def __next__(self) -> Recorded:
        return Recorded(self._source.view, next(self._entries))

    @property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        run, unread = self._selection.run, self._selection.unsearchable
        beyond = () if run else (Code.MISSING_RUNS, Code.MISSING_NOTICES)
        of_notices = (Code.MISSING_NOTICES,) if run and (self._selection.notice or self._selection.body) else ()
        omissions = [Code.MISSING_RECORDS, *beyond, *of_notices]
        if run and self._selection.subject and self._source.view.find(run, CONTINUATION):
            omissions.append(Code.MISSING_RUNS)  # the run that it continues may list the person
        if run and self._selection.notice is Informational:
            omissions.append(Code.MISSING_DEPENDANTS)  # a proof leaves out one that another run has made void
        warnings = self._source.warnings(run, *omissions)
        return warnings + unsearched(unread)


def unsearched(count: int) -> list[Caveat]:
    words = f"Bodies that could not be searched (withheld, pruned, erased or malformed): {count:,}"
    return [Caveat(Code.UNREAD_TEXTS, words)] if count else []
