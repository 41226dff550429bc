"""What erasing and pruning have in common: a notice that accounts for absent bodies."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal

from ledger.errors import InputError
from ledger.records.kinds.base import Count, Entry, Notice, RuleView
from ledger.records.names import NO_RUN

Ranges = tuple[tuple[Count, Count], ...]

_RANGES_IN_A_LEAF = 1_500  # each takes at most 36 bytes


def target_lists(indexes: Iterable[int]) -> list[Ranges]:
    """Return the half-open ranges that hold exactly `indexes`, in lists that each fit a leaf."""
    ranges: list[tuple[int, int]] = []
    for index in sorted(set(indexes)):
        if ranges and ranges[-1][1] == index:
            ranges[-1] = (ranges[-1][0], index + 1)
        else:
            ranges.append((index, index + 1))
    return [tuple(ranges[at : at + _RANGES_IN_A_LEAF]) for at in range(0, len(ranges), _RANGES_IN_A_LEAF)]


class Removal(Notice):
    """Says that the bodies of the records at `targets` are gone. An erasure outranks a pruning."""

    targets: Ranges

    STATE: ClassVar[Literal["pruned", "erased"]]

    def indexes(self) -> Iterator[int]:
        for start, stop in self.targets:
            yield from range(start, stop)

    def removed(self, view: RuleView) -> Iterator[Entry]:
        """Yield those of its targets that the view holds."""
        for start, stop in self.targets:
            yield from view.entries(start, stop)

    def covers(self, index: int) -> bool:
        position = bisect_left(self.targets, (index + 1,))
        return position > 0 and index < self.targets[position - 1][1]

    def outranks(self, earlier: Entry | None) -> bool:
        return earlier is None or (self.STATE == "erased" and earlier.record.STATE != "erased")

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        if next(iter(view.run_entries(NO_RUN, cls.prefix())), None) is None:
            return ()
        removals = (view.removal(entry.index) for entry in entries if entry.record.body)
        return [removal for removal in removals if removal and type(removal.record) is cls]

    def check(self, view: RuleView) -> None:
        super().check(view)
        bounds = [bound for pair in self.targets for bound in pair]
        if not bounds or bounds != sorted(set(bounds)) or bounds[-1] > view.size:
            raise InputError("its targets must be separate, ascending ranges of earlier records")
