"""Views that are held in memory: a proof's records, and records on their way into a log."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from ledger.records.kinds.removal import Removal
from ledger.records.names import NO_RUN, SEAL
from ledger.records.view import Entry, LogView

_index = attrgetter("index")


class MemoryView(LogView):
    """Records added in log order, with or without holes between them."""

    def __init__(self, origin: str, size: int = 0) -> None:
        self.origin = origin
        self.size = size
        self.added: list[Entry] = []
        self.bodies: dict[int, bytes] = {}
        self.citations: dict[int, list[Entry]] = {}  # by the index of the record that is linked to
        self._runs: dict[str, dict[str, Entry]] = {}
        self._removals: list[tuple[Entry, Removal]] = []

    def add(self, entry: Entry, targets: Sequence[Entry], stored: bytes | None) -> None:
        record = entry.record
        run, name = record.run, record.name
        self.added.append(entry)
        self.size = entry.index + 1
        if name:
            if run in self._runs:
                self._runs[run][name] = entry
            else:
                self._runs[run] = {name: entry}
        if stored is not None:
            self.bodies[entry.index] = stored
        for target in targets:
            citing = self.citations.get(target.index)
            if citing is None:
                self.citations[target.index] = [entry]
            elif citing[-1] is not entry:
                citing.append(entry)
        if not run and isinstance(record, Removal):
            self._removals.append((entry, record))

    def find(self, run: str, name: str) -> Entry | None:
        names = self._runs.get(run)
        return names.get(name) if names else None

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        first = bisect_left(self.added, start, key=_index)
        last = len(self.added) if stop is None else bisect_left(self.added, stop, key=_index)
        return map(self.added.__getitem__, range(first, last))

    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        names = self._runs.get(run, {})
        return [entry for name, entry in names.items() if name.startswith(prefix)] if prefix else names.values()

    def runs(self) -> list[str]:
        return [run for run in self._runs if run != NO_RUN]

    def dependants(self, entry: Entry) -> list[Entry]:
        return list(self.citations.get(entry.index, ()))

    def removal(self, index: int) -> Entry | None:
        return self._removal_after(None, index)

    def _removal_after(self, found: Entry | None, index: int) -> Entry | None:
        for entry, removal in self._removals:
            if removal.covers(index) and removal.outranks(found):
                found = entry
        return found

    def stored_body(self, entry: Entry) -> bytes | None:
        return self.bodies.get(entry.index)


class StagedView(MemoryView):
    """A log as it will be once the records added here are appended to `base`."""

    def __init__(self, base: LogView) -> None:
        self.rebase(base)

    def rebase(self, base: LogView) -> None:
        """Start again on `base`, which now holds what was staged."""
        MemoryView.__init__(self, base.origin, base.size)
        self.base = base
        self.complete = base.complete

    def pause(self) -> None:
        """Mark a point between two records at which a store may write out what is staged, to bound its memory."""

    def find(self, run: str, name: str) -> Entry | None:
        """This and `is_vacant` run for each record, so they make no call where they can help it."""
        names = self._runs.get(run)
        if names and name in names:
            return names[name]
        stored = self.base.looked_up.get(run)
        return stored[name] if stored and name in stored else self.base.find(run, name)

    def is_vacant(self, run: str, name: str) -> bool:
        staged = self._runs.get(run, ())
        try:
            stored = self.base.looked_up[run]
            return not (stored[name] or stored[SEAL] or name in staged or SEAL in staged)
        except KeyError:
            return super().is_vacant(run, name)

    def prefetch(self, names: Iterable[tuple[str, str]]) -> None:
        self.base.prefetch(names)

    def holds_whole(self, run: str) -> bool:
        return self.base.holds_whole(run)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        return chain(self.base.entries(start, stop), super().entries(start, stop))

    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        return chain(self.base.run_entries(run, prefix), list(super().run_entries(run, prefix)))

    def runs(self) -> list[str]:
        return list(dict.fromkeys(self.base.runs() + super().runs()))

    def by_agent(self, agent: str) -> Iterable[Entry]:
        return chain(self.base.by_agent(agent), [entry for entry in self.added if entry.record.agent == agent])

    def by_kind(self, kind: str) -> Iterable[Entry]:
        return chain(self.base.by_kind(kind), [entry for entry in self.added if entry.record.kind == kind])

    def dependants(self, entry: Entry) -> list[Entry]:
        return (self.base.dependants(entry) if entry.index < self.base.size else []) + super().dependants(entry)

    def removal(self, index: int) -> Entry | None:
        return self._removal_after(self.base.removal(index), index)

    def stored_body(self, entry: Entry) -> bytes | None:
        if self._removal_after(None, entry.index):
            return None
        return self.base.stored_body(entry) if entry.index < self.base.size else super().stored_body(entry)
