"""The remote log, read by name. Each leaf is proved; that a name is absent is the service's word."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NoReturn

from ledger.client.history import History, Seen, check_included
from ledger.client.receipts import RemoteCommit
from ledger.client.transport import Transport
from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_LOOKUP
from ledger.recording.receipt import Receipt
from ledger.records.codec import decode_canonical
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure
from ledger.records.names import NO_RUN
from ledger.records.view import Entry, LogView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import leaf_hash
from ledger.wire import LookedUp, Lookup

Name = tuple[str, str]  # the run's and the record's

_READ_AHEAD = 64


class RemoteView(LogView):
    """Unlike a stored view it is no snapshot: each new question is put to the log as it is then."""

    def __init__(self, transport: Transport, history: History) -> None:
        self.origin = history.origin
        self.size = history.latest.checkpoint.size
        self.found: dict[Name, Entry | None] = {}
        self._transport = transport
        self._history = history
        self._removals: dict[int, Entry | None] = {}
        self._listed: list[Entry] = []
        self._bodies: dict[int, bytes | None] = {}

    def _ask(self, request: Lookup) -> tuple[list[Entry], LookedUp]:
        before = self._history.latest
        request.since = before.checkpoint.size
        answer = self._transport.call("/v1/lookup", LookedUp, request)
        seen = self._history.accept(before, answer.checkpoint, answer.consistency)
        try:
            entries = {
                each.index: Entry(each.index, leaf_hash(each.leaf), each.leaf, decode_canonical(each.leaf))
                for each in answer.records
            }
        except InputError as error:
            raise VerificationError(f"the service sent a record that cannot be read: {error}") from None
        check_included(seen.checkpoint, {index: entry.hash for index, entry in entries.items()}, answer.path)
        self.size = max(self.size, seen.checkpoint.size)
        self.found.update({(entry.record.run, entry.record.name): entry for entry in entries.values()})
        for each in answer.records:
            notice = self._removals[each.index] = None if each.removal is None else entries.get(each.removal)
            if each.removal is not None and not (
                notice and isinstance(notice.record, Removal) and notice.record.covers(each.index)
            ):
                raise VerificationError(f"the service shows no notice that removed the body of record {each.index}")
        return list(entries.values()), answer

    def look_up(self, names: Iterable[Name]) -> None:
        wanted = [name for name in dict.fromkeys(names) if name not in self.found]
        for at in range(0, len(wanted), MAX_LOOKUP):
            self._ask(Lookup(wanted[at : at + MAX_LOOKUP]))
        for name in wanted:
            self.found.setdefault(name, None)

    def prefetch(self, names: Iterable[Name]) -> None:
        self.look_up(names)

    def find(self, run: str, name: str) -> Entry | None:
        try:
            return self.found[run, name]
        except KeyError:
            self.look_up([(run, name)])
            return self.found[run, name]

    def run_entries(self, run: str, prefix: str = "") -> Sequence[Entry]:
        return self._list(run, prefix, 0)

    def run_since(self, run: str, start: int) -> list[Entry] | None:
        # After an erasure, only the whole run shows whether it was touched. To start afresh needlessly would cost a
        # token that cannot read text all that its adapter remembers.
        if start and self._list(NO_RUN, Erasure.prefix(), start):
            return super().run_since(run, start)
        return self._list(run, "", start)

    def _list(self, run: str, prefix: str, first: int) -> list[Entry]:
        listed: dict[int, Entry] = {}
        start: int | None = first
        while start is not None:
            entries, answer = self._ask(Lookup(run=run, prefix=prefix, start=start))
            listed.update({e.index: e for e in entries if e.record.run == run and e.record.name.startswith(prefix)})
            if answer.next is not None and not start < answer.next < self.size:
                raise VerificationError("the service's list of the run's records does not come to an end")
            start = answer.next
        self._listed = [listed[index] for index in sorted(listed) if index >= first]
        return self._listed

    def removal(self, index: int) -> Entry | None:
        return self._removals.get(index)

    def stored_body(self, entry: Entry) -> bytes | None:
        if not self._history.grant.bodies:
            return None
        if entry.index not in self._bodies:  # an adapter that resumes a run reads its bodies in order
            after = bisect_right(self._listed, entry.index, key=attrgetter("index"))
            try:
                self._fetch_bodies([entry, *self._listed[after : after + _READ_AHEAD]])
            except InputError:  # too much text for one answer
                self._fetch_bodies([entry])
        return self._bodies.pop(entry.index, None)

    def _fetch_bodies(self, entries: Sequence[Entry]) -> None:
        _, answer = self._ask(Lookup([(each.record.run, each.record.name) for each in entries], bodies=True))
        self._bodies = {each.index: each.body for each in answer.records}

    def receipt(self, entry: Entry) -> Receipt:
        entries, answer = self._ask(Lookup([(entry.record.run, entry.record.name)]))
        if entry not in entries:
            raise VerificationError(f"the service no longer shows {entry}")
        seen = Seen(Checkpoint.unverified(answer.checkpoint.encode()), answer.checkpoint)  # `_ask` has checked it
        return RemoteCommit(seen, {each.index: each.hash for each in entries}, answer.path).receipt(entry)

    def _unavailable(self) -> NoReturn:
        raise InputError("a client reads records by run and name; for this question, get a proof and verify it")

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        self._unavailable()

    def dependants(self, entry: Entry) -> list[Entry]:
        self._unavailable()

    def runs(self) -> list[str]:
        return self._transport.call("/v1/runs", list[str])
