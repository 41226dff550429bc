"""The ways in which a caller names a record, and what each comes to."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from ledger.errors import InputError, NotFoundError
from ledger.records.names import as_id
from ledger.records.view import Entry, LogView


class Named(Protocol):
    """Any record that was handed out: by a recording call, an adapter or a query, or from a proof."""

    @property
    def run(self) -> str: ...
    @property
    def name(self) -> str: ...


# A name or id in the same run, a (run, name) pair or {"run": ..., "name": ...}, or the record itself.
Ref = str | tuple[str, str] | Mapping[str, str] | Named
Refs = Sequence[tuple[str, Any]]  # (relation, Ref)


class HandedOut:
    """The base of a handle and of a record that a query returned."""

    __slots__ = ()

    @property
    def id(self) -> str:
        raise NotImplementedError


class _HalfOfPair(Struct, frozen=True):
    """One of two texts that were given as a tuple where a list may stand: a run and a name, or two names."""

    pair: tuple[str, str]
    name: str


def related(relation: str, targets: Ref | Iterable[Ref] | None) -> list[tuple[str, Any]]:
    """Pair each of `targets` with `relation`. A lone name or record counts as a list of one."""
    if targets is None:
        return []
    if type(targets) is list:  # the tests for abstract classes below are slow
        return [(relation, target) for target in targets]
    if isinstance(targets, HandedOut | str | Mapping) or not isinstance(targets, Iterable):
        return [(relation, targets)]
    if type(targets) is tuple and list(map(type, targets)) == [str, str]:
        return [(relation, _HalfOfPair(targets, name)) for name in targets]
    return [(relation, target) for target in targets]


def locate(target: object, run: str) -> tuple[str, str]:
    """Return the run and the name (or id) that a reference gives, from within `run`."""
    if isinstance(target, str):
        return run, target
    if isinstance(target, _HalfOfPair):
        return run, target.name
    place: Any
    if isinstance(target, Mapping):
        place = (target.get("run", run), target.get("name")) if set(target) <= {"run", "name"} else ()
    else:
        place = target if isinstance(target, tuple) else (getattr(target, "run", None), getattr(target, "name", None))
    if len(place) != 2 or not all(isinstance(part, str) for part in place):
        raise InputError(f"{target!r:.80} names no record: give a handle, a name, or a run and a name")
    return place[0], place[1]


def _meaning(view: LogView, half: _HalfOfPair, run: str) -> Ref:
    first, second = half.pair
    if view.find(first, second) is None:
        return half.name
    if view.find(run, first) and view.find(run, second):
        raise InputError(f"{half.pair!r:.300} may be two names, or a run and a name: write [a, b] or [(a, b)]")
    return half.pair


def resolve(view: LogView, target: object, run: str) -> Entry:
    """Return the entry that a reference names. Raises NotFoundError.

    Bare text in the form of an id is an id first. In evidence it is nothing else, or the operator could answer a
    question about one record with a decoy that has its id for a name.
    """
    if isinstance(target, _HalfOfPair):
        target = _meaning(view, target, run)
    run, wanted = locate(target, run)
    if isinstance(target, str | tuple) and as_id(wanted):
        if by_id := view.find_id(run, wanted):
            return by_id
        if view.handed_over and (decoy := view.find(run, wanted)):
            raise InputError(f"no record has the id {wanted}; {decoy} only has it for a name, and its id is {decoy.id}")
    found = view.lookup(run, wanted)
    if getattr(target, "id", found.id) != found.id:
        raise NotFoundError(f"{found.record.name!r} comes from another ledger: the record of that name here differs")
    return found
