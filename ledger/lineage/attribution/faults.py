"""How far a fault reaches.

A fault passes along every link by which one record rests on another, with one exception. An edit whose action is
"correct" replaces the text of the revisions before it, so their own faults stop there. It keeps their inputs, unless
it lists `derived_from` itself: then that is the step's whole basis.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from ledger.lineage.text.copies import Copies, Document
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.base import Record
from ledger.records.kinds.reasoning import CITABLE, Edit
from ledger.records.kinds.review import DOCUMENTS, Quarantine, lift_of, quarantines_on
from ledger.records.view import Entry, LogView

_IN_TEXT, _IN_INPUTS = 1, 2  # where a record's fault lies


def placings(view: LogView) -> list[list[Entry]]:
    """Return the quarantines in force, each with the marks that were placed with it on the copies of a document."""
    notices = [entry for entry in view.notices(Quarantine) if not lift_of(view, entry)]
    placed: list[list[Entry]] = []
    documents: dict[str, list[Entry]] = {}
    for entry in notices:
        mark = entry.record
        assert isinstance(mark, Quarantine)
        if mark.links and mark.placing in documents:
            documents[mark.placing].append(entry)
            continue
        placed.append([entry])
        if mark.of_agent == DOCUMENTS:
            documents[mark.placing] = placed[-1]
    return placed


def in_force(view: LogView, run: str | None, agent: str | None) -> Iterator[Entry]:
    for entry, *_ in placings(view):
        mark = entry.record
        assert isinstance(mark, Quarantine)
        marked_agent = view.target(mark.links[0]).record.agent if mark.links else mark.of_agent
        if (run is None or mark.of_run in ("", run)) and (agent in (None, marked_agent) or marked_agent == DOCUMENTS):
            yield entry


def quarantined_copies(view: LogView, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Copies]]:
    """Yield each quarantine of a document that is in force, with those of `entries` that are or may be copies."""
    for notice in view.notices(Quarantine, DOCUMENTS):
        if lift_of(view, notice) is None:
            document = Document.named_in(view.body(notice))
            unread = Copies([], [entry for entry in entries if entry.record.kind in CITABLE], [])
            yield notice, document.copies(view, view.reading(entries)) if document else unread


class Marks(NamedTuple):
    """By the id of a record, the first notice that keeps it in quarantine, or that may."""

    certain: dict[bytes, Entry]
    unchecked: dict[bytes, Entry]  # later than the quarantine of a document, and the texts cannot be compared
    unread: set[bytes]  # likewise, but earlier, so that the operator has marked it if it could still be read
    mentioning: set[bytes]  # they have the name of a source that is in quarantine, and are not taken as copies


def marks_on(view: LogView, entries: Sequence[Entry]) -> Marks:
    marks = Marks({}, {}, set(), set())
    for notice, marked in quarantines_on(view, entries):
        if lift_of(view, notice) is None:
            for entry in marked:
                marks.certain.setdefault(entry.hash, notice)
    for notice, (found, absent, mentioning) in quarantined_copies(view, entries):
        marks.mentioning.update(entry.hash for entry in mentioning)
        for entry in found:
            marks.certain.setdefault(entry.hash, notice)
        for entry in absent:
            if entry.index > notice.index:
                marks.unchecked.setdefault(entry.hash, notice)
            else:
                marks.unread.add(entry.hash)
    return marks


def quarantined(view: LogView, entries: Sequence[Entry]) -> dict[bytes, Entry]:
    """Return, by the id of each of `entries` that is in quarantine, the first notice that keeps it there."""
    return marks_on(view, entries).certain


def _inherits(record: Record) -> tuple[bool, bool]:
    """Tell whether a record keeps the text, and the inputs, of the revisions that it revises."""
    if type(record) is not Edit or record.action != "correct":
        return True, True
    return False, all(link.relation != "derived_from" for link in record.links)


def relied_on(chain: Sequence[Entry], tips: Iterable[Entry]) -> set[bytes]:
    """Return the ids of `tips` and of all whose fault would reach them. `chain` has all upstream, in log order."""
    texts = {tip.hash for tip in tips}
    inputs = set(texts)
    for entry in reversed(chain):
        uses_text, uses_inputs = entry.hash in texts, entry.hash in inputs
        if not (uses_text or uses_inputs):
            continue
        keeps_text, keeps_inputs = _inherits(entry.record)
        for link in entry.record.links:
            if link.relation == "revises":
                if uses_text and keeps_text:
                    texts.add(link.id)
                if uses_inputs and keeps_inputs:
                    inputs.add(link.id)
            elif uses_inputs and link.relation in RESTS_ON:
                texts.add(link.id)
                inputs.add(link.id)
    return texts


def _passed_on(fault: int, record: Record, relation: str) -> int:
    """Return what `record` takes over from the fault of one that it links to by `relation`."""
    if relation == "revises":
        keeps_text, keeps_inputs = _inherits(record)
        return fault & (_IN_TEXT * keeps_text | _IN_INPUTS * keeps_inputs)
    return _IN_INPUTS if fault and relation in RESTS_ON else 0


def affected(entries: Iterable[Entry], faulty: Container[bytes]) -> set[bytes]:
    """Return the ids of those of `entries`, which are in log order, that are `faulty` or that such a fault reaches."""
    faults: dict[bytes, int] = {}
    for entry in entries:
        fault = _IN_TEXT if entry.hash in faulty else 0
        for link in entry.record.links:
            if link.id in faults:
                fault |= _passed_on(faults[link.id], entry.record, link.relation)
        if fault:
            faults[entry.hash] = fault
    return set(faults)


def spread(view: LogView, faulty: Iterable[Entry]) -> Iterator[tuple[Entry, bool, bool]]:
    """Yield `faulty` and all that rests on them, each with whether it is one of them, and whether it is `affected`.

    Both are in log order, so a record can be forgotten as soon as it has been yielded.
    """
    starts = iter(faulty)
    start = next(starts, None)
    waiting: list[tuple[int, Entry]] = []
    faults: dict[int, int] = {}  # of those that wait
    while start or waiting:
        if start and not (waiting and waiting[0][0] < start.index):
            entry, is_start, start = start, True, next(starts, None)
            if entry.index in faults:
                heappop(waiting)
        else:
            entry, is_start = heappop(waiting)[1], False
        fault = faults.pop(entry.index, 0) | _IN_TEXT * is_start
        yield entry, is_start, bool(fault)
        for later in view.dependants(entry):
            for link in later.record.links:
                if link.id == entry.hash and link.relation in RESTS_ON:
                    if later.index not in faults:
                        heappush(waiting, (later.index, later))
                    faults[later.index] = faults.get(later.index, 0) | _passed_on(fault, later.record, link.relation)
