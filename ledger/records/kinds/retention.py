"""Notices of legal holds, of erasure and of summarising."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from ledger.errors import ConflictError, InputError
from ledger.records.graph import continued, downstream, in_log_order, upstream
from ledger.records.kinds.base import Contribution, Count, Entry, Hash, Notice, Record, Relation, RuleView
from ledger.records.kinds.compression import receipt_roots
from ledger.records.kinds.reasoning import Decision
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.review import Review
from ledger.records.names import NO_RUN


class Hold(Notice, tag="hold"):
    """Places a legal hold on a run, or with `release` lifts every hold on it. Its body says who did so and why."""

    of_run: str
    release: bool = False

    BODY = "always"

    @property
    def about(self) -> str:
        return self.of_run

    def check(self, view: RuleView) -> None:
        super().check(view)
        if not view.complete:
            return
        view.require_run(self.of_run)
        if self.release and not holds_in_force(view, self.of_run):
            raise ConflictError(f"run {self.of_run!r} is not on hold")


def holds_in_force(view: RuleView, run: str | None = None) -> dict[str, list[Entry]]:
    """Return, by run, the holds that no release has followed."""
    held: dict[str, list[Entry]] = {}
    for entry in view.notices(Hold, run):
        if isinstance(hold := entry.record, Hold):
            if hold.release:
                held.pop(hold.of_run, None)
            else:
                held.setdefault(hold.of_run, []).append(entry)
    return held


def run_of(record: Record) -> str:
    """Return the run that a record is in, or that a notice is about."""
    return record.run or (record.of_run if isinstance(record, (Hold, Erasure, Summary, Review)) else NO_RUN)


def on_hold(view: RuleView, entries: Iterable[Entry]) -> dict[int, str]:
    """Return, by index, a held run for each of `entries` that is in one, is about one, or that one rests on.

    A hold reaches the run's continuations, which hold what arrived after its seal.
    """
    held = {later: run for run in holds_in_force(view) for later in continued(view, [run])}
    if not held:
        return {}
    wanted = {entry.index: entry for entry in entries}
    reached: dict[str, list[Entry]] = {}
    for entry in downstream(view, wanted.values()):
        if (run := run_of(entry.record)) in held:
            reached.setdefault(held[run], []).append(entry)
    return {entry.index: run for run in reached for entry in upstream(view, reached[run]) if entry.index in wanted}


def _check_unheld(view: RuleView, removal: Removal) -> None:
    """A proof is not judged: it may show a hold without its release."""
    for index, run in on_hold(view, removal.removed(view)).items() if view.complete else ():
        raise ConflictError(f"{next(view.entries(index))} is under the legal hold on run {run!r}")


def is_disputable(record: Record) -> bool:
    return type(record) is Decision and record.exemption is None


class Erasure(Removal, tag="erasure"):
    """Its body says who erased and why. `of_run` is set if all its targets are of one run."""

    of_run: str = ""

    BODY = "always"
    STATE = "erased"

    @property
    def about(self) -> str:
        return self.of_run

    def check(self, view: RuleView) -> None:
        super().check(view)
        for index in self.indexes() if view.complete else ():  # or repeats could make an audit take for ever
            if (earlier := view.removal(index)) and type(earlier.record) is Erasure:
                raise InputError(f"record {index} was erased already")
        for entry in self.removed(view) if self.of_run else ():
            if run_of(entry.record) != self.of_run:
                raise InputError(f"it is about run {self.of_run!r}, and {entry} is not")
        _check_unheld(view, self)


class Summary(Removal, tag="summary"):
    """The receipt of a summarising compression. Its body stands in for the pruned bodies of a sealed run."""

    of_run: str
    algorithm: Literal["summary"]
    plain_bytes: Count  # of the bodies that went,
    packed_bytes: Count  # and of this record's; both on the operator's word
    records_root: Hash
    decisions: Count
    evidence_aggregation_tree: Hash

    RELATIONS: ClassVar = {"summarises": Relation(frozenset({"seal"}), least=1, most=1)}
    BODY = "always"
    STATE = "pruned"

    @property
    def about(self) -> str:
        return self.of_run

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        """Those that pruned any of the records, and those whose tree holds one of the decisions."""
        runs = {entry.record.run for entry in entries if type(entry.record) is Decision}
        found = [*cls.covering(view, entries), *(notice for run in runs for notice in view.notices(cls, run))]
        return {notice.index: notice for notice in found}.values()

    @classmethod
    def covering(cls, view: RuleView, entries: Sequence[Entry]) -> list[Entry]:
        """Also where an erasure came later, or erasing would hide that a decision cited a body that was pruned."""
        indexes: dict[str, list[int]] = {}
        for entry in entries:
            if entry.record.body and entry.record.run:
                indexes.setdefault(entry.record.run, []).append(entry.index)
        return [
            notice
            for run in indexes
            for notice in view.notices(cls, run)
            if isinstance(notice.record, cls) and any(map(notice.record.covers, indexes[run]))
        ]

    def check(self, view: RuleView) -> None:
        super().check(view)
        if self.links[0].run != self.of_run:
            raise InputError(f"it must link to the seal of run {self.of_run!r}")
        pruned = list(self.removed(view))
        for entry in pruned:
            if entry.record.run != self.of_run or not is_prunable(view, entry):
                raise InputError(f"{entry} is no contribution to run {self.of_run!r} whose body is still there")
        for entry in downstream(view, pruned):
            if is_disputable(entry.record):
                raise ConflictError(f"LINEAGE_LOST: it prunes a body that {entry} needs")
        _check_unheld(view, self)

    def derive(self, view: RuleView) -> Mapping[str, Any] | None:
        return self.roots(view, view.size) if view.complete else None

    def roots(self, view: RuleView, position: int) -> dict[str, Any]:
        """Its tree holds the run's decisions, and those of other runs that rested on a pruned body at `position`."""
        pruned = list(self.removed(view))
        affected = {entry.index: entry for entry in (*view.run_entries(self.of_run), *downstream(view, pruned))}
        return receipt_roots(pruned, in_log_order(entry for entry in affected.values() if entry.index < position))


def is_prunable(view: RuleView, entry: Entry) -> bool:
    """The list of subjects is not, since an erasure needs it to find the run."""
    return isinstance(entry.record, Contribution) and entry.record.body is not None and not view.removal(entry.index)
