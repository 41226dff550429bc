"""Makes and signs leaves with the embedded ledger's builder, sends them, and checks the answer.

A commit is one request: it assumes that its names are free and its runs open, and the service refuses it if they are
not. Only then, or when it cites a record that it does not know, does the client look anything up.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from ledger.client.history import History, check_included
from ledger.client.receipts import RemoteCommit
from ledger.client.transport import Transport
from ledger.client.view import Name, RemoteView
from ledger.errors import ConflictError, ForbiddenError, InputError, VerificationError
from ledger.limits import MAX_INTEGER
from ledger.recording.builder import Builder, DeriveKey
from ledger.recording.group_commit import CommitQueue, Names, Work
from ledger.recording.handle import Handle, Listed
from ledger.recording.submission import is_completion
from ledger.records.codec import decode_canonical
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.signing import AgentKey
from ledger.records.memory import StagedView
from ledger.records.names import NO_RUN, SEAL
from ledger.records.view import Entry
from ledger.tlog.keys import Signer
from ledger.tlog.merkle import leaf_hash
from ledger.wire import Appended, Grant, Submit, with_sender

_REMEMBERED = 32_768  # records that can be cited without a lookup; up to twice as many are
_ATTEMPTS = 4  # each further one needs another writer to take one of the names between the lookup and the commit
_UNPLACED = MAX_INTEGER  # staged entries count from here, so that none is mistaken for one in the log


class _Known:
    """What was once found or written stays right. Only that an agent has no later key is an assumption."""

    def __init__(self) -> None:
        self.recent: dict[Name, Entry] = {}
        self.older: dict[Name, Entry] = {}
        self.keys: dict[Name, Entry | None] = {}

    def learn(self, entries: Iterable[Entry]) -> None:
        if len(self.recent) > _REMEMBERED:
            self.older, self.recent = self.recent, {}
        for entry in entries:
            record = entry.record
            if type(record) is AgentKey:
                self.keys[NO_RUN, record.name] = entry
                self.keys.setdefault((NO_RUN, AgentKey.name_of(record.agent, record.generation + 1)), None)
            elif record.name:
                self.recent[record.run, record.name] = entry


class _Base(RemoteView):
    """The log as the builder sees it. With `known`, it takes the names of the drafts to be free."""

    def __init__(self, transport: Transport, history: History, known: _Known | None) -> None:
        super().__init__(transport, history)
        self._known = known
        self.looked_up: dict[str, dict[str, Entry | None]] = {}  # the drafts' names, as far as they are known
        self.is_exact = False

    def prefetch(self, names: Iterable[Name]) -> None:
        names, known = list(names), self._known
        names += [(run, SEAL) for run in {run for run, _ in names}]
        if known is None:
            return self.look_up(names)
        recent, older = known.recent.get, known.older.get
        for run, keys in groupby(names, itemgetter(0)):
            if run != NO_RUN:
                self.looked_up.setdefault(run, {}).update({key[1]: recent(key) or older(key) for key in keys})

    def find(self, run: str, name: str) -> Entry | None:
        known, key = self._known, (run, name)
        if known is None:
            return super().find(run, name)
        if run == NO_RUN:
            if key not in known.keys:
                known.keys[key] = super().find(run, name)
            return known.keys[key]
        found = known.recent.get(key) or known.older.get(key)
        if found or (name.startswith("@set/") and key not in self.found):
            return found
        return super().find(run, name)

    def holds_whole(self, run: str) -> bool:
        """The service works out a seal, so the run is fetched only for a caller that wants the seal's id early."""
        return self.is_exact

    def stored_body(self, entry: Entry) -> None:
        """The service compares the text of a repeat."""


class _Drafting(Builder):
    """Leaves the importer's key and signatures to the service."""

    def __init__(self, base: _Base, derive_key: DeriveKey, grant: Grant, token: str) -> None:
        view = StagedView(base)
        view.size = _UNPLACED
        super().__init__(view, derive_key)
        self.handles: list[Handle] = []
        self._grant, self._token = grant, token

    def add_all(self, handles: Iterable[Handle]) -> None:
        handles, grant = list(handles), self._grant
        for handle in handles:
            draft = handle.draft
            if draft.agent not in grant.agents and draft.agent is not None and isinstance(draft, Contribution):
                if not grant.may_name(draft.agent) or handle.key is not None:
                    raise ForbiddenError(f"this token may not write as agent {draft.agent!r}")
                draft.imported = True
            if handle.stored and not grant.knows_text_of(draft.agent):
                handle.stored = with_sender(handle.stored, self._token)
        self.handles += handles
        super().add_all(handles)

    def _list_again(self, listed: Listed) -> None:
        """A client does not hear of erasures. So it repeats the lists, and the service refuses one that was erased."""
        self._listed = listed
        for remembered in listed.drafts:
            self.add_all([repeat := remembered.copy()])
            remembered.name = remembered.draft.name = repeat.name  # that of the list that follows an erased one

    def _prepare_signer(self, agent: str | None, given: Signer | None) -> None:
        if agent is not None:
            super()._prepare_signer(agent, given)

    def sign(self) -> None:
        waiting = self._stretches.waiting
        for stretch in [stretch for stretch in waiting if stretch[1] is None]:
            del waiting[stretch]
        super().sign()


