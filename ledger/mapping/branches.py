"""Where in a program an event happens, and so what had finished before it.

Adapters hold these objects and change them without I/O. They outlive a mapper that is thrown away.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any
from uuid import UUID

from msgspec import Struct

from ledger.errors import InputError
from ledger.mapping.messages import Message


class RecordRef(Struct, frozen=True, gc=False):
    """A record that the mapping drafted or found. It can be cited, read and proved like a handle."""

    run: str
    name: str


@dataclass(eq=False)
class Invocation:
    """One call of a program, or one trace.

    `lane` is an opaque name for the conversation: invocations share handoffs and approvals only if they share it.
    `given` is what the caller handed in, or None if that is not known. Data that is no message has the role "input".
    `resumes` says that the program's state holds what the lane's earlier invocations did.
    `reports_all` says that the framework reports every model call, so that any other answer was made by code.
    `id`, if given, goes into each record, so that a reader can tell whether `Mapper.end` ever came.
    """

    lane: str | None = None
    given: list[Message] | None = None
    metadata: Mapping[str, Any] | None = None
    tags: Sequence[str] = ()
    subjects: Sequence[str] = ()
    resumes: bool = False
    id: str | None = None
    reports_all: bool = False
    thread: str | None = field(default=None, init=False)  # its pseudonym, since the id may name a person
    turns: list[str] = field(default_factory=list, init=False)  # other texts that a person gave, such as approvals
    earlier: list[RecordRef] | None = field(default=None, init=False)  # covers those earlier invocations
    inputs: list[RecordRef] | None = field(default=None, init=False)  # covers `given`

    def concerns(self, subjects: object) -> None:
        """Add the one or several people that the caller's metadata names. Raises InputError for anything else."""
        if subjects is None:
            return
        listed = list(subjects) if isinstance(subjects, list | tuple | set | frozenset) else [subjects]
        if not all(type(each) is int or (isinstance(each, str | UUID) and each) for each in listed):
            raise InputError("ledger_subjects must be a text or a number, or a list of those, and none may be empty")
        self.subjects = list(dict.fromkeys([*self.subjects, *map(str, listed)]))


class Branch:
    """A stretch of work: an invocation, a node, a span or one call. Fork it when it begins, and join it when it ends.

    It sees what had been joined to each of its ancestors when the next one down was forked. So the work of a branch
    that ran beside it stays out of sight, even the part that was done first. Records may be added after the join.
    """

    __slots__ = ("__weakref__", "_covers", "_steps", "done", "invocation", "parent", "place", "saw")

    def __init__(self, invocation: Invocation, parent: Branch | None = None, saw: int = 0) -> None:
        self.invocation = invocation
        self.parent = parent
        self.saw = saw  # how many of the parent's `done`
        self.done: list[Branch | RecordRef] = []
        self.place: int | None = None  # in the parent's `done`, once it is joined
        self._steps: dict[Hashable, int] = {}
        self._covers: list[tuple[int, list[RecordRef]]] = []  # what stands for so many of `done`, and all before

    def fork(self, step: Hashable = None) -> Branch:
        """Begin a branch inside this one. Those of one `step` are parallel, whichever of them happens to run first."""
        saw = len(self.done) if step is None else self._steps.setdefault(step, len(self.done))
        return Branch(self.invocation, self, saw)

    def join(self) -> None:
        if self.parent is not None and self.place is None:
            self.place = len(self.parent.done)  # at worst too low, if another thread joins now
            self.parent.done.append(self)

    def sees(self, other: Branch) -> bool:
        """Tell whether `other` is this branch, one around it, or had finished before it. Both are of one invocation."""
        limits = dict(self._levels())
        if other in limits:
            return True
        while other.parent is not None and other.parent not in limits:
            other = other.parent
        return other.parent is not None and other.place is not None and other.place < limits[other.parent]

    def has_past(self) -> bool:
        return any(next(_records(level.done, 0, count), None) for level, count in self._levels())

    def past(
        self,
        opening: list[RecordRef],
        exists: Callable[[RecordRef], bool],
        group: Callable[[list[RecordRef]], RecordRef],
    ) -> list[RecordRef]:
        """Return a record or a set that stands for `opening` and all that this branch sees.

        `group` records a set. Each is an earlier one and what is new, so a record is listed once for each branch
        around it. `exists` tells what is in the log, since a draft is lost when its commit fails.
        """
        cover, uncovered = opening, []
        for level, count in self._levels():
            at = bisect_right(level._covers, count, key=itemgetter(0))
            while at and not all(map(exists, level._covers[at - 1][1])):
                del level._covers[at := at - 1]
            uncovered.append((level, at, level._covers[at - 1][0] if at else 0, count))
            if at:
                cover = level._covers[at - 1][1]
                break
        for level, at, start, count in reversed(uncovered):
            new = list(filter(exists, _records(level.done, start, count)))
            if len(cover := list(dict.fromkeys([*cover, *new]))) > 1:
                cover = [group(cover)]
            if new or (not at and cover):
                level._covers.insert(at, (count, cover))
        return cover

    def _levels(self) -> Iterator[tuple[Branch, int]]:
        """Yield this branch and those around it, each with how many of its `done` are in sight."""
        yield (level := self), len(self.done)
        while level.parent is not None:
            yield level.parent, level.saw
            level = level.parent


def _records(done: list[Branch | RecordRef], start: int, stop: int) -> Iterator[RecordRef]:
    waiting: list[Iterable[Branch | RecordRef]] = [map(done.__getitem__, range(start, stop))]
    while waiting:
        for each in waiting[-1]:
            if isinstance(each, Branch):
                waiting.append(iter(each.done))
                break
            yield each
        else:
            waiting.pop()
