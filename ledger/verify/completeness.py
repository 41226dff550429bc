"""What a complete proof must hold, by the slots of the monitor's index that it opens.

The operator gathers a proof with `Due`, and the verifier repeats that on the proof alone, where whatever was left out
raises. The numbers are those of the checks in docs/format-monitor.md.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ledger.errors import VerificationError
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.review import Informational
from ledger.records.view import Entry, LogView, Vouched
from ledger.tlog.merkle import subset_root
from ledger.verify.proof_file import Completeness, OpenedSlot
from ledger.verify.slots import LOG, Key, index_root, slots_of
from ledger.verify.statement import Statement


class Due:
    """Finds all that bears on some records of `run`, which are the whole run if `is_whole`.

    Attributes:
        records: By index, the records that the proof holds with all that they link to.
        beside: Those that it shows as bare leaves, since what they link to may be no business of the proof's reader.
        slots: The slots that it opens.
        continuations: The records that lead to the runs which `run` continues, and to those which continue it.
    """

    def __init__(
        self, view: LogView, run: str, is_whole: bool, slot: Callable[[Key], OpenedSlot], at: Callable[[int], Entry]
    ) -> None:
        self.records: dict[int, Entry] = {}
        self.beside: dict[int, Entry] = {}
        self.slots: dict[Key, OpenedSlot] = {}
        self.continuations: list[Entry] = []
        self.resting: dict[str, None] = {}  # the runs with a record that rests on the proof's own
        self._view, self._run, self._is_whole, self._slot, self._at = view, run, is_whole, slot, at
        self._waiting: list[int] = []  # positions of notices that are due
        self._notices_on: dict[int, list[int]] = {}  # by the record that would make them due

    def gather(self, own: Sequence[Entry], others: Iterable[Entry], is_void: Callable[[Entry], bool]) -> None:
        """Start from the proof's `own` records and `others`. `is_void` judges a declaration `informational`."""
        self._open(LOG)
        slot = self._open(("run", self._run))
        self.continuations = [*self._line(later=True), *self._line(later=False)]
        self._hold([*own, *others, *self.continuations, *([self._record(slot.seal)] if slot.seal else [])])
        indexes, ids = {entry.index for entry in own}, {entry.hash for entry in own}
        self.beside = {position: self._at(position) for position, to in slot.opened_citations() if to in indexes}
        for citing in self.beside.values():
            if any(link.id in ids and link.relation in RESTS_ON for link in citing.record.links):
                self.resting[citing.record.run] = None
        while self._waiting:
            notice = self._at(self._waiting.pop())
            if self._may_be_void(notice) and is_void(notice):
                self.beside[notice.index] = notice
            else:
                self._hold([self._record(notice.index)])
        self.beside = {index: entry for index, entry in self.beside.items() if index not in self.records}

    def _open(self, key: Key) -> OpenedSlot:
        if key not in self.slots:
            self.slots[key] = self._slot(key)
            for position, target in self.slots[key].notices:
                is_due = target == position or target in self.records
                (self._waiting if is_due else self._notices_on.setdefault(target, [])).append(position)
        return self.slots[key]

    def _record(self, position: int) -> Entry:
        """Only the `records` of a proof have met the rules."""
        entry = self._at(position)
        if self._view.entry(position) is None:
            raise VerificationError(f"the proof is NOT complete: {entry} must be among its records")
        return entry

    def _hold(self, waiting: list[Entry]) -> None:
        while waiting:
            if (entry := waiting.pop()).index not in self.records:
                self.records[entry.index] = entry
                waiting += map(self._view.target, entry.record.links)
                self._waiting += self._notices_on.pop(entry.index, ())
                for key in slots_of(entry.record):
                    self._open(key)

    def _line(self, later: bool) -> Iterator[Entry]:
        """Yield the continuations that lead on from the run, or those that lead to it, along which a hold reaches."""
        runs, seen = [self._run], {self._run}
        for run in runs:
            slot = self._open(("run", run))
            for position, seal in slot.continuations:
                if (seal == slot.seal) == later:
                    if (entry := self._record(position)).record.kind != "continuation":
                        raise VerificationError(f"the index files {entry} as a continuation")
                    yield entry
                    if (other := entry.record.run if later else entry.record.links[0].run) not in seen:
                        seen.add(other)
                        runs.append(other)

    def _may_be_void(self, notice: Entry) -> bool:
        """A declaration that a decision outside the proof has made void would pass for valid among its records."""
        record = notice.record
        return type(record) is Informational and (
            record.of_run != self._run or not self._is_whole or bool(self.resting)
        )


def check_complete(
    part: Completeness, statements: Sequence[Statement], view: LogView, own: Sequence[Entry], beside: Sequence[Entry]
) -> tuple[Vouched, list[Entry]]:
    """Check that a proof leaves out nothing that the statements' index files.

    Returns what that shows if they are true, and the continuations that it adds to the proof.
    """
    run, size = own[-1].record.run, statements[0].log.size
    is_whole = view.holds_whole(run)
    held = {entry.index: entry for entry in view.entries()}
    shown = held | {entry.index: entry for entry in beside}
    # 8. The slots are in the index that the statements sign, and all records in the log that they sign.
    root = index_root(
        part.slots, subset_root([(each.number, each.hash()) for each in part.opened], part.slots, part.path)
    )
    if any((each.log.size, each.index_root) != (size, root) for each in statements):
        raise VerificationError("the proof's slots are not those of the index that the monitor signed")
    if (last := max(shown)) >= size:
        raise VerificationError(f"{shown[last]} is later than the {size:,} records that the monitor has seen")
    opened = {each.key: each for each in part.opened}

    def slot(key: Key) -> OpenedSlot:
        if key not in opened:
            raise VerificationError(f"the proof is NOT complete: it does not show what bears on {key[0]} {key[1]!r}")
        return opened[key]

    def at(position: int) -> Entry:
        if position not in shown:
            raise VerificationError(f"the proof is NOT complete: it leaves out record {position}, which bears on it")
        return shown[position]

    # 9. A run is whole.
    if is_whole and len(own) != (count := slot(("run", run)).records):
        raise VerificationError(f"the proof is NOT complete: run {run!r} has {count:,} records, not {len(own):,}")
    # 10. All that is due is here, and in its place.
    due = Due(view, run, is_whole, slot, at)
    due.gather(own, held.values(), lambda notice: notice.index not in held)
    # 11. Nothing else is.
    if due.beside.keys() != {entry.index for entry in beside} or len(due.slots) != len(part.opened):
        raise VerificationError("the proof has a slot or a leaf that it does not need")
    voided = frozenset(each.record.of_run for each in beside if type(each.record) is Informational)
    return Vouched(run, tuple(due.resting), voided), due.continuations
