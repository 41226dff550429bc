"""Which decisions are, or once were, the outcome of their run."""

from collections.abc import Iterable, Iterator

from ledger.records.kinds.reasoning import Decision
from ledger.records.kinds.run import Outcome
from ledger.records.view import Entry, LogView


def outcomes_in(view: LogView, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Yield each decision that became the outcome, with the record that made it so: itself, or the operator's mark."""
    for entry in entries:
        record = entry.record
        if type(record) is Decision and record.outcome:
            yield entry, entry
        elif type(record) is Outcome:
            yield view.target(record.links[0]), entry


def needs_evidence(view: LogView, entry: Entry) -> bool:
    """Tell whether a record is a decision that is open to dispute. An outcome is, whatever exemption it claims."""
    record = entry.record
    return type(record) is Decision and (
        record.exemption is None
        or record.outcome
        or any(type(later.record) is Outcome for later in view.dependants(entry))
    )
