"""Tells a conversation that was imported before from another of the same name.

No digest of a text may be stored, so what is learnt about the runs `NAME`, `NAME~2`, ... is held in memory for as long
as the ledger is open. It only proposes runs; `_compare` decides.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ledger.records.body import same_body, unsalted

if TYPE_CHECKING:
    from ledger.engine.engine import Core
    from ledger.records.handle import Handle
    from ledger.store.view import StoredView

_OPENING = ("m0", "m1", "m2")

Sizes = tuple[int, ...]
Gone = frozenset[str]  # the names of a run's records whose texts were erased or pruned


def _compare(view: StoredView, run: str, drafts: list[Handle]) -> int | None:
    """Return None if `run` holds another conversation, or else how many of its texts are gone and went unchecked."""
    gone = 0
    for handle in drafts:
        entry, stored = view.find(run, handle.name), handle.stored
        if entry is None or (entry.record.kind, entry.record.agent) != (handle.kind, handle.draft.agent):
            return None
        if view.body_span(entry.index)[1] != len(stored or b""):  # a length outlasts its text
            return None
        if stored is not None:
            kept = view.checked_body(entry)
            if kept is not None and not same_body(kept, stored):
                return None
            gone += kept is None
    return None if view.find(run, f"m{len(drafts) - 1 - (drafts[0].name == 'system')}") else gone


def _is_free(view: StoredView, run: str) -> bool:
    return not view.find(run, "m0") and next(iter(view.run_entries(run)), None) is None


def _mark(texts: Iterable[tuple[str, int, bytes | None]]) -> int:
    """Hash each record's name, the size of its body, and the body unless it is gone."""
    return hash(tuple((name, size, stored and hash(unsalted(stored))) for name, size, stored in texts))


class _Namesakes:
    """Each run is read at most once, and only if its first messages have the sizes of one that is looked for."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._number = 1
        self._unread: dict[Sizes, list[str]] = {}
        self._read: dict[Sizes, dict[Gone, dict[int, list[str]]]] = {}

    def catch_up(self, view: StoredView) -> str:
        """Note the runs that are new, and return the first free name."""
        while not _is_free(view, run := self._name if self._number == 1 else f"{self._name}~{self._number}"):
            sizes = tuple(view.body_span(entry.index)[1] for name in _OPENING if (entry := view.find(run, name)))
            self._unread.setdefault(sizes, []).append(run)
            self._number += 1
        return run

    def candidates(self, view: StoredView, drafts: list[Handle]) -> Iterator[str]:
        bodies = {handle.name: handle.stored for handle in drafts if handle.stored}
        sizes = tuple(len(bodies[name]) for name in _OPENING if name in bodies)
        if sizes in self._unread:
            for run in self._unread[sizes]:
                self._note(view, run, self._read.setdefault(sizes, {}))
            del self._unread[sizes]
        for gone, runs in self._read.get(sizes, {}).items():
            yield from runs.get(
                _mark((name, len(body), None if name in gone else body) for name, body in bodies.items()), ()
            )

    @staticmethod
    def _note(view: StoredView, run: str, read: dict[Gone, dict[int, list[str]]]) -> None:
        entries = [entry for entry in view.run_entries(run) if entry.record.body]
        gone = frozenset(entry.record.name for entry in entries if view.removal(entry.index))
        mark = _mark((each.record.name, view.body_span(each.index)[1], view.checked_body(each)) for each in entries)
        read.setdefault(gone, {}).setdefault(mark, []).append(run)


_known: WeakKeyDictionary[Core, dict[str, _Namesakes]] = WeakKeyDictionary()


def choose_run(ledger: Core, view: StoredView, wanted: str, drafts: list[Handle]) -> tuple[str, int | None]:
    """Return the run that holds this conversation and its number of lost texts, or else a free name and None.

    Call it under the write lock, with a view of what is committed.
    """
    if _is_free(view, wanted):
        return wanted, None
    if _compare(view, wanted, drafts) == 0:
        return wanted, 0
    namesakes = _known.setdefault(ledger, {}).setdefault(wanted, _Namesakes(wanted))
    free = namesakes.catch_up(view)
    matches = [
        (run, gone) for run in namesakes.candidates(view, drafts) if (gone := _compare(view, run, drafts)) is not None
    ]
    return min(matches, key=lambda match: match[1]) if matches else (free, None)
