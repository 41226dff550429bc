"""Erasure: what a request selects, the notices that log it, and its receipt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec import Struct, to_builtins

from ledger.engine.copies import Copy, list_copies
from ledger.engine.engine import Core
from ledger.engine.retention import destroy as upkeep
from ledger.errors import ConflictError, StorageError, VerificationError
from ledger.lineage.reading import find_record
from ledger.lineage.recorded import EPOCH, Recorded
from ledger.lineage.selection import Selection, listed_subjects, sharing_subjects
from ledger.records.body import pack_body
from ledger.records.codec import KINDS
from ledger.records.graph import RESTS_ON, continued, downstream, in_log_order
from ledger.records.handle import Handle, Ref
from ledger.records.kinds.base import Notice
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.kinds.removal import target_lists
from ledger.records.kinds.retention import Erasure, Hold, is_disputable, on_hold, run_of
from ledger.records.names import NO_RUN
from ledger.records.view import Entry, LogView
from ledger.store.address import local_folder

_BEYOND_REACH = (
    "Copies that were already handed out (proof files, reports, exports and backups) are beyond this erasure's reach, "
    "and so are snapshots of the disk. The names of runs, records and agents stay in the log."
)
_BEYOND_REACH_IN_POSTGRES = (
    " PostgreSQL's WAL holds the text until the server removes or overwrites it, and its archives, dumps and base "
    "backups until they expire."
)

_ABOUT_RUNS = [kind for kind in KINDS if issubclass(kind, Notice) and "of_run" in kind.__struct_fields__]


class ErasureReceipt(Struct, frozen=True, kw_only=True):
    """With `dry_run`, `erased` is what would go."""

    dry_run: bool
    by: str
    reason: str
    erased: list[Recorded]
    held: list[tuple[Recorded, str]]  # each with a run whose hold protects it
    kept: list[Recorded]  # lists of subjects, which stay until the last other body of their run goes
    continuations_left: list[str]  # runs that continue a selected one, and list other people
    already_erased: int
    unsearchable: int  # bodies that were gone, so that the search could not look into them
    decisions: list[Recorded]  # the disputable ones that rest on an erased body
    notices: list[Recorded]
    copies: list[Copy]  # the exports and backups that were made with bodies since the first selected record
    beyond_reach: str

    def as_json(self) -> dict[str, Any]:
        return {
            "dry_run": self.dry_run,
            "by": self.by,
            "reason": self.reason,
            "erased": [each.brief() for each in self.erased],
            "held": [{**each.brief(), "held_by": run} for each, run in self.held],
            "kept": [each.brief() for each in self.kept],
            "continuations_left": self.continuations_left,
            "already_erased": self.already_erased,
            "unsearchable": self.unsearchable,
            "decisions": [each.brief() for each in self.decisions],
            "notices": [each.brief() for each in self.notices],
            "copies": [
                {**to_builtins(copy), "time": (EPOCH + timedelta(microseconds=copy.time)).isoformat()}
                for copy in self.copies
            ],
            "beyond_reach": self.beyond_reach,
        }


class ErasurePlan:
    def __init__(self, view: LogView, selection: Selection, records: Sequence[Ref] | None) -> None:
        self._view = view
        self.continuations_left: list[str] = []
        if records is not None:
            found = [find_record(view, record, selection.run) for record in records]
        elif selection.run is None and selection.subject is None:
            # Age alone does not take the reasons for erasures and holds. A search for a name does.
            spared = () if selection.grep else (Erasure, Hold)
            found = [entry for entry in selection.entries(view) if not isinstance(entry.record, spared)]
        else:
            runs = _selected_runs(view, selection)
            self.continuations_left = continued(view, runs)[len(runs) :]
            found = [entry for run in runs for entry in _all_about(view, run) if selection.fits(view, entry)]
        selected = in_log_order({entry.index: entry for entry in found if entry.record.body}.values())
        self.unsearchable = selection.unsearchable
        self.first = selected[0].index if selected else view.size
        due = [entry for entry in selected if view.removed_state(entry.index) != "erased"]
        self.already_erased = len(selected) - len(due)
        holds = on_hold(view, due)
        turns = _turns_beside(view, [entry for entry in due if entry.index not in holds])
        holds |= on_hold(view, turns)
        due = in_log_order({entry.index: entry for entry in (*due, *turns)}.values())
        self.held = [(entry, holds[entry.index]) for entry in due if entry.index in holds]
        free = {entry.index: entry for entry in due if entry.index not in holds}
        lists = [entry for entry in free.values() if entry.record.kind == "subjects"] if records is None else []
        unfinished = {run for run in {entry.record.run for entry in lists} if self._has_other_text(run, free)}
        self.kept = [entry for entry in lists if entry.record.run in unfinished]
        for entry in self.kept:
            del free[entry.index]
        self.targets = list(free.values())

    def _has_other_text(self, run: str, going: dict[int, Entry]) -> bool:
        view = self._view
        return any(
            entry.record.body and entry.index not in going and not view.removal(entry.index)
            for each in sharing_subjects(view, [run])
            for entry in _all_about(view, each)
        )

    def decisions(self) -> list[Entry]:
        reach = downstream(self._view, self.targets)
        ids = {entry.hash for entry in reach}
        return [
            entry
            for entry in reach
            if is_disputable(entry.record)
            and any(link.id in ids and link.relation in RESTS_ON for link in entry.record.links)
        ]

    def drafts(self, by: str, reason: str) -> Iterator[Handle]:
        runs = {run_of(entry.record) for entry in self.targets}
        run = runs.pop() if len(runs) == 1 else NO_RUN
        for targets in target_lists(entry.index for entry in self.targets):
            yield Handle.of_notice(Erasure(targets, run, v=1), (), pack_body({"by": by, "reason": reason}))


def _turns_beside(view: LogView, going: Sequence[Entry]) -> list[Entry]:
    """A turn's prompt or output may quote any text of its run, or that it rests on. Its salts would confirm a guess."""
    quotable = [entry for entry in going if entry.record.kind in CITABLE]
    near = [entry for run in {entry.record.run for entry in quotable} for entry in view.run_entries(run)]
    for entry in downstream(view, quotable, RESTS_ON | {"produced"}):
        near += [entry, *(view.target(link) for link in entry.record.links if link.relation == "turn")]
    return [each for each in near if each.record.kind == "turn" and view.removed_state(each.index) != "erased"]