class RemoteWriter:
    """Callers that arrive while a request is under way share the next, as they share a commit of an embedded ledger."""

    def __init__(self, transport: Transport, history: History, derive_key: DeriveKey) -> None:
        self._transport = transport
        self._history = history
        self._derive_key = derive_key
        self._known = _Known()
        self.queue = CommitQueue(self._write)

    def _builder(self, base: _Base) -> _Drafting:
        return _Drafting(base, self._derive_key, self._history.grant, self._transport.token)

    def rehearsal(self) -> Builder:
        base = _Base(self._transport, self._history, None)
        base.is_exact = True
        return self._builder(base)

    def _write(self, work: Work, _: Names) -> RemoteCommit:
        try:
            return self._attempt(work, _Base(self._transport, self._history, self._known))
        except ForbiddenError:
            raise
        except InputError:  # the cause may be one of the assumptions
            self._known.keys.clear()
        attempts = 0
        while True:
            base, attempts = _Base(self._transport, self._history, None), attempts + 1
            try:
                return self._attempt(work, base)
            except ConflictError:
                if attempts == _ATTEMPTS or not self._was_overtaken(base):
                    raise

    def _attempt(self, work: Work, base: _Base) -> RemoteCommit:
        builder = self._builder(base)
        work(builder)
        builder.sign()
        staged = builder.view
        entries, bodies = list(staged.added), [staged.bodies.get(entry.index) for entry in staged.added]
        for handle in builder.handles:
            if handle.entry and handle.entry.index < _UNPLACED:  # a repeat: the service proves it and compares its text
                entries.append(handle.entry)
                bodies.append(handle.stored)
        if not entries:
            return RemoteCommit(self._history.latest, {}, [])
        commit, placed = self._send(entries, bodies)
        for handle in builder.handles:
            handle.entry = handle.entry and placed[handle.entry.index]
        self._known.learn([*filter(None, base.found.values()), *placed.values()])
        return commit

    def _was_overtaken(self, base: _Base) -> bool:
        """Tell whether another writer has taken a name since `base` found it free."""
        now = RemoteView(self._transport, self._history)
        now.look_up(name for name, entry in base.found.items() if entry is None)
        return any(now.found.values())

    def _send(self, entries: Sequence[Entry], bodies: list[bytes | None]) -> tuple[RemoteCommit, dict[int, Entry]]:
        """Return the commit, and by the index that each entry had, the entry at its proved place."""
        before = self._history.latest
        request = Submit([entry.leaf for entry in entries], bodies, before.checkpoint.size)
        answer = self._transport.call("/v1/records", Appended, request)
        seen = self._history.accept(before, answer.checkpoint, answer.consistency)
        if len(answer.indexes) != len(entries):
            raise VerificationError(f"the service placed {len(answer.indexes)} of {len(entries)} records")
        placed: dict[int, Entry] = {}
        hashes: dict[int, bytes] = {}
        for at, (entry, index) in enumerate(zip(entries, answer.indexes, strict=True)):
            if index is None:
                if entry.record.name:
                    raise VerificationError(f"the service left out the record {entry.record.name!r}")
                continue
            made = _completed(entry, answer.completed[at]) if at in answer.completed else entry
            if hashes.setdefault(index, made.hash) != made.hash:
                raise VerificationError(f"the service placed two records at index {index}")
            placed[entry.index] = Entry(index, made.hash, made.leaf, made.record)
        check_included(seen.checkpoint, hashes, answer.path)
        return RemoteCommit(seen, hashes, answer.path), placed


def _completed(sent: Entry, leaf: bytes) -> Entry:
    try:
        record = decode_canonical(leaf)
    except InputError:
        record = None
    if record is None or not is_completion(record, sent.record):
        raise VerificationError(f"the service changed the record {sent.record.name!r}")
    return Entry(sent.index, leaf_hash(leaf), leaf, record)
