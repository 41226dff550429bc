"""Which records are older than a given moment. A clock may have been wrong, so the order of the log has a say too."""

import time

from ledger.records.view import Entry, LogView

_CLOCK_SET_SINCE = 946_684_800_000_000  # the year 2000; a clock that shows less was never set
_SKEW = 3_600_000_000  # an hour, by which writers' clocks may differ


class Age:
    """Divides the log, from `start` on, into an old part and a young one. Times are microseconds since 1970.

    The old part ends at `boundary`: the place that the fewest records contradict by their times. A time that cannot be
    right has no say. It costs a pass over the leaves.
    """

    def __init__(self, view: LogView, before: int, start: int = 0) -> None:
        self.before = before
        self.boundary = start
        self._latest = time.time_ns() // 1000 + _SKEW
        lead = best = 0  # of old records over young ones
        for entry in view.entries(start):
            record = entry.record
            if (record.body or record.kind == "seal") and self._is_possible(record.time):
                if record.time < before:
                    lead += 1
                elif record.time >= before + _SKEW:
                    lead -= 1
                if lead > best:
                    best, self.boundary = lead, entry.index + 1

    def _is_possible(self, stamp: int) -> bool:
        return _CLOCK_SET_SINCE <= stamp <= self._latest

    def is_old(self, entry: Entry) -> bool:
        """Tell whether the record is in the old part, and its own time agrees or cannot be right."""
        return entry.index < self.boundary and self.may_be_old(entry)

    def may_be_old(self, entry: Entry) -> bool:
        """Judge by the record's own time alone."""
        return entry.record.time < self.before or not self._is_possible(entry.record.time)

    def is_misdated(self, entry: Entry) -> bool:
        """Tell whether the record's own time says that it is old, and its place in the log does not."""
        return entry.index >= self.boundary and entry.record.time < self.before
