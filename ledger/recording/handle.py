"""A record on its way into the log, and the caller's hold on it afterwards."""

from __future__ import annotations

import time
from typing import Any, Protocol, TypeAlias

from msgspec.structs import replace

from ledger.errors import InputError
from ledger.recording.receipt import Receipt
from ledger.records.kinds.base import Notice, Record
from ledger.records.names import fresh_name
from ledger.records.refs import HandedOut, Refs
from ledger.records.view import Entry
from ledger.tlog.keys import Signer

MaybeNone: TypeAlias = Any  # None only inside a batch, so a type checker need not ask about it after each call


class Committed(Protocol):
    """A durable commit, of an embedded ledger or a remote one."""

    def receipt(self, entry: Entry) -> Receipt: ...


class Rehearsing(Protocol):
    def rehearse(self) -> None:
        """Fill in the entries of the drafts that wait here, for a caller that asks for an id before the commit."""


class Listed:
    """The lists of subjects that one `Run` has drafted, kept so that they can be made again after an erasure."""

    def __init__(self) -> None:
        self.drafts: list[Handle] = []
        self.checked = 0  # a size of the log at which none of them needed that


class Handle(HandedOut):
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
        self.preview: Rehearsing | None = None  # the open batch that holds it

    @classmethod
    def of_notice(cls, draft: Notice, refs: Refs = (), stored: bytes | None = None) -> Handle:
        """Return the handle of a notice, which gets a fresh name if it has none. @private"""
        draft.name = draft.name or draft.prefix(draft.about) + fresh_name()
        return cls(draft, refs, stored)

    def copy(self) -> Handle:
        """Return a handle of the same draft, to commit on its own. @private"""
        return Handle(replace(self.draft), self.refs, self.stored, self.key)

    def settle(self, commit: Committed) -> None:
        """Note that the record is durable, and let go of its text and of the handles that it cites. @private"""
        self.commit = commit
        self.refs = ()
        self.stored = self.preview = self.subjects = None

    def abandon(self) -> None:
        """Note that the record was not committed, as far as its caller knows. @private"""
        self.entry = self.preview = None

    @property
    def id(self) -> str:
        """The leaf hash in hex. Inside a batch it is final unless another writer takes the name first."""
        if self.entry is None and self.preview is not None:
            self.preview.rehearse()
        if self.entry is None:
            raise InputError(f"{self.name!r} was not recorded")
        return self.entry.id

    @property
    def kind(self) -> str:
        """The kind of record, such as "evidence" or "decision"."""
        return self.draft.kind

    @property
    def index(self) -> int | MaybeNone:
        """The position in the log, or None until the record is committed."""
        return self.entry.index if self.commit and self.entry else None

    @property
    def receipt(self) -> Receipt | MaybeNone:
        """The signed receipt, or None until the record is committed. It needs no open ledger."""
        return self.commit.receipt(self.entry) if self.commit and self.entry else None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} in run {self.run!r}, index {self.index}>"
