"""A record on its way into the log, and the caller's hold on it afterwards."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from ledger.errors import InputError, NotFoundError
from ledger.records.kinds.base import Notice, Record
from ledger.records.names import as_id, fresh_name
from ledger.records.view import Entry, LogView
from ledger.tlog.keys import Signer

if TYPE_CHECKING:
    from ledger.recording.receipt import Receipt


class Named(Protocol):
    """Any record that was handed out: by a recording call, an adapter or a query, or from a proof."""

    @property
    def run(self) -> str: ...
    @property
    def name(self) -> str: ...


# A name or id in the same run, a (run, name) pair or {"run": ..., "name": ...}, or the record itself.
Ref = str | tuple[str, str] | Mapping[str, str] | Named
Refs = Sequence[tuple[str, Any]]  # (relation, Ref)


class Committed(Protocol):
    """A durable commit, of an embedded ledger or a remote one."""

    def receipt(self, entry: Entry) -> Receipt: ...


class Listed:
    """The lists of subjects that one `Run` has drafted, kept so that they can be made again after an erasure."""

    def __init__(self) -> None:
        self.drafts: list[Handle] = []
        self.checked = 0  # a size of the log at which none of them needed that


class Handle:
    """A record as a recording call returns it: its `run`, `name` and `id`, and once committed its `receipt`.

    Its leaf is made under the write lock, where names and links are settled.
    """

    __slots__ = ("commit", "draft", "entry", "key", "name", "preview", "refs", "run", "stored", "subjects")

    def __init__(self, draft: Record, refs: Refs = (), stored: bytes | None = None, key: Signer | None = None) -> None:
        draft.time = time.time_ns() // 1000
        self.run = draft.run
        self.name = draft.name
        self.draft = draft
        self.refs = refs
        self.stored = stored
        self.key = key  # the agent's own, if it has one
        self.subjects: Listed | None = None  # of its run, if it has any
        self.entry: Entry | None = None
        self.commit: Committed | None = None
        self.preview: Callable[[], None] | None = None  # set by an open batch; fills `entry` before the commit

    @classmethod
    def of_notice(cls, draft: Notice, refs: Refs = (), stored: bytes | None = None) -> Handle:
        """Return the handle of a notice, which gets a fresh name if it has none."""
        draft.name = draft.name or draft.prefix(draft.about) + fresh_name()
        return cls(draft, refs, stored)

    def copy(self) -> Handle:
        """Return a handle of the same draft, to commit on its own."""
        return Handle(replace(self.draft), self.refs, self.stored, self.key)

    def settle(self, commit: Committed) -> None:
        """Note that the record is durable, and let go of its text and of the handles that it cites."""
        self.commit = commit
        self.refs = ()
        self.stored = self.preview = self.subjects = None

    def abandon(self) -> None:
        """Note that the record was not committed, as far as its caller knows."""
        self.entry = self.preview = None

    @property
    def id(self) -> str:
        """The leaf hash in hex. Inside a batch it is final unless another writer takes the name first."""
        if self.entry is None and self.preview is not None:
            self.preview()
        if self.entry is None:
            raise InputError(f"{self.name!r} was not recorded")
        return self.entry.id

    @property
    def kind(self) -> str:
        """The kind of record, such as "evidence" or "decision"."""
        return self.draft.kind

    @property
    def index(self) -> int | None:
        """The position in the log, or None until the record is committed."""
        return self.entry.index if self.commit and self.entry else None

    @property
    def receipt(self) -> Receipt | None:
        """The signed receipt, or None until the record is committed. It needs no open ledger."""
        return self.commit.receipt(self.entry) if self.commit and self.entry else None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} in run {self.run!r}, index {self.index}>"


class _HalfOfPair(Struct, frozen=True):
    """One of two texts that were given as a tuple where a list may stand: a run and a name, or two names."""

    pair: tuple[str, str]
    name: str


def related(relation: str, targets: Ref | Iterable[Ref] | None) -> list[tuple[str, Any]]:
    """Pair each of `targets` with `relation`. A lone name or record counts as a list of one."""
    if targets is None:
        return []
    if type(targets) is list and len(targets) == 1:
        return [(relation, targets[0])]
    if isinstance(targets, Handle | str | Mapping) or not isinstance(targets, Iterable):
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
