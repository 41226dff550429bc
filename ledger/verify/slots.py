"""The monitor's index: what bears on each run and each agent, worked out from the leaves alone.

The monitor, the operator and every audit compute it with this code. docs/format-monitor.md specifies it. A position
stands for its record, since a statement signs the log's root beside the index's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from ledger.errors import VerificationError
from ledger.records.hashing import bind_count, tag
from ledger.records.kinds.base import Contribution, Record
from ledger.records.kinds.compression import Compression, Verification
from ledger.records.kinds.retention import Erasure, Summary, run_of
from ledger.records.kinds.review import DOCUMENTS, Review
from ledger.records.kinds.signing import AgentKey
from ledger.records.names import SEAL
from ledger.records.view import Entry, LogView
from ledger.tlog.merkle import leaf_hash, node_hash, prove_subset, root_at

Kind = Literal["log", "run", "agent", "receipt"]
Key = tuple[Kind, str]
Chain = Literal["notices", "continuations", "citations"]
Filing = tuple[int, int]  # a record's position, and that of the one which it bears on; its own, if it bears on all
Read = Callable[[Sequence[bytes]], Mapping[bytes, bytes]]  # returns the values of those keys that exist

LOG: Key = ("log", "")
EMPTY_CHAIN = bytes(32)

_INDEX, _SLOT, _FILING = tag("monitor-index"), tag("index-slot"), tag("index-filing")
_COUNT = b"c"


class Slot(Struct, array_like=True, gc=False):
    """`first` is the id of the record that opened it, so that the hash of a slot confirms no guess at its name."""

    number: int
    first: bytes
    records: int = 0
    seal: int = 0  # its position; no seal is the log's first record
    notices: bytes = EMPTY_CHAIN
    continuations: bytes = EMPTY_CHAIN
    citations: bytes = EMPTY_CHAIN

    def hash(self, key: Key) -> bytes:
        counts = self.records.to_bytes(8) + self.seal.to_bytes(8)
        chains = self.notices + self.continuations + self.citations
        return leaf_hash(_SLOT + self.first + counts + chains + f"{key[0]}\n{key[1]}".encode())


_encode, _decode_slot = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Slot).decode


def chained(filings: Iterable[Filing], head: bytes = EMPTY_CHAIN) -> bytes:
    for position, target in filings:
        head = sha256(_FILING + head + position.to_bytes(8) + target.to_bytes(8)).digest()
    return head


def index_root(slots: int, tree_root: bytes) -> bytes:
    return bind_count(_INDEX, slots, tree_root)


def _is_on_documents(record: Record) -> bool:
    """Only the texts show which records are copies of a document, so its quarantine may bear on any."""
    return isinstance(record, Review) and record.about == DOCUMENTS


def home_of(record: Record) -> Key:
    """Return the slot under which all that concerns this record is filed."""
    if _is_on_documents(record):
        return LOG
    if run := run_of(record):
        return "run", run
    if isinstance(record, Review | AgentKey):
        return "agent", record.about
    if isinstance(record, Compression | Verification):
        return "receipt", record.name if isinstance(record, Compression) else record.about
    return LOG


def slots_of(record: Record) -> Iterable[Key]:
    """Yield the slots in which a notice that bears on this record could be filed."""
    yield home_of(record)
    if isinstance(record, Contribution) and record.agent is not None:
        yield "agent", record.agent
    if isinstance(record, Contribution) and record.signer is None:
        yield "agent", ""
    if isinstance(record, Summary):
        yield "receipt", record.name


class SlotChange(Struct):
    """What the records since the last `flush` add to one slot."""

    first: bytes
    records: int = 0
    seal: int = 0
    filed: dict[Chain, list[Filing]] = {}


class Index:
    """The slots and their tree, over keys and values that the caller keeps and `read` reads.

    c the number of slots;  s <kind> <name> a slot;  n <level> <number> a full node of the tree
    """

    def __init__(self, read: Read) -> None:
        self.read = read
        self.changes: dict[Key, SlotChange] = {LOG: SlotChange(bytes(32))}  # in the order in which they would be opened

    def file(self, view: LogView, entries: Iterable[Entry]) -> None:
        """Take the next records of the log in `view`, which obey the rules."""
        runs: dict[str, SlotChange] = {}
        signers: set[tuple[str | None, bool]] = set()
        for entry in entries:
            record = entry.record
            run = record.run
            if not run:
                self._file_notice(view, entry)
            elif record.name:
                change = runs.get(run) or runs.setdefault(run, self._touch(entry))
                change.records += 1
                if isinstance(record, Contribution):
                    if (record.agent, record.imported) not in signers:
                        signers.add((record.agent, record.imported))
                        self._touch(entry)
                elif record.name == SEAL:
                    change.seal = entry.index
                for link in record.links:
                    if link.run != run:
                        self._file_links(view, entry)
                        break

    def _touch(self, entry: Entry) -> SlotChange:
        """Return the change of the record's home, having made sure that each of its slots has one."""
        home, *_ = [self._change(key, entry) for key in slots_of(entry.record)]
        return home

    def _change(self, key: Key, entry: Entry) -> SlotChange:
        return self.changes.get(key) or self.changes.setdefault(key, SlotChange(entry.hash))

    def _file_in(self, key: Key, chain: Chain, entry: Entry, target: int) -> None:
        self._change(key, entry).filed.setdefault(chain, []).append((entry.index, target))

    def _file_links(self, view: LogView, entry: Entry) -> None:
        record = entry.record
        targets = {view.target(link).index: link.run for link in record.links if link.run != record.run}
        for target, run in sorted(targets.items()):
            if record.kind == "continuation":
                self._file_in(("run", run), "continuations", entry, target)
                self._file_in(("run", record.run), "continuations", entry, target)
            else:
                self._file_in(("run", run), "citations", entry, target)

    def _file_notice(self, view: LogView, entry: Entry) -> None:
        record, position = entry.record, entry.index
        self._touch(entry)
        places = [(home_of(record), position)]
        if isinstance(record, Erasure):  # every proof opens the log's slot, so there it must not bear on all
            homes = ((home_of(each.record), each.index) for each in record.removed(view))
            places = list(dict.fromkeys((home, index if home == LOG else position) for home, index in homes))
        elif isinstance(record, Compression):
            covered = (each.record for each in view.entries(record.start, record.stop))
            places = list(dict.fromkeys((("run", each.run), position) for each in covered if each.run and each.body))
        elif isinstance(record, Review) and not _is_on_documents(record):
            marking = view.target(record.links[0]).record if record.kind == "lift" else record
            marked = (view.target(link).index for link in marking.links if link.relation in ("faulty", "original"))
            places = [(home_of(record), next(marked, position))]
        for key, target in places:
            self._file_in(key, "notices", entry, target)

    def flush(self) -> dict[bytes, bytes]:
        """Return the items that the changes come to. The caller stores them before it asks anything else."""
        changes, self.changes = self.changes, {}
        count, slots = self.count, self.slots(changes)
        items, row = {}, {}
        for key, change in changes.items():
            if (slot := slots.get(key)) is None:
                slot, count = Slot(count, change.first), count + 1
            slot.records += change.records
            slot.seal = slot.seal or change.seal
            for chain, filings in change.filed.items():
                setattr(slot, chain, chained(filings, getattr(slot, chain)))
            items[_slot_key(key)], row[slot.number] = _encode(slot), slot.hash(key)
        level = 0
        while row:
            items.update({_node_key(level, number): node for number, node in row.items()})
            parents = {number >> 1 for number in row if number | 1 < count >> level}
            siblings = [(level, number ^ 1) for number in row if number >> 1 in parents and number ^ 1 not in row]
            row.update({number: node for (_, number), node in self._nodes(siblings).items()})
            row, level = {parent: node_hash(row[2 * parent], row[2 * parent + 1]) for parent in parents}, level + 1
        return {**items, _COUNT: count.to_bytes(8)}

    @property
    def count(self) -> int:
        return int.from_bytes(self.read([_COUNT]).get(_COUNT, b""))

    def slots(self, keys: Iterable[Key]) -> dict[Key, Slot]:
        """Return those of the slots that exist."""
        named = {_slot_key(key): key for key in keys}
        try:
            return {named[name]: _decode_slot(value) for name, value in self.read(list(named)).items()}
        except ValueError:
            raise VerificationError("a slot of the monitor's index is damaged") from None

    def root(self) -> bytes:
        count = self.count
        peaks = self._nodes([(level, (count >> level) - 1) for level in range(64) if count >> level & 1])
        return index_root(count, root_at(count, lambda *node: peaks[node]))

    def path(self, numbers: Sequence[int]) -> list[bytes]:
        """Return the subset path of the slots with these ascending numbers."""
        count, wanted = self.count, []

        def note(*node: int) -> bytes:  # a rehearsal, so that a remote store is asked once
            wanted.append(node)
            return EMPTY_CHAIN

        prove_subset(numbers, count, note)
        nodes = self._nodes(wanted)
        return prove_subset(numbers, count, lambda *node: nodes[node])

    def _nodes(self, wanted: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], bytes]:
        named = {_node_key(*node): node for node in wanted}
        found = self.read(list(named)) if named else {}
        if len(found) < len(named):
            raise VerificationError("a node of the monitor's index is missing")
        return {named[name]: node for name, node in found.items()}


def _slot_key(key: Key) -> bytes:
    return f"s{key[0]}\n{key[1]}".encode()


def _node_key(level: int, number: int) -> bytes:
    return b"n%c%b" % (level, number.to_bytes(6))
