"""Keeps what witnesses and time-stamp authorities signed, and gathers the annex of a proof or an export from it.

    Wh <attester>            how many anchors it has, and its latest repeat of the last one
    Wa <attester> <number>   its first anchor of each size, in order of size

An attester is the topic of a witness's vkey or of an authority's address.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence

import msgspec

from ledger.engine.anchors.monitored import statements_of
from ledger.errors import VerificationError
from ledger.limits import MAX_ANCHORS, MAX_TOKENS
from ledger.records.hashing import topic
from ledger.records.kinds.log_key import log_key_history
from ledger.store.backend import Reader, Transaction
from ledger.store.log import NUMBER_BYTES
from ledger.store.source import StoredSource
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import prove_consistency, prove_inclusion
from ledger.tlog.note import Note
from ledger.verify.annex import Anchor, Annex, KeyChange

_HEADS = b"Wh"
_CARRIED = MAX_ANCHORS // 4  # beyond this an annex takes an even sample, which can only make a time later


class StoredAnchor(msgspec.Struct, frozen=True, array_like=True):
    size: int
    checkpoint: bytes  # signed by the log, and by the attester if that is a witness; or a monitor's statement
    token: bytes | None = None


class _Head(msgspec.Struct, array_like=True):
    count: int = 0
    repeat: StoredAnchor | None = None


class StoredAnchors:
    """One attester's anchors, as a sequence that is read on demand."""

    def __init__(self, reader: Reader, attester: bytes) -> None:
        self._reader = reader
        self._attester = attester
        raw = reader.get(_HEADS + attester)
        try:
            self._head = _Head() if raw is None else msgspec.msgpack.decode(raw, type=_Head)
        except msgspec.DecodeError:
            raise VerificationError("the ledger's list of anchors is damaged") from None

    @classmethod
    def by(cls, reader: Reader, name: str) -> StoredAnchors:
        return cls(reader, bytes.fromhex(topic(name)))

    def _key(self, number: int) -> bytes:
        return b"Wa" + self._attester + number.to_bytes(NUMBER_BYTES)

    def __len__(self) -> int:
        return self._head.count

    def __getitem__(self, number: int) -> StoredAnchor:
        try:
            return msgspec.msgpack.decode(self._reader.get(self._key(number)) or b"", type=StoredAnchor)
        except msgspec.DecodeError:
            raise VerificationError("one of the ledger's anchors is missing or damaged") from None

    @property
    def last(self) -> StoredAnchor | None:
        return self[len(self) - 1] if self else None

    def add(self, txn: Transaction, new: StoredAnchor) -> None:
        """The first anchor of a size dates its records, and the latest shows that the log had not grown since."""
        last, head = self.last, self._head
        if last is None or new.size > last.size:
            txn.put_many({self._key(head.count): msgspec.msgpack.encode(new)})
            head.count, head.repeat = head.count + 1, None
        elif new.size == last.size:
            head.repeat = new
        txn.put_many({_HEADS + self._attester: msgspec.msgpack.encode(head)})

    def _count_up_to(self, size: int) -> int:
        return bisect_right(self, size, key=lambda anchor: anchor.size)

    def select(self, size: int, indexes: Sequence[int] | None, most: int) -> list[StoredAnchor]:
        """Return the first to cover each of the sorted `indexes`, or all; and the latest of a log of `size`."""
        count = self._count_up_to(size)  # the store may have grown since the snapshot
        if count == 0:
            return []
        numbers: Sequence[int] = range(count - 1) if indexes is None else self._first_covering(indexes, count - 1)
        chosen = [self[number] for number in (*numbers[:: len(numbers) // most + 1], count - 1)]
        return [*chosen, self._head.repeat] if self._head.repeat and count == len(self) else chosen

    def _first_covering(self, indexes: Sequence[int], stop: int) -> list[int]:
        numbers, covered = [], 0
        for index in indexes:
            if index >= covered:
                if (number := self._count_up_to(index)) >= stop:
                    break
                numbers.append(number)
                covered = self[number].size
        return numbers


def key_changes(view: StoredView) -> tuple[KeyChange, ...]:
    return tuple(
        KeyChange(entry.leaf.decode(), tuple(prove_inclusion(entry.index, view.size, view.snapshot.read_node)))
        for entry in log_key_history(view)
    )


def annex_of(view: StoredView, indexes: Iterable[int] | None = None) -> Annex:
    """Return what travels beside the view's checkpoint: for the records at `indexes`, or for the whole log."""
    snapshot = view.snapshot
    read, wanted = snapshot.read_node, None if indexes is None else sorted(indexes)
    attesters = [StoredAnchors(snapshot.reader, key[len(_HEADS) :]) for key in sorted(snapshot.reader.scan(_HEADS))]
    by_size: dict[int, list[StoredAnchor]] = {}
    for attester in attesters:
        for anchor in attester.select(view.size, wanted, _CARRIED // len(attesters) + 1):
            by_size.setdefault(anchor.size, []).append(anchor)
    anchors = [
        anchor
        for size, stored in sorted(by_size.items())
        for anchor in _merge(stored, tuple(prove_consistency(size, view.size, read)))
    ]
    return Annex(tuple(anchors), key_changes(view))


def whole_annex(view: StoredView) -> Annex:
    """Return the annex of the whole log, with the monitors' statements."""
    return msgspec.structs.replace(annex_of(view), statements=statements_of(view))


def cosigned_checkpoint(view: StoredView, index: int) -> bytes:
    """Return the latest cosigned checkpoint under the present key that holds record `index`, or else the view's own."""
    annex = annex_of(view, ())
    least = max([index, *(entry.index for entry in log_key_history(view))]) + 1
    for anchor in reversed(annex.anchors):
        note = Note.parse(anchor.checkpoint.encode())
        if len(note.signatures) > 1 and Checkpoint.parse(note.text).size >= least:
            return bytes(note)
    return view.snapshot.checkpoint


class AnnexedSource(StoredSource):
    extent = "all"

    def __init__(self, address: str, view: StoredView) -> None:
        super().__init__(address, view.snapshot)
        self.annex = whole_annex(view)


def _merge(stored: list[StoredAnchor], path: tuple[bytes, ...]) -> list[Anchor]:
    """Some verifiers refuse two lines by one key in a note, so repeated cosignatures make a second anchor."""
    notes = [Note.parse(anchor.checkpoint) for anchor in stored]
    lines = [((line.name, line.key_id), line) for note in notes for line in note.signatures]
    latest = dict(lines)
    first = latest | dict(reversed(lines))
    tokens = tuple(anchor.token for anchor in stored if anchor.token)[:MAX_TOKENS]
    anchors = [Anchor(bytes(Note(notes[0].text, tuple(first.values()))).decode(), path, tokens)]
    if latest != first:
        anchors.append(Anchor(bytes(Note(notes[0].text, tuple(latest.values()))).decode(), path))
    return anchors
