"""The view that an audit builds as it goes. It keeps names and ids, and reads old leaves again when it needs them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator

from ledger.errors import VerificationError
from ledger.records.codec import decode
from ledger.records.kinds.removal import Removal
from ledger.records.names import NO_RUN, SEAL
from ledger.records.view import Entry, LogView
from ledger.tlog.merkle import leaf_hash
from ledger.verify.audit.chunks import read_leaves
from ledger.verify.audit.source import LogSource

_RECENT = 32_768  # entries kept decoded; up to twice as many are
_RECENT_BYTES = 32 << 20
_GROUP = 256  # leaves read again together
_GROUPS_KEPT = 16


class _Citations:
    """For each record, a chain of those that link to it. A dict of lists would take far more memory."""

    def __init__(self) -> None:
        self._latest = array("q")  # by record: its latest citation, or -1
        self._earlier = array("q")  # by citation: the one before it of the same record, or -1
        self._citing = array("q")  # by citation: the record that makes it

    @property
    def size(self) -> int:
        return len(self._latest)

    def add(self, targets: Iterable[int]) -> None:
        """Append the next record, which links to these earlier ones."""
        index = len(self._latest)
        for target in targets:
            self._earlier.append(self._latest[target])
            self._latest[target] = len(self._citing)
            self._citing.append(index)
        self._latest.append(-1)

    def of(self, index: int) -> list[int]:
        found, citation = [], self._latest[index] if index < self.size else -1
        while citation >= 0:
            found.append(self._citing[citation])
            citation = self._earlier[citation]
        return found[::-1]


class AuditedView(LogView):
    """Its index is made from the verified leaves, so the operator's own cannot hide a record from a query."""

    handed_over = True

    def __init__(self, origin: str, source: LogSource) -> None:
        self.origin = origin
        self.size = 0
        self.removals: dict[int, Entry] = {}
        self._source = source
        self._names: dict[str, dict[str, int]] = {}
        self._continuations: dict[str, list[str]] = {}  # so that most questions need no `dependants`
        self._ids = bytearray()
        self._recent: list[Entry] = []
        self._recent_from = 0
        self._recent_bytes = 0
        self._groups: dict[int, list[bytes]] = {}
        self._citations = _Citations()

    def add(self, entry: Entry) -> None:
        record = entry.record
        self._recent.append(entry)
        self._ids += entry.hash
        self.size += 1
        if record.name:
            try:
                self._names[record.run][record.name] = entry.index
            except KeyError:
                self._names[record.run] = {record.name: entry.index}
        if record.kind == "continuation":
            self._continuations.setdefault(record.links[0].run, []).append(record.run)
        elif not record.run and isinstance(record, Removal):
            for index in record.indexes():
                if record.outranks(self.removals.get(index)):
                    self.removals[index] = entry

    def forget_old(self, bytes_added: int) -> None:
        self._recent_bytes += bytes_added
        if len(self._recent) > 2 * _RECENT or self._recent_bytes > _RECENT_BYTES:
            dropped = len(self._recent) // 2
            del self._recent[:dropped]
            self._recent_from += dropped
            self._recent_bytes //= 2

    def ids(self, start: int, stop: int) -> list[bytes]:
        return [bytes(self._ids[32 * index : 32 * index + 32]) for index in range(start, stop)]

    def at(self, index: int) -> Entry:
        if index >= self._recent_from:
            return self._recent[index - self._recent_from]
        group, offset = divmod(index, _GROUP)
        leaves = self._groups.get(group)
        if leaves is None or offset >= len(leaves):
            if len(self._groups) >= _GROUPS_KEPT:
                self._groups.clear()
            stop = min((group + 1) * _GROUP, self.size)
            leaves = self._groups[group] = read_leaves(self._source, group * _GROUP, stop)
        leaf = leaves[offset]
        digest = leaf_hash(leaf)
        if digest != self._ids[32 * index : 32 * index + 32]:
            raise VerificationError(f"record {index} has changed since it was verified")
        return Entry(index, digest, leaf, decode(leaf))

    def find(self, run: str, name: str) -> Entry | None:
        names = self._names.get(run)
        index = names.get(name) if names else None
        if index is None:
            return None
        return self._recent[index - self._recent_from] if index >= self._recent_from else self.at(index)

    def is_vacant(self, run: str, name: str) -> bool:
        names = self._names.get(run)
        return not names or not (name in names or SEAL in names)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        return map(self.at, range(start, self.size if stop is None else min(stop, self.size)))

    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        names = self._names.get(run, {})
        return map(
            self.at, [index for name, index in names.items() if name.startswith(prefix)] if prefix else names.values()
        )

    def runs(self) -> list[str]:
        return [run for run in self._names if run != NO_RUN]

    def continuations(self, run: str) -> list[str]:
        return list(self._continuations.get(run, ()))

    def dependants(self, entry: Entry) -> list[Entry]:
        """The first call reads every leaf again, since few audits need this."""
        citations = self._citations
        for later in self.entries(citations.size):
            citations.add({self._names[link.run][link.name] for link in later.record.links})
        return list(map(self.at, citations.of(entry.index)))

    def removal(self, index: int) -> Entry | None:
        return self.removals.get(index)

    def stored_body(self, entry: Entry) -> bytes | None:
        return None if entry.index in self.removals else next(self._source.bodies(entry.index, entry.index + 1))
