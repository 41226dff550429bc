"""Keeps a repeated import from bringing back text that was erased or pruned, and says what it left out."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ledger.errors import ConflictError
from ledger.importers.documents import Place, error_at
from ledger.importers.stream import Drafts
from ledger.recording.handle import Handle
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.names import NO_RUN
from ledger.records.refs import locate
from ledger.records.view import Entry

if TYPE_CHECKING:
    from ledger.store.view import StoredView

_NAMES_REMEMBERED = 4_096


def unremoved(view: StoredView, drafts: Drafts, notes: list[str]) -> Drafts:
    """Yield the drafts but for those that repeat a record whose text is gone. Each run that loses some gets a note."""
    skipped: Counter[str] = Counter()
    removals = (entry for kind in (Erasure, Summary) for entry in view.run_entries(NO_RUN, kind.prefix()))
    yield from _unremoved(view, drafts, skipped) if any(removals) else drafts
    notes += (
        f"NOT stored: {count:,} of the texts for run {run!r}, since the records of those names were erased or pruned. "
        "They could be compared only by length. If they are new texts, give them new names."
        for run, count in (+skipped).items()
    )


def _unremoved(view: StoredView, drafts: Drafts, skipped: Counter[str]) -> Drafts:
    """An erased list of subjects is stored again only if its run gains text, which must be found by those people."""
    lists: dict[str, list[tuple[Place, Handle]]] = {}
    growing: set[str] = set()
    left_out: set[tuple[str, str]] = set()
    for number, (place, handle) in enumerate(drafts):
        if number % _NAMES_REMEMBERED == 0:
            view.looked_up.clear()
        run = handle.run
        found = view.find(run, handle.name)
        is_list = handle.kind == "subjects"
        if found is None and left_out:
            _refuse_citing(left_out, place, handle)
        if found is None and handle.stored is not None and not is_list:
            growing.add(run)
            for listed in lists.pop(run, ()):
                skipped[run] -= 1
                yield listed
        if found is None or not view.removal(found.index) or (is_list and run in growing):
            yield place, handle
        elif is_list or _may_be_the_same(view, found, handle):
            skipped[run] += 1
            handle.entry = found  # a later repeat may cite it
            left_out.add((run, handle.name))
            if is_list:
                lists.setdefault(run, []).append((place, handle))
        else:
            yield place, handle  # for the builder to refuse


def _refuse_citing(left_out: set[tuple[str, str]], place: Place, handle: Handle) -> None:
    """The file's text may differ from the erased one, and the new record would be bound to that for good."""
    for run, name in left_out.intersection(locate(target, handle.run) for _, target in handle.refs):
        cause = (
            f"{handle.name!r} is new and cites {name!r} in run {run!r}, whose text was erased or pruned, so it cannot "
            "be compared with the file's. If it is the same, leave its line out; if not, give it a new name"
        )
        raise error_at(place, ConflictError(cause))


def _may_be_the_same(view: StoredView, removed: Entry, handle: Handle) -> bool:
    record, length = removed.record, view.body_span(removed.index)[1]
    return (record.kind, record.agent, length) == (handle.kind, handle.draft.agent, len(handle.stored or b""))
