"""The record that says that spans came after the part of their trace which had ended later was mapped.

A record cannot gain links, so those that were mapped first may rest on more than they show.
"""

from ledger.records.view import Entry, LogView

LATE_SPANS = "late-spans"


def late_spans(view: LogView, run: str) -> Entry | None:
    """Return the run's record of that, if it has one."""
    entry = view.find(run, LATE_SPANS) if run else None
    return entry if entry and entry.record.kind == "evidence" else None
