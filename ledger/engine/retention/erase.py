"""Erasure: the request, the notices that log it, and its receipt."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, overload

from msgspec import Struct, to_builtins

from ledger.engine.copies import Copy, list_copies
from ledger.engine.engine import Engine
from ledger.engine.retention import destroy
from ledger.engine.retention.arguments import person, references, text
from ledger.engine.retention.erasure_plan import ErasurePlan
from ledger.engine.retention.pauses import pause_between_commits
from ledger.errors import ConflictError, InputError, LedgerError, StorageError, VerificationError
from ledger.lineage.phrases import listed
from ledger.lineage.reading import run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.selection import Moment, Selection, microseconds
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.kinds.removal import target_lists
from ledger.records.kinds.retention import Erasure, run_of
from ledger.records.names import NO_RUN
from ledger.records.refs import Ref
from ledger.records.view import Entry
from ledger.store.address import local_folder
from ledger.store.view import StoredView
from ledger.util.durations import time_ago
from ledger.util.times import EPOCH

_BEYOND_REACH = (
    "Copies that were already handed out (proof files, reports, exports and backups) are beyond this erasure's reach, "
    "and so are snapshots of the disk. The names of runs, records and agents stay in the log."
)
_BEYOND_REACH_IN_POSTGRES = (
    " So are PostgreSQL's WAL archives, dumps and base backups until they expire, and the WAL files and logical copies "
    "on other servers."
)
_LISTED_AT_ONCE = 10_000  # records; a longer list in a receipt is read from the ledger as it is used


class ErasureReceipt(Struct, frozen=True, kw_only=True):
    """What an erasure did, or with `dry_run` what it would do.

    A list of more than 10,000 records is read from the ledger as it is used, so read it before closing the ledger.
    """

    unfinished: str | None  # what in the store still holds the text, and what to do about it
    dry_run: bool
    by: str
    reason: str
    erased: Sequence[Recorded]
    held: list[tuple[Recorded, str]]  # each with a run whose hold protects it
    kept: Sequence[Recorded]  # lists of subjects, which stay until the last other body of their run goes
    continuations_left: list[str]  # runs that continue a selected one, and list other people
    already_erased: int
    unsearchable: int  # bodies that were gone, so that the search could not look into them
    misdated: int  # bodies that stay, since their place in the log belies their old time
    runs_without_subjects: int | None  # None unless a subject was asked for, and no run lists that person
    unlisted_runs: list[str]  # those with text from after their subjects were erased, which may be this person's
    decisions: Sequence[Recorded]  # the disputable ones that rest on an erased body
    notices: Sequence[Recorded]
    copies: list[Copy]  # the exports and backups that were made with bodies since the first selected record
    beyond_reach: str

    @property
    def finished(self) -> bool:
        """Whether the selected text has left the store, and no run may hide more of it."""
        return not self.dry_run and self.unfinished is None and not self.unlisted_runs

    @property
    def warnings(self) -> list[str]:
        """Why text that the request meant may be left."""
        warnings = [] if self.unfinished is None else [f"The erasure is not finished: {self.unfinished}"]
        if self.runs_without_subjects is not None:
            warnings.append(
                "No run lists this subject, so nothing was erased. A subject must be spelt as it was recorded, and is "
                f"no longer listed once erased. Runs that list no subjects at all: {self.runs_without_subjects:,}. "
                "--grep searches the text itself."
            )
        if self.unlisted_runs:
            warnings.append(
                "The erasure may not be finished: these runs have gained text since their subjects were erased, and "
                f"list nobody: {listed(self.unlisted_runs)}. Erase each with --run, or list its people again."
            )
        if self.misdated:
            warnings.append(
                f"Bodies that stay although their own time is old enough: {self.misdated:,}. Nothing around them in "
                "the log is that old, so their writer's clock was wrong. They go when the records around them do."
            )
        return warnings

    def as_json(self, collect: Callable[[Iterator[Any]], Any] = list) -> dict[str, Any]:
        """Return what `ledger erase --json` prints. With `iter` for `collect`, the long lists stay iterators."""
        lists = ("erased", "kept", "decisions", "notices")
        return {
            "finished": self.finished,
            **{name: getattr(self, name) for name in self.__struct_fields__},
            **{name: collect(map(Recorded.brief, getattr(self, name))) for name in lists},
            "held": [{**each.brief(), "held_by": run} for each, run in self.held],
            "copies": [
                {**to_builtins(copy), "time": (EPOCH + timedelta(microseconds=copy.time)).isoformat()}
                for copy in self.copies
            ],
            "warnings": self.warnings,
        }


class _LongList(Sequence[Recorded]):
    def __init__(self, view: StoredView, indexes: Sequence[int]) -> None:
        self._view = view
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, at: int) -> Recorded: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Recorded]: ...
    def __getitem__(self, at: int | slice) -> Recorded | Sequence[Recorded]:
        if isinstance(at, slice):
            return _records(self._view, self._indexes[at])
        return Recorded(self._view, self._view.at(self._indexes[at]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)


def _records(view: StoredView, indexes: Iterable[int]) -> Sequence[Recorded]:
    records = _LongList(view, array("q", indexes))
    return records if len(records) > _LISTED_AT_ONCE else list(records)


def erase(
    engine: Engine,
    record: Ref | Iterable[Ref] | None,
    *,
    reason: str,
    by: str | None,
    run: object,
    subject: str | None,
    grep: str | None,
    after: Moment | None,
    before: Moment | None,
    older_than: timedelta | str | None,
    skip_held: bool,
    dry_run: bool,
) -> ErasureReceipt:
    """Carry out `Ledger.erase`."""
    if older_than is not None:
        if before is not None:
            raise InputError("give either an age or a date to erase before, not both")
        before = time_ago(older_than)
    criteria = [subject, grep, after, before]
    if record is not None and any(each is not None for each in criteria):
        raise InputError("either name the records to erase or select them by subject, text or date, not both")
    if all(each is None for each in (record, run, *criteria)):
        raise InputError("say what to erase: records, a run, a subject, a text or an age")
    selection = Selection(
        run=None if run is None else text(run_name(run), "run's name"),
        subject=None if subject is None else text(subject, "subject"),
        grep=None if grep is None else text(grep, "text to search for"),
        after=after,
    )
    request = selection, None if before is None else microseconds(before), references(record)
    who, why = person(by), text(reason, "reason")
    if dry_run:
        return _receipt(engine, ErasurePlan(engine.view(), *request), [], who, why, dry_run, None)

    def log_and_destroy() -> ErasureReceipt:
        plan = ErasurePlan(engine.view(), *request)
        if plan.held and not skip_held:
            first = min(plan.held)
            raise ConflictError(
                f"nothing was erased: {len(plan.held):,} of the bodies are under a legal hold, such as that of "
                f"{plan.view.at(first)} under the hold on run {plan.held[first]!r}; release it, or skip what is held "
                "(--skip-held)"
            )
        notices = _log(engine, plan, {"by": who, "reason": why})
        unfinished = _destroy(engine)  # also if nothing was selected: erasing again finishes an earlier erasure
        return _receipt(engine, plan, notices, who, why, dry_run, unfinished)

    engine.require_writable()
    return engine.maintain(log_and_destroy)


def _log(engine: Engine, plan: ErasurePlan, said: dict[str, str]) -> list[int]:
    """Log the notices, a commit for each batch, and return their indexes."""
    logged: list[int] = []
    for number, batch in enumerate(plan.batches()):
        if number == 1:  # a store may have to stop the writers while it rewrites the pack that they append to
            destroy.begin(engine, close_pack=True)
        if number:
            pause_between_commits()
        notices = _drafts(batch, said)
        try:
            engine.commit(notices)  # whose rule looks at the holds again, under the write lock
        except LedgerError as error:
            if not logged:
                raise
            _destroy(engine)
            raise type(error)(f"only a part was erased; erase again for the rest. It stopped here: {error}") from error
        logged += [notice.entry.index for notice in notices if notice.entry]
    return logged


def _drafts(batch: list[Entry], said: dict[str, str]) -> list[Handle]:
    runs = {run_of(entry.record) for entry in batch}
    run = runs.pop() if len(runs) == 1 else NO_RUN
    lists = target_lists(entry.index for entry in batch)
    return [Handle.of_notice(Erasure(targets, run, v=1), (), pack_body(said)) for targets in lists]


def _destroy(engine: Engine) -> str | None:
    """Return what still holds the text in the store, if anything does."""
    try:
        destroy.finish(engine)
        return destroy.purge(engine)
    except (StorageError, VerificationError) as error:
        raise type(error)(
            f"the erasure is logged and its text can no longer be read, but it may not be destroyed yet: {error}. "
            "Mend that and erase again"
        ) from error


def _receipt(
    engine: Engine, plan: ErasurePlan, notices: list[int], by: str, reason: str, dry_run: bool, unfinished: str | None
) -> ErasureReceipt:
    view = engine.view()
    return ErasureReceipt(
        unfinished=unfinished,
        dry_run=dry_run,
        by=by,
        reason=reason,
        erased=_records(view, plan.targets()),
        held=[(Recorded(view, view.at(index)), run) for index, run in sorted(plan.held.items())],
        kept=_records(view, plan.kept),
        continuations_left=plan.continuations_left,
        already_erased=plan.already_erased,
        unsearchable=plan.unsearchable,
        misdated=plan.misdated,
        runs_without_subjects=plan.runs_without_subjects,
        unlisted_runs=plan.unlisted_runs,
        decisions=_records(view, plan.decisions),
        notices=_records(view, notices),
        copies=[copy for copy in list_copies(engine) if copy.has_bodies and copy.size > plan.first],
        beyond_reach=_BEYOND_REACH + ("" if local_folder(engine.backend.address) else _BEYOND_REACH_IN_POSTGRES),
    )
