"""The view that an audit builds as it goes. It keeps names and hashes, and reads old leaves again if need be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from msgspec import Struct

from ledger.errors import VerificationError
from ledger.records.body import commitment
from ledger.records.codec import decode
from ledger.records.kinds.removal import Removal
from ledger.records.names import NO_RUN, SEAL
from ledger.records.view import LONGEST_READ_AHEAD, Entry, LogView, Narrowing
from ledger.tlog.merkle import leaf_hash, root_of
from ledger.verify.audit.chunks import GROUP, Checked, Hashes, read_leaves
from ledger.verify.audit.source import LogSource

_RECENT = 32_768  # entries kept decoded; up to twice as many are
_RECENT_BYTES = 32 << 20
_GROUPS_KEPT = 16
_ENTRIES_KEPT = 4_096  # old ones that were read again
_TABLES_KEPT = 256

_decode_names = msgspec.msgpack.Decoder(dict[str, int]).decode


class Catalogue(Struct):
    """What finds the records of an audited log. It follows from their leaves, and holds no text."""

    hashes: Hashes = msgspec.field(default_factory=Hashes)
    runs: dict[str, bytes] = {}  # each run's names and their indexes, packed, since a question needs few runs
    cited_by: dict[str, list[int]] = {}  # by run, the records outside it that link into it
    continuations: dict[str, list[str]] = {}
    removals: dict[int, int] = {}  # by record, the notice that removed its body
    agents: dict[str, list[int]] = {}  # the groups that hold a record of each agent
    kinds: dict[str, list[int]] = {}


class _Citations(Struct):
    """The records that link to each record of one run, worked out from so many of its own and of those outside."""

    citing: dict[bytes, list[int]] = {}
    own: int = 0
    outside: int = 0


class AuditedView(LogView):
    """Its catalogue is made from the verified leaves, so the operator's own index cannot hide a record from a query.

    Whatever it reads again is checked against the hashes under the signed root.
    """

    handed_over = True

    def __init__(self, origin: str, source: LogSource, catalogue: Catalogue) -> None:
        self.origin = origin
        self.size = catalogue.hashes.size
        self.catalogue = catalogue
        self._source = source
        self._names: dict[str, dict[str, int]] = {}  # of the runs that are unpacked
        self._recent: list[Entry] = []
        self._recent_from = self.size
        self._recent_bytes = 0
        self._groups: dict[int, list[bytes]] = {}
        self._old: dict[int, Entry] = {}
        self._citations: dict[str, _Citations] = {}

    def add(self, entry: Entry) -> None:
        record, catalogue = entry.record, self.catalogue
        run = record.run
        self._recent.append(entry)
        self.size += 1
        if record.name:
            if run not in self._names:
                self._names[run] = self._unpack(run)
                catalogue.runs.setdefault(run, b"\x80")  # an empty map
            self._names[run][record.name] = entry.index
        for link in record.links:
            if link.run != run:
                citing = catalogue.cited_by.setdefault(link.run, [])
                if citing[-1:] != [entry.index]:
                    citing.append(entry.index)
                if link.relation == "continues":
                    catalogue.continuations.setdefault(link.run, []).append(run)
        if not run and isinstance(record, Removal):
            # The rules allow a second removal of a body only if it erases what was pruned.
            catalogue.removals.update(dict.fromkeys(record.indexes(), entry.index))

    def end_chunk(self, chunk: Checked) -> None:
        """Take note of a chunk whose records were all added."""
        catalogue, first = self.catalogue, self.size - len(chunk.records)
        catalogue.hashes.roots += chunk.hashes.roots
        catalogue.hashes.tail = chunk.hashes.tail
        for at in range(-(first % GROUP), len(chunk.records), GROUP):
            group, records = (first + at) // GROUP, chunk.records[max(0, at) : at + GROUP]
            _mention(catalogue.agents, {record.agent for record in records}, group)
            _mention(catalogue.kinds, {record.kind for record in records}, group)
        self._recent_bytes += sum(map(len, chunk.leaves))
        if len(self._recent) > 2 * _RECENT or self._recent_bytes > _RECENT_BYTES:
            dropped = len(self._recent) // 2
            del self._recent[:dropped]
            self._recent_from += dropped
            self._recent_bytes //= 2

    def pack(self) -> Catalogue:
        """Bring the catalogue up to date, which also frees the memory of the unpacked runs."""
        self.catalogue.runs.update({run: msgspec.msgpack.encode(names) for run, names in self._names.items()})
        self._names = {}
        return self.catalogue

    def _unpack(self, run: str) -> dict[str, int]:
        packed = self.catalogue.runs.get(run)
        return {} if packed is None else self._names.setdefault(run, _decode_names(packed))

    def root_at(self, size: int) -> bytes:
        full = size // GROUP
        return Hashes(self.catalogue.hashes.roots[:full], [each.hash for each in self.entries(full * GROUP, size)]).root

    def at(self, index: int) -> Entry:
        if index >= self._recent_from:
            return self._recent[index - self._recent_from]
        entry = self._old.get(index)
        if entry is None:
            group, offset = divmod(index, GROUP)
            leaves = self._groups.get(group)
            leaf = (leaves if leaves and offset < len(leaves) else self._read_again(group))[offset]
            if len(self._old) >= _ENTRIES_KEPT:
                self._old.clear()
            entry = self._old[index] = Entry(index, leaf_hash(leaf), leaf, decode(leaf))
        return entry

    def _read_again(self, group: int) -> list[bytes]:
        hashes = self.catalogue.hashes
        start, stop = group * GROUP, min((group + 1) * GROUP, hashes.size)
        leaves = read_leaves(self._source, start, stop)
        due = hashes.roots[group] if group < len(hashes.roots) else root_of(hashes.tail)
        if root_of(list(map(leaf_hash, leaves))) != due:
            raise VerificationError(f"one of the records {start} to {stop - 1} has changed since it was verified")
        if len(self._groups) >= _GROUPS_KEPT:
            self._groups.clear()
        self._groups[group] = leaves
        return leaves

    def find(self, run: str, name: str) -> Entry | None:
        index = (self._names.get(run) or self._unpack(run)).get(name)
        if index is None:
            return None
        return self._recent[index - self._recent_from] if index >= self._recent_from else self.at(index)

    def is_vacant(self, run: str, name: str) -> bool:
        names = self._names.get(run) or self._unpack(run)
        return not (name in names or SEAL in names)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        return map(self.at, range(start, self.size if stop is None else min(stop, self.size)))

    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        names = self._names.get(run) or self._unpack(run)
        return map(
            self.at, [index for name, index in names.items() if name.startswith(prefix)] if prefix else names.values()
        )

    def runs(self) -> list[str]:
        return [run for run in self.catalogue.runs if run != NO_RUN]

    def _in_groups(self, groups: Iterable[int]) -> Iterator[Entry]:
        return (entry for group in groups for entry in self.entries(group * GROUP, (group + 1) * GROUP))

    def by_agent(self, agent: str) -> Iterable[Entry]:
        return (each for each in self._in_groups(self.catalogue.agents.get(agent, ())) if each.record.agent == agent)

    def by_kind(self, kind: str) -> Iterable[Entry]:
        return (each for each in self._in_groups(self.catalogue.kinds.get(kind, ())) if each.record.kind == kind)

    def candidates(self, narrowing: Narrowing) -> Iterable[Entry]:
        """A search reads the bodies in bulk. One that is absent or not as committed is passed on, to be judged."""
        test, removals = narrowing.body, self.catalogue.removals
        if test is None or narrowing.agent is not None or narrowing.kind is not None:
            return super().candidates(narrowing)
        return (
            entry
            for entry, stored in zip(self.entries(), self._source.bodies(0, self.size), strict=True)
            if entry.record.body
            and (stored is None or entry.index in removals or test(stored) or commitment(stored) != entry.record.body)
        )

    def continuations(self, run: str) -> list[str]:
        return list(self.catalogue.continuations.get(run, ()))

    def dependants(self, entry: Entry) -> list[Entry]:
        """The first call for a run reads that run again, and the records that cite it."""
        run, tables = entry.record.run, self._citations
        table = tables.pop(run, None) or _Citations()
        own, outside = self._names.get(run) or self._unpack(run), self.catalogue.cited_by.get(run, [])
        if (table.own, table.outside) != (len(own), len(outside)):
            for index in sorted([*list(own.values())[table.own :], *outside[table.outside :]]):
                for target in {link.id for link in self.at(index).record.links if link.run == run}:
                    table.citing.setdefault(target, []).append(index)
            table.own, table.outside = len(own), len(outside)
        if len(tables) >= _TABLES_KEPT:
            tables.pop(next(iter(tables)), None)  # the one that was used longest ago
        tables[run] = table
        return list(map(self.at, table.citing.get(entry.hash, ())))

    def removal(self, index: int) -> Entry | None:
        notice = self.catalogue.removals.get(index)
        return None if notice is None else self.at(notice)

    def _stored_bodies(self, indexes: list[int]) -> dict[int, bytes]:
        found = {}
        for _, group in groupby(indexes, lambda index: index // GROUP):
            wanted = set(group)
            first, last = min(wanted), max(wanted)
            for index, stored in enumerate(self._source.bodies(first, last + 1), first):
                if stored and index in wanted and len(stored) <= LONGEST_READ_AHEAD:
                    found[index] = stored
        return found

    def stored_body(self, entry: Entry) -> bytes | None:
        if entry.index in self.catalogue.removals:
            return None
        stored = self._read_ahead.get(entry.index) or next(self._source.bodies(entry.index, entry.index + 1))
        if stored is None and entry.record.body and not self._source.may_withhold:
            raise unexplained_absence(entry)
        return stored


def unexplained_absence(entry: Entry) -> VerificationError:
    return VerificationError(f"the body of {entry} is missing, and no erasure or compression says why")


def _mention(groups: dict[str, list[int]], names: Iterable[str | None], group: int) -> None:
    for name in names:
        if name is not None and (known := groups.setdefault(name, []))[-1:] != [group]:
            known.append(group)
