"""The stored log as records. Whatever the index returns is checked against the leaf before it is used."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise, repeat
from operator import itemgetter

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_NAME_BYTES, MiB
from ledger.records.body import BodyState, commitment
from ledger.records.codec import decode
from ledger.records.kinds.base import Link, Notice, Record
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure
from ledger.records.memory import StagedView
from ledger.records.names import NO_RUN, SEAL, as_id
from ledger.records.view import LONGEST_READ_AHEAD, BodyTest, Entry, LogView, Narrowing
from ledger.store.backend import UNFINISHED_KEY, Transaction
from ledger.store.index import (
    AGENT,
    CITED,
    KIND,
    NAME,
    REMOVED,
    RUN,
    VOID,
    block_keys,
    damaged,
    name_key,
    prefix_of,
    require_logged,
    run_key,
    scan,
    summaries,
)
from ledger.store.log import NUMBER_BYTES, Log, Snapshot
from ledger.store.summaries import summarise, summary_items
from ledger.tlog.edge import WIDTH, TileKey
from ledger.tlog.merkle import leaf_hash

_SEARCHES_BEFORE_TABLE = 4
_RUNS_KEPT = 256  # whose records a view remembers by name, beside those that a commit has read ahead
_NOTICES_KEPT = 4_096
_LISTS_KEPT = 32  # of `run_entries`, each shorter than the next
_SHORT_LIST = 256
_SIFTED_BYTES = 4 * MiB  # a block with more text than this is read a body at a time
_LONGEST_KEY = 17 + MAX_NAME_BYTES
_GROUP_BYTES = {NAME: 17, REMOVED: NUMBER_BYTES - 1, CITED: NUMBER_BYTES - 1}

Notices = dict[str, Entry | None]  # by name


def _group_of(key: bytes) -> bytes | None:
    """The names of one run, or the removals or the dependants of 65,536 records."""
    length = _GROUP_BYTES.get(key[:1])
    return key[:length] if length and len(key) >= length else None


class StoredView(LogView):
    def __init__(self, origin: str, snapshot: Snapshot) -> None:
        self.origin = origin
        self.snapshot = snapshot
        self.size = self._latest_size = snapshot.size
        self._reader = snapshot.reader.reading_ahead(_group_of)
        self.looked_up: dict[str, dict[str, Entry | None]] = {}
        self._runs_kept = _RUNS_KEPT
        self._lists: dict[tuple[str, str], tuple[Entry, ...]] = {}
        self._gone: dict[int, BodyState] = {}  # bodies that were destroyed after the snapshot was taken

    def at(self, index: int) -> Entry:
        number, slot = divmod(index, WIDTH)
        block = self.snapshot.block(number)
        entry = block.entries[slot]
        if entry is None:
            leaf = block.leaves[slot]
            try:
                entry = block.entries[slot] = Entry(index, leaf_hash(leaf), leaf, decode(leaf))
            except InputError as error:
                raise VerificationError(f"record {index} cannot be read: {error}") from None
        return entry

    def _indexed(self, value: bytes | None) -> Entry | None:
        if value is None or value == VOID:
            return None
        index = int.from_bytes(value)
        if index < self.size:
            return self.at(index)
        if index >= self._latest_size:  # the index may already know of records beyond this snapshot
            self._latest_size = require_logged(self.snapshot.reader, index)
        return None

    def _named(self, run: str, name: str, value: bytes | None) -> Entry | None:
        entry = self._indexed(value)
        if entry is not None and (entry.record.run != run or entry.record.name != name):
            raise damaged(f"it gives {entry} for {name!r} in run {run!r}")
        return entry

    def find(self, run: str, name: str) -> Entry | None:
        try:
            return self.looked_up[run][name]
        except KeyError:
            entry = self._named(run, name, self._reader.get(name_key(run, name)))
            if run not in self.looked_up and len(self.looked_up) >= self._runs_kept:
                self.looked_up.clear()
            self.looked_up.setdefault(run, {})[name] = entry
            return entry

    def target(self, link: Link) -> Entry:
        """The links of a stored record were checked when it was appended, so one that leads nowhere means damage."""
        found = self.find(link.run, link.name)
        if found is None or found.hash != link.id:
            raise damaged(f"it lacks {link.name!r} in run {link.run!r}")
        return found

    def prefetch(self, names: Iterable[tuple[str, str]]) -> None:
        by_run: dict[str, list[str]] = {}
        for run, pairs in groupby(names, itemgetter(0)):
            by_run.setdefault(run, [SEAL]).extend(map(itemgetter(1), pairs))
        self._runs_kept += len(by_run)
        keys: list[bytes] = []
        for run, wanted in by_run.items():
            keys += map(prefix_of(NAME, run).__add__, map(str.encode, wanted))
        if max(map(len, keys), default=0) > _LONGEST_KEY:
            keys = [key for key in keys if len(key) <= _LONGEST_KEY]
        values = self._reader.get_many(keys)
        for run, wanted in by_run.items():
            found: dict[str, Entry | None] = dict.fromkeys(wanted)
            if values:
                prefix = prefix_of(NAME, run)
                found = {name: self._named(run, name, values.get(prefix + name.encode())) for name in wanted}
            self.looked_up.setdefault(run, {}).update(found)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        return map(self.at, range(start, self.size if stop is None else min(stop, self.size)))

    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        """Each question about a run lists it, and its notices, so the short lists are remembered."""
        if (first := self._lists.get((run, prefix))) is None:
            entries = self.named_since(run, prefix, 0)
            if len(first := tuple(islice(entries, _SHORT_LIST))) == _SHORT_LIST:
                return chain(first, entries)
            if len(self._lists) >= _LISTS_KEPT:
                self._lists.clear()
            self._lists[run, prefix] = first
        return first

    def run_since(self, run: str, start: int) -> list[Entry] | None:
        if not start:
            return list(self.run_entries(run))
        return None if self.notices_since(Erasure, start) else list(self.named_since(run, "", start))

    def notices_since(self, kind: type[Notice], start: int) -> list[Entry]:
        return list(self.named_since(NO_RUN, kind.prefix(), start))

    def named_since(self, run: str, prefix: str, start: int) -> Iterator[Entry]:
        if start and self.size - start <= WIDTH:  # the cost does not grow with the run
            named = (entry for entry in self.entries(start) if entry.record.name)
            return (entry for entry in named if entry.record.run == run and entry.record.name.startswith(prefix))
        return self._listed(run, scan(self._reader, name_key(run, prefix)), start)

    def _listed(self, run: str, keys: dict[bytes, bytes], start: int) -> Iterator[Entry]:
        """Every question about a run comes through here, so a sound key costs no call but `at`."""
        name_at = len(prefix_of(NAME, run))
        for key in sorted(keys, key=keys.__getitem__):
            if (index := int.from_bytes(keys[key])) >= start:
                name = key[name_at:].decode(errors="replace")
                if index < self.size and (entry := self.at(index)).record.name == name and entry.record.run == run:
                    yield entry
                else:
                    self._named(run, name, keys[key])  # which raises, unless the record is beyond this snapshot

    def find_id(self, run: str, text: str) -> Entry | None:
        return _among_latest(self, run, text) or super().find_id(run, text)

    def _run_at(self, key: bytes, value: bytes | None) -> str | None:
        entry = self._indexed(value)
        if entry is not None and run_key(entry.record.run) != key:
            raise damaged(f"it gives {entry} as the first of run {key[1:].decode(errors='replace')!r}")
        return entry.record.run if entry else None

    def require_run(self, run: str) -> None:
        if self._run_at(run_key(run), self._reader.get(run_key(run))) is None:
            super().require_run(run)

    def runs(self) -> list[str]:
        firsts = sorted(scan(self._reader, RUN).items(), key=itemgetter(1))
        return [run for key, value in firsts if (run := self._run_at(key, value))]

    def listed_runs(self) -> list[str]:
        firsts = sorted(scan(self._reader, RUN).items(), key=itemgetter(1))
        end = self.size.to_bytes(NUMBER_BYTES)
        return [key[1:].decode(errors="replace") for key, value in firsts if value < end or self._indexed(value)]

    def unsealed(self, runs: Iterable[str]) -> list[str]:
        keys = {run: name_key(run, SEAL) for run in runs}
        seals, end = self._reader.get_many(list(keys.values())), self.size.to_bytes(NUMBER_BYTES)
        return [run for run, key in keys.items() if seals.get(key, VOID) >= end]

    def _blocks(self, prefix: bytes) -> list[int]:
        return sorted(int.from_bytes(key[-NUMBER_BYTES:]) for key in scan(self._reader, prefix))

    def _in_blocks(self, numbers: Iterable[int]) -> Iterator[Entry]:
        for number in numbers:
            yield from self.entries(number * WIDTH, (number + 1) * WIDTH)

    def _mentioning(self, value: str | bytes, numbers: Iterable[int]) -> Iterator[Entry]:
        """Yield the records of these blocks whose leaves hold `value`. Leaves are canonical, so it has one spelling."""
        for number in numbers:
            if number * WIDTH < self.size:
                spelled, leaves = msgspec.json.encode(value), self.snapshot.block(number).leaves
                yield from [self.at(number * WIDTH + slot) for slot, leaf in enumerate(leaves) if spelled in leaf]

    def by_agent(self, agent: str) -> Iterable[Entry]:
        candidates = self._mentioning(agent, self._blocks(prefix_of(AGENT, agent)))
        return (entry for entry in candidates if entry.record.agent == agent)

    def by_kind(self, kind: str) -> Iterable[Entry]:
        candidates = self._mentioning(kind, self._blocks(prefix_of(KIND, kind)))
        return (entry for entry in candidates if entry.record.kind == kind)

    def candidates(self, narrowing: Narrowing) -> Iterable[Entry]:
        numbers = set(range(-(-self.size // WIDTH)))
        for table, name in ((AGENT, narrowing.agent), (KIND, narrowing.kind)):
            if name is not None:
                numbers.intersection_update(self._blocks(prefix_of(table, name)))
        if (period := (narrowing.after, narrowing.before)) != (None, None):
            numbers &= {number for number, summary in summaries(self.snapshot) if summary.spans(*period)}
        if narrowing.body is not None:
            return (entry for number in sorted(numbers) for entry in self._sifted(number, narrowing.body))
        named = narrowing.agent or narrowing.kind
        return self._mentioning(named, sorted(numbers)) if named else self._in_blocks(sorted(numbers))

    def _sifted(self, number: int, test: BodyTest) -> list[Entry]:
        """Return a block's records but those whose bodies fail `test` and match their commitments."""
        block = self.snapshot.block(number)
        start, size = block.offsets[0], block.offsets[-1] - block.offsets[0]
        try:
            text = self._reader.read_bodies(start, size) if size <= _SIFTED_BYTES else b""
        except VerificationError:  # reading them one by one says whose body is damaged
            text = b""
        bodies = (text[begin - start : end - start] if begin < end else None for begin, end in pairwise(block.offsets))
        return [
            self.at(index)
            for index, (leaf, stored) in enumerate(zip(block.leaves, bodies, strict=True), number * WIDTH)
            if stored is not None and (test(stored) or b2a_base64(commitment(stored), newline=False) not in leaf)
        ]

    def subject_lists(self, test: BodyTest) -> tuple[Iterable[Entry], list[int]]:
        places = {number * WIDTH + at.slot: at for number, summary in summaries(self.snapshot) for at in summary.lists}
        gone = set[int]()
        for notice in self.notices(Erasure):
            assert isinstance(notice.record, Removal)
            gone.update(places.keys() & notice.record.indexes())
        kept = {index: at for index, at in places.items() if index not in gone}
        bodies = self._reader.read_scattered([(at.offset, at.size) for at in kept.values()])
        return [
            self.at(index)
            for (index, at), stored in zip(kept.items(), bodies, strict=True)
            if test(stored) or not commitment(stored).startswith(at.check)
        ], sorted(gone)

    def dependants(self, entry: Entry) -> list[Entry]:
        numbers = [entry.index // WIDTH, *self._blocks(CITED + entry.index.to_bytes(NUMBER_BYTES))]
        found: list[Entry] = []
        for number in numbers:
            if number * WIDTH < self.size:
                found += self._citing(entry.hash, number)
        return found

    def _citing(self, cited: bytes, number: int) -> list[Entry]:
        """Where runs interleave, a walk needs one record of a block. Only one that keeps coming back decodes all."""
        block = self.snapshot.block(number)
        if block.citations is None:
            block.searches += 1
            if block.searches <= _SEARCHES_BEFORE_TABLE:
                candidates = self._mentioning(cited, [number])
                return [entry for entry in candidates if any(link.id == cited for link in entry.record.links)]
            citations: dict[bytes, list[Entry]] = {}
            for entry in self._in_blocks([number]):
                for target in {link.id for link in entry.record.links}:
                    citations.setdefault(target, []).append(entry)
            block.citations = citations
        return block.citations.get(cited, [])

    def removal(self, index: int) -> Entry | None:
        notice = self._indexed(self._reader.get(REMOVED + index.to_bytes(NUMBER_BYTES)))
        if notice and not (isinstance(notice.record, Removal) and notice.record.covers(index)):
            raise damaged(f"{notice} did not remove the body of record {index}")
        return notice

    def body_span(self, index: int) -> tuple[int, int]:
        """Return the offset and the size of a record's body in the stream."""
        number, slot = divmod(index, WIDTH)
        start, end = self.snapshot.block(number).offsets[slot : slot + 2]
        return start, end - start

    def _stored_bodies(self, indexes: list[int]) -> dict[int, bytes]:
        keys = [REMOVED + index.to_bytes(NUMBER_BYTES) for index in indexes]
        removed = self._reader.get_many(keys)
        spans = {index: self.body_span(index) for index, key in zip(indexes, keys, strict=True) if key not in removed}
        short = {index: span for index, span in spans.items() if span[1] <= LONGEST_READ_AHEAD}
        return dict(zip(short, self._reader.read_scattered(list(short.values())), strict=True))

    def stored_body(self, entry: Entry) -> bytes | None:
        if stored := self._read_ahead.get(entry.index):
            return stored
        if entry.record.body is None or self.removal(entry.index):
            return None
        try:
            return self._reader.read_bodies(*self.body_span(entry.index))
        except VerificationError as error:
            raise VerificationError(f"the body of {entry} cannot be read: {error}") from None

    def checked_body(self, entry: Entry) -> bytes | None:
        try:
            return super().checked_body(entry)
        except VerificationError:
            self.snapshot.reader.refresh()
            state = StoredView(self.origin, Log(self.snapshot.reader).snapshot()).removed_state(entry.index)
            if state is None:
                raise
            self._gone[entry.index] = state
            return None

    def removed_state(self, index: int) -> BodyState | None:
        return super().removed_state(index) or self._gone.get(index)


def _among_latest(view: LogView, run: str, text: str) -> Entry | None:
    """A writer mostly cites what it has just recorded, which then costs no pass over the run."""
    digest = as_id(text)
    latest = view.entries(max(0, view.size - WIDTH)) if digest else ()
    return next((each for each in latest if each.hash == digest and each.record.run == run and each.record.name), None)


class Appender(StagedView):
    """Stages records on a snapshot and writes them, with their index entries, into a transaction.

    `notices` are answers of `find` that hold for the snapshot. It keeps them true for the next commit, which asks for
    the same keys of the agents and of the log.
    """

    base: StoredView

    def __init__(self, origin: str, snapshot: Snapshot, txn: Transaction, keep_tiles: bool, notices: Notices) -> None:
        super().__init__(StoredView(origin, snapshot.through(txn)))
        self.txn = txn
        self.tiles: dict[TileKey, bytes] = {}  # those completed here, from which receipts are made later
        self._keep_tiles = keep_tiles
        self._notices = self.base.looked_up[NO_RUN] = notices

    def find_id(self, run: str, text: str) -> Entry | None:
        return _among_latest(self, run, text) or super().find_id(run, text)

    def pause(self) -> None:
        self.rebase(StoredView(self.origin, self.flush()))

    def flush(self) -> Snapshot:
        entries, bodies = self.added, self.bodies
        if not entries:
            return self.base.snapshot
        if NO_RUN in self._runs or len(self._notices) > _NOTICES_KEPT:
            self._notices.clear()
        records = [entry.record for entry in entries]
        snapshot, tiles = self.base.snapshot.append(
            self.txn,
            [entry.leaf for entry in entries],
            [entry.hash for entry in entries],
            list(map(bodies.get, range(self.base.size, self.size), repeat(b""))),
            entries,
            self._index_items(records),
        )
        if completed := range(self.base.size // WIDTH, snapshot.size // WIDTH):
            records[:0] = [entry.record for entry in self.base.entries(completed.start * WIDTH)]
            blocks = {number: records[at * WIDTH : (at + 1) * WIDTH] for at, number in enumerate(completed)}
            self.txn.put_many(summary_items((n, summarise(blocks[n], snapshot.block(n).offsets)) for n in completed))
        if self._keep_tiles:
            self.tiles.update(tiles)
        return snapshot

    def _index_items(self, records: list[Record]) -> dict[bytes, bytes]:
        items: dict[bytes, bytes] = {}
        for run, names in self._runs.items():
            prefix = prefix_of(NAME, run)
            items.update({prefix + name.encode(): entry.index.to_bytes(NUMBER_BYTES) for name, entry in names.items()})
        # The run of the log's last record is listed already, and is mostly the only one.
        known = [NO_RUN, *[last.record.run for last in self.base.snapshot.tail.entries[-1:] if last]]
        firsts = {run_key(run): next(iter(names.values())) for run, names in self._runs.items() if run not in known}
        listed = self.txn.get_many(list(firsts)) if firsts else {}
        items |= {key: at.index.to_bytes(NUMBER_BYTES) for key, at in firsts.items() if listed.get(key, VOID) == VOID}
        first = self.base.size
        for at in range(-(first % WIDTH), len(self.added), WIDTH):
            items |= block_keys((first + at) // WIDTH, records[max(0, at) : at + WIDTH])
        for target, citing in self.citations.items():
            if citing[-1].index // WIDTH != target // WIDTH:
                for number in {entry.index // WIDTH for entry in citing} - {target // WIDTH}:
                    items[CITED + target.to_bytes(NUMBER_BYTES) + number.to_bytes(NUMBER_BYTES)] = b""
        if self._removals and not self.txn.get(UNFINISHED_KEY):  # so that no removal is logged and never carried out
            items[UNFINISHED_KEY] = first.to_bytes(8)
        for notice, removal in self._removals:
            for index in removal.indexes():
                if self.removal(index) is notice:
                    items[REMOVED + index.to_bytes(NUMBER_BYTES)] = notice.index.to_bytes(NUMBER_BYTES)
        return items
