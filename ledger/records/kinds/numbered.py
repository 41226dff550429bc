"""Notices that are numbered without holes: an agent's keys, the log's keys and compression receipts."""

from collections.abc import Callable

from ledger.records.kinds.base import Entry, RuleView
from ledger.records.names import NO_RUN


def all_numbered(view: RuleView, name_of: Callable[[int], str], first: int = 0) -> list[Entry]:
    """Return the notices named `name_of(first)`, `name_of(first + 1)` and so on."""
    found: list[Entry] = []
    while entry := view.find(NO_RUN, name_of(first + len(found))):
        found.append(entry)
    return found


def last_numbered(view: RuleView, name_of: Callable[[int], str]) -> Entry | None:
    """Return the last of the notices that count from 0, in a logarithmic number of reads. Each signature asks."""
    last, known, step, is_bounded = None, 0, 1, False
    while step:
        if entry := view.find(NO_RUN, name_of(known + step - 1)):
            last, known = entry, known + step
        else:
            is_bounded = True
        step = step // 2 if is_bounded else known
    return last