def _all_about(view: LogView, run: str) -> list[Entry]:
    """Summaries and reasons may quote a run, so they go with it. An erasure's own reason is its justification."""
    found = (entry for kind in _ABOUT_RUNS if kind is not Erasure for entry in view.notices(kind, run))
    return [*view.run_entries(run), *(entry for entry in found if run_of(entry.record) == run)]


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


def erase(
    ledger: Core,
    selection: Selection,
    records: Sequence[Ref] | None,
    by: str,
    reason: str,
    skip_held: bool,
    dry_run: bool,
) -> ErasureReceipt:
    if dry_run:
        return _receipt(ledger, ErasurePlan(ledger.view(), selection, records), [], by, reason, dry_run)
    ledger.require_writable()

    def log_and_destroy() -> ErasureReceipt:
        plan = ErasurePlan(ledger.view(), selection, records)
        if plan.held and not skip_held:
            entry, run = plan.held[0]
            raise ConflictError(
                f"nothing was erased: {len(plan.held):,} of the bodies are under a legal hold, such as that of {entry} "
                f"under the hold on run {run!r}; release it, or skip what is held (--skip-held)"
            )
        notices = list(plan.drafts(by, reason))
        if notices:
            upkeep.begin(ledger)
            ledger.commit(notices)  # whose rule looks at the holds again, under the write lock
        try:
            upkeep.finish(ledger)
        except (StorageError, VerificationError) as error:
            raise type(error)(
                f"the erasure is logged and its text can no longer be read, but it may not be destroyed yet: {error}. "
                "Mend that and erase again"
            ) from error
        return _receipt(ledger, plan, [each.entry for each in notices if each.entry], by, reason, dry_run)

    return ledger.maintain(log_and_destroy)


def _receipt(
    ledger: Core, plan: ErasurePlan, notices: list[Entry], by: str, reason: str, dry_run: bool
) -> ErasureReceipt:
    recorded = partial(Recorded, ledger.view())
    return ErasureReceipt(
        dry_run=dry_run,
        by=by,
        reason=reason,
        erased=list(map(recorded, plan.targets)),
        held=[(recorded(entry), run) for entry, run in plan.held],
        kept=list(map(recorded, plan.kept)),
        continuations_left=plan.continuations_left,
        already_erased=plan.already_erased,
        unsearchable=plan.unsearchable,
        decisions=list(map(recorded, plan.decisions())),
        notices=list(map(recorded, notices)),
        copies=[copy for copy in list_copies(ledger) if copy.has_bodies and copy.size > plan.first],
        beyond_reach=_BEYOND_REACH + ("" if local_folder(ledger.backend.address) else _BEYOND_REACH_IN_POSTGRES),
    )
