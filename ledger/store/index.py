"""The index that finds stored records: its keys, the check that it matches the leaves, and its repair.

    r <run> <name>           the record's index
    R <run's name>           the index of its first record
    d <index> <block>        a record in that block links to this one from outside its own block
    a <agent> <block>        the block holds a record by this agent
    k <kind> <block>         the block holds a record of this kind
    x <index>                the index of the notice that removed this record's body
    B <block>                a complete block's summary, which may be missing (see summaries.py)

Runs, agents and kinds are 16-byte topics. The index follows from the leaves alone, and no verifier relies on it.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice

import msgspec

from ledger.errors import VerificationError
from ledger.limits import MAX_NAME_BYTES
from ledger.records.hashing import topic
from ledger.records.kinds.base import Record
from ledger.records.kinds.removal import Ranges, Removal
from ledger.records.names import NO_RUN
from ledger.store.backend import Reader, Transaction
from ledger.store.log import NUMBER_BYTES, Log, Snapshot
from ledger.store.summaries import SUMMARY, BlockSummary, decode_summary, summarise, summary_items, summary_key
from ledger.tlog.edge import WIDTH

NAME, RUN, CITED, AGENT, KIND, REMOVED = b"r", b"R", b"d", b"a", b"k", b"x"
VOID = b"\xff"  # the value of a key that a repair took out, since a store deletes none

Items = dict[bytes, bytes]

_CHUNK = 64 * WIDTH  # records whose keys are worked out together
_SCANNED_WHOLE = 100_000  # records; a larger log's names are read in 256 parts
_PARTS_AT_A_TIME = 2  # of the stored keys, so that an audit's workers are not left idle while they are read


class _Link(msgspec.Struct, array_like=True, gc=False):
    relation: str
    run: str
    name: str


class _Leaf(msgspec.Struct, gc=False):
    """The fields of a leaf that its keys follow from."""

    kind: str
    run: str = ""
    name: str = ""
    agent: str | None = None
    links: tuple[_Link, ...] = ()
    targets: Ranges = ()
    time: int = 0
    body: bytes | None = None


_Records = Sequence[_Leaf | Record]

_decode_leaves = msgspec.json.Decoder(list[_Leaf]).decode


@lru_cache(maxsize=8192)
def prefix_of(table: bytes, name: str) -> bytes:
    return table + bytes.fromhex(topic(name))


def name_key(run: str, name: str) -> bytes:
    # The cut keeps a name that is too long to exist within LMDB's limit on keys.
    return prefix_of(NAME, run) + name.encode(errors="surrogatepass")[: MAX_NAME_BYTES + 1]


def run_key(run: str) -> bytes:
    return RUN + run.encode(errors="surrogatepass")[: MAX_NAME_BYTES + 1]


def scan(reader: Reader, prefix: bytes) -> Items:
    """Return the index's keys that start with `prefix`."""
    items = reader.scan(prefix)
    return {key: value for key, value in items.items() if value != VOID} if VOID in items.values() else items


def damaged(symptom: str) -> VerificationError:
    return VerificationError(f"the index is damaged: {symptom}. `ledger reindex` rebuilds it from the log")


def require_logged(reader: Reader, index: int) -> int:
    """Return the log's latest size, having checked that it has the record at `index`, which a key led to."""
    for _ in range(50):  # another thread's commit shows its keys a moment before its checkpoint
        reader.refresh()
        if index < (size := Log(reader).snapshot().size):
            return size
        time.sleep(0.02)
    raise damaged("it has a key for a record that the log does not have")


def summaries(snapshot: Snapshot) -> Iterator[tuple[int, BlockSummary]]:
    """Yield each block's number and summary, the last and incomplete one's too."""
    stored, complete = scan(snapshot.reader, SUMMARY), snapshot.size // WIDTH
    for number in range(complete + 1):
        value = stored.get(summary_key(number)) if number < complete else None
        try:
            summary = _summary_of(snapshot, number) if value is None else decode_summary(value)
        except msgspec.DecodeError:
            raise damaged(f"the summary of the records from {number * WIDTH} on cannot be read") from None
        yield number, summary


def _summary_of(snapshot: Snapshot, number: int, records: _Records = ()) -> BlockSummary:
    """With its `records` at hand, a block is read only for the places of its lists."""
    records = records or _decode(snapshot.block(number).leaves)
    has_lists = "subjects" in {record.kind for record in records}
    return summarise(records, snapshot.block(number).offsets if has_lists else ())


def _check_summary(snapshot: Snapshot, key: bytes, value: bytes, records: _Records = ()) -> None:
    number = int.from_bytes(key[1:])
    if number >= snapshot.size // WIDTH:
        require_logged(snapshot.reader, (number + 1) * WIDTH - 1)
    elif {key: value} != summary_items([(number, _summary_of(snapshot, number, records))]):
        raise damaged(f"the summary of the records from {number * WIDTH} on is wrong")


