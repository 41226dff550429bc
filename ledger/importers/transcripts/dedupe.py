"""Tells a conversation that was imported before from another of the same name, by comparing the bodies.

Once a text is erased only its length is left to compare. Nothing better can be kept: whatever could recognise the text
later, even a digest under the ledger's secret, could also confirm a guess at it. So such a match is only a doubt.

For the same reason, what is learnt about the runs `NAME`, `NAME~2`, ... is held in memory, and only until text is
removed. It proposes runs; `_compare` decides.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from ledger.importers.transcripts.chats import usual_list
from ledger.mapping.json_text import Digits
from ledger.records.body import pack_body, same_body, unsalted
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.names import SEAL

if TYPE_CHECKING:
    from ledger.engine.engine import Engine
    from ledger.records.view import Entry
    from ledger.store.view import StoredView

Bodies = Mapping[str, bytes]  # stored bodies, by the names of their records
Sizes = tuple[int, ...]

_OPENING = ("m0", "m1")


class Match(NamedTuple):
    run: str
    gone: int  # texts that were erased or pruned, and so could not be compared
    is_whole: bool  # or else one conversation is the beginning of the other, or their seals differ


def first_release_bodies(chat: Any) -> Bodies | None:
    """Return the bodies that version 0.1 stored for a list of messages, or for an object that holds one."""
    field = usual_list(chat := _with_floats(chat))
    others = dict(chat) if field else {}
    items = others.pop(field) if field else chat
    if type(items) is not list or not all(type(item) is dict for item in items):
        return None
    bodies = {"system": pack_body(others.pop("system"))} if others.get("system") else {}
    for number, item in enumerate(items):
        fields = dict(item)
        is_split = bool(item.get("content"))
        bodies[f"m{number}"] = pack_body(fields.pop("content"), {"metadata": fields}) if is_split else pack_body(item)
    return bodies | ({SEAL: pack_body(others)} if others else {})


def _with_floats(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_floats(item) for key, item in value.items()}
    if type(value) is list:
        return [_with_floats(item) for item in value]
    return float(value) if type(value) is Digits and abs(float(value)) != float("inf") else value


def _texts(view: StoredView, run: str) -> dict[str, Entry]:
    entries = (entry for entry in view.run_entries(run) if entry.record.body)
    return {
        each.record.name: each for each in entries if isinstance(each.record, Contribution) or each.record.name == SEAL
    }


def _opening(view: StoredView, run: str) -> Sizes:
    return tuple(view.body_span(entry.index)[1] for name in _OPENING if (entry := view.find(run, name)))


def _compare(view: StoredView, run: str, bodies: Bodies, people: Collection[str]) -> Match | None:
    """Return None if `run` holds another conversation, or one that can be stored again without bringing text back."""
    stored = _texts(view, run)
    gone, is_whole = 0, stored.keys() == bodies.keys()
    for name in (name for name in bodies if name in stored):
        entry, body = stored[name], bodies[name]
        fits = view.body_span(entry.index)[1] == len(body)  # a length outlasts its text
        kept = view.checked_body(entry) if fits else None
        if fits and (kept is None or same_body(kept, body)):
            gone += kept is None
        elif name == SEAL:
            is_whole = False
        else:
            return None
    # Naming a person who was taken for an agent is how an import is corrected.
    named = (stored[name].record for name in people if name in stored)
    is_corrected = any(isinstance(record, Contribution) and record.actor != "human" for record in named)
    return Match(run, gone, is_whole) if gone or (is_whole and not is_corrected) else None


def is_taken(view: StoredView, run: str) -> bool:
    return view.find(run, "m0") is not None or next(iter(view.run_entries(run)), None) is not None


def _mark(bodies: Iterable[tuple[str, bytes]]) -> int:
    return hash(frozenset((name, hash(unsalted(body))) for name, body in bodies))


class _NumberedRuns:
    """Each run is read at most once, and only if its first messages have the sizes of one that is looked for."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._number = 1
        self._size = size  # of the log, when it was last found that no text had been removed since
        self._unread: dict[Sizes, list[str]] = {}
        self._intact: dict[int, list[str]] = {}
        self._with_losses: dict[Sizes, list[str]] = {}

    def is_current(self, view: StoredView) -> bool:
        since, self._size = self._size, view.size
        return not any(view.notices_since(kind, since) for kind in (Erasure, Summary))

    def catch_up(self, view: StoredView) -> str:
        """Note the runs that are new, and return the first free name."""
        while is_taken(view, run := self._name if self._number == 1 else f"{self._name}~{self._number}"):
            if sizes := _opening(view, run):
                self._unread.setdefault(sizes, []).append(run)
            self._number += 1
        return run

    def candidates(self, view: StoredView, bodies: Bodies) -> Iterator[str]:
        opening = tuple(len(bodies[name]) for name in _OPENING if name in bodies)
        for sizes in {opening, opening[:1]}:
            for run in self._unread.get(sizes, ()):
                kept = {name: view.checked_body(entry) for name, entry in _texts(view, run).items()}
                if None in kept.values():
                    self._with_losses.setdefault(sizes, []).append(run)
                else:
                    self._intact.setdefault(_mark((name, body or b"") for name, body in kept.items()), []).append(run)
            self._unread.pop(sizes, None)
            yield from self._with_losses.get(sizes, ())
        yield from self._intact.get(_mark(bodies.items()), ())


_known: WeakKeyDictionary[Engine, dict[str, _NumberedRuns]] = WeakKeyDictionary()


def _numbered_runs(engine: Engine, view: StoredView, name: str) -> _NumberedRuns:
    known = _known.setdefault(engine, {})
    if name not in known or not known[name].is_current(view):
        known[name] = _NumberedRuns(name, view.size)
    return known[name]


def free_name(engine: Engine, view: StoredView, wanted: str) -> str:
    return _numbered_runs(engine, view, wanted).catch_up(view)


def matches(engine: Engine, view: StoredView, wanted: str, bodies: Bodies, people: Collection[str]) -> list[Match]:
    """Return the runs that hold this conversation, or may have. Call it under the write lock."""
    if view.find(wanted, "m0") and (match := _compare(view, wanted, bodies, people)) and not match.gone:
        return [match]
    numbered = _numbered_runs(engine, view, wanted)
    numbered.catch_up(view)
    return [match for run in numbered.candidates(view, bodies) if (match := _compare(view, run, bodies, people))]