class IndexCheck:
    """Finds a key that is missing, extra or changed, beside an audit that decodes the records anyway.

    It compares sums of hashes, and so holds neither side in memory. Python keys that hash anew in each process.
    Writers may go on meanwhile.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._stored = _stored(snapshot)
        self._due = _Due(snapshot)
        self._summaries: Items = {}  # the stored ones that are not yet checked
        self._taken = self._balance = 0
        self._late: Items = {}  # stored keys that may be of records beyond the snapshot
        self._late_due: set[bytes] = set()
        self._damage: VerificationError | None = None

    def take(self, records: _Records) -> None:
        """Take the log's next records, from the start of a block. Damage waits, since a forged log comes first."""
        try:
            if self._damage is None:
                self._take(self._taken, records)
        except VerificationError as error:
            self._damage = error
        self._taken += len(records)

    def _take(self, first: int, records: _Records) -> None:
        snapshot = self._snapshot
        if not first:
            self._summaries = scan(snapshot.reader, SUMMARY)
        for at in range(0, len(records), WIDTH):
            if (value := self._summaries.pop(key := summary_key((first + at) // WIDTH), None)) is not None:
                _check_summary(snapshot, key, value, records[at : at + WIDTH])
        self._count_due(self._due.of_records(first, records), may_be_late=first + len(records) == snapshot.size)
        for items in islice(self._stored, _PARTS_AT_A_TIME):
            self._count_stored(items)

    def finish(self) -> None:
        """Raise VerificationError if the index is damaged. All of the snapshot's records must have been taken."""
        if self._damage:
            raise self._damage
        for items in self._due.of_removals():
            self._count_due(items, may_be_late=True)
        for items in self._stored:
            self._count_stored(items)
        later = {key: value for key, value in self._late.items() if key not in self._late_due}
        if self._balance != sum(map(hash, later.items())):
            raise damaged("its keys are not those of the log's records")
        snapshot = self._snapshot
        for key, value in self._summaries.items():
            _check_summary(snapshot, key, value)
        if later:
            require_logged(snapshot.reader, max(snapshot.size, *map(_first_record, later, later.values())))

    def _count_stored(self, items: Items) -> None:
        self._balance += sum(map(hash, items.items()))
        self._late |= self._from_last_block(items)

    def _count_due(self, items: Items, may_be_late: bool) -> None:
        self._balance -= sum(map(hash, items.items()))
        if may_be_late:
            self._late_due.update(self._from_last_block(items))

    def _from_last_block(self, items: Items) -> Items:
        number = self._snapshot.size // WIDTH
        block, first = number.to_bytes(NUMBER_BYTES), (number * WIDTH).to_bytes(NUMBER_BYTES)
        return {
            key: value for key, value in items.items() if (value >= first if value else key[-NUMBER_BYTES:] >= block)
        }


def check_indexed(snapshot: Snapshot, texts: Collection[str] | None) -> None:
    """Raise VerificationError unless the index finds each record, and link, with one of `texts` as its kind or run.

    With None it must find every record. This searches the bytes of the leaves, which is quicker than decoding them.
    """
    unchecked = scan(snapshot.reader, SUMMARY) if texts is None or "subjects" in texts else {}
    # Leaves are canonical, so a text has one spelling. A comma follows a kind or a run, and never a field's name.
    spellings = [msgspec.json.encode(text) + b"," for text in texts or ()]
    for first, leaves in _chunks(snapshot):
        for key in unchecked.keys() & map(summary_key, range(first // WIDTH, (first + len(leaves)) // WIDTH)):
            _check_summary(snapshot, key, unchecked.pop(key))  # now, while its block is at hand
        if texts is None:
            slots = list(range(len(leaves)))
        else:
            joined = b"".join(leaves)
            present = [spelling for spelling in spellings if spelling in joined]
            slots = sorted({slot for spelling in present for slot, leaf in enumerate(leaves) if spelling in leaf})
        records = _decode([leaves[slot] for slot in slots])
        if _differing(snapshot.reader, _keys_of(snapshot.reader, [first + slot for slot in slots], records)):
            raise damaged(f"it lacks a record from {first} on")
    for key, value in unchecked.items():
        _check_summary(snapshot, key, value)


def rebuild_index(txn: Transaction, snapshot: Snapshot) -> int:
    """Put right every key that is missing, extra or changed, commit, and return the number of those."""
    snapshot, mended, due = snapshot.through(txn), 0, set[int]()
    keys = _Due(snapshot)
    of_records = (keys.of_records(first, _decode(leaves)) for first, leaves in _chunks(snapshot))
    for items in chain(of_records, keys.of_removals()):
        txn.put_many(wrong := _differing(txn, items))
        mended += len(wrong)
        due.update(map(hash, items))
    for items in _stored(snapshot):
        txn.put_many(extra := {key: VOID for key in items if hash(key) not in due})
        mended += len(extra)
    stored = scan(txn, SUMMARY)
    right = summary_items((number, _summary_of(snapshot, number)) for number in range(snapshot.size // WIDTH))
    txn.put_many(wrong := dict.fromkeys(stored.keys() - right.keys(), VOID) | dict(right.items() - stored.items()))
    txn.commit()
    return mended + len(wrong)


def _first_record(key: bytes, value: bytes) -> int:
    """Return the index of the earliest record that can have made this key."""
    return int.from_bytes(value) if value else int.from_bytes(key[-NUMBER_BYTES:]) * WIDTH


def _differing(reader: Reader, due: Mapping[bytes, bytes]) -> Items:
    return dict(due.items() - reader.get_many(list(due)).items()) if due else {}


def _stored(snapshot: Snapshot) -> Iterator[Items]:
    names = [NAME] if snapshot.size <= _SCANNED_WHOLE else [NAME + bytes([byte]) for byte in range(256)]
    return (scan(snapshot.reader, prefix) for prefix in (*names, RUN, CITED, AGENT, KIND, REMOVED))


def _chunks(snapshot: Snapshot) -> Iterator[tuple[int, list[bytes]]]:
    for first in range(0, snapshot.size, _CHUNK):
        starts = range(first, min(first + _CHUNK, snapshot.size), WIDTH)
        yield first, [leaf for start in starts for leaf in snapshot.block(start // WIDTH).leaves]


def _decode(leaves: Iterable[bytes]) -> list[_Leaf]:
    try:
        return _decode_leaves(b"[%b]" % b",".join(leaves))
    except ValueError as error:
        raise VerificationError(f"a record cannot be read: {error}") from None


class _Due:
    """Gives each key that the index must have, once. Links are followed through the names that were given before."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._runs = {NO_RUN}
        self._removals: list[tuple[int, Ranges]] = []

    def of_records(self, first: int, records: _Records) -> Items:
        items, runs = _keys_of(self._snapshot.reader, range(first, first + len(records)), records), self._runs
        for index, record in enumerate(records, first):
            if record.run not in runs:
                runs.add(record.run)
                items[run_key(record.run)] = index.to_bytes(NUMBER_BYTES)
            elif not record.run and isinstance(record, _Leaf | Removal):
                self._removals.append((index, record.targets))
        return items

    def of_removals(self) -> Iterator[Items]:
        """These come after those of all records: a body can be pruned and then erased, and the erasure counts."""
        removed = bytearray(self._snapshot.size)
        for index, ranges in reversed(self._removals):
            for start, stop in ranges:
                targets = (target for target in range(start, stop) if not removed[target])
                yield {REMOVED + target.to_bytes(NUMBER_BYTES): index.to_bytes(NUMBER_BYTES) for target in targets}
                removed[start:stop] = b"\1" * (stop - start)


def _keys_of(reader: Reader, indexes: Sequence[int], records: _Records) -> Items:
    """Return the keys that find these records by name, by kind, by agent and from the records that they link to."""
    prefixes = {run: prefix_of(NAME, run) for run in {record.run for record in records}}
    items: Items = {}
    links: set[tuple[str, str, int]] = set()  # all that leave their block, and a few that do not
    start = 0
    while start < len(records):
        block = indexes[start] // WIDTH
        stop = bisect_left(indexes, (block + 1) * WIDTH, start, min(start + WIDTH, len(records)))
        in_block, runs_by_name = records[start:stop], dict[str, str]()
        for index, record in zip(indexes[start:stop], in_block, strict=True):
            for link in record.links:
                if runs_by_name.get(link.name) != link.run:
                    links.add((link.run, link.name, block))
            if name := record.name:
                run = runs_by_name[name] = record.run
                items[prefixes[run] + name.encode()] = index.to_bytes(NUMBER_BYTES)
        items |= block_keys(block, in_block)
        start = stop
    cited = [(name_key(run, name), name, block) for run, name, block in links]
    earlier = [key for key, _, _ in cited if key not in items]
    targets = reader.get_many(earlier) if earlier else {}
    for key, name, block in cited:
        if len(target := items.get(key) or targets.get(key, VOID)) != NUMBER_BYTES:
            raise damaged(f"it lacks the record {name!r}")
        if int.from_bytes(target) // WIDTH != block:
            items[CITED + target + block.to_bytes(NUMBER_BYTES)] = b""
    return items


def block_keys(number: int, records: _Records) -> Items:
    """Return the keys that say that a block holds the kinds and the agents of these records."""
    prefixes = [prefix_of(KIND, kind) for kind in {record.kind for record in records}]
    prefixes += [prefix_of(AGENT, agent) for agent in {record.agent for record in records} if agent is not None]
    return dict.fromkeys([prefix + number.to_bytes(NUMBER_BYTES) for prefix in prefixes], b"")
