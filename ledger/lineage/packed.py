"""A list of records for answers that may hold most of a log."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import eq
from typing import overload

import msgspec

from ledger.lineage.recorded import Recorded
from ledger.records.codec import decode
from ledger.records.view import Entry, LogView
from ledger.tlog.merkle import leaf_hash
from ledger.util.zstd import zstd

_BLOCK = 256

_decode_block = msgspec.msgpack.Decoder(list[tuple[int, bytes]]).decode


class PackedRecords(Sequence[Recorded]):
    """Records that are kept as compressed leaves, in a tenth of the memory. It is equal to a list of the same."""

    def __init__(self, view: LogView) -> None:
        self._view = view
        self._blocks: list[bytes] = []
        self._starts = [0]  # of each block, and of `_rest`
        self._rest: list[Recorded] = []
        self._opened: tuple[int, list[Recorded]] = (-1, [])

    def add(self, entry: Entry) -> None:
        self._rest.append(Recorded(self._view, entry))
        if len(self._rest) >= _BLOCK:
            self._pack()

    def add_all(self, other: PackedRecords) -> None:
        if other._blocks:
            self._pack()
            self._blocks += other._blocks
            self._starts += [self._starts[-1] + start for start in other._starts[1:]]
        self._rest += other._rest

    def unpack(self) -> None:
        """Keep every record as it is handed out, so that what it reads is read once."""
        self._rest, self._blocks, self._starts = list(self), [], [0]

    def _pack(self) -> None:
        self._blocks.append(zstd.compress(msgspec.msgpack.encode([(e.index, e.entry.leaf) for e in self._rest]), 1))
        self._starts.append(len(self))
        self._rest = []

    def _block(self, number: int) -> list[Recorded]:
        if number == len(self._blocks):
            return self._rest
        opened = self._opened
        if opened[0] != number:
            leaves = _decode_block(zstd.decompress(self._blocks[number]))
            entries = (Entry(index, leaf_hash(leaf), leaf, decode(leaf)) for index, leaf in leaves)
            opened = self._opened = number, [Recorded(self._view, entry) for entry in entries]
        return opened[1]

    def __len__(self) -> int:
        return self._starts[-1] + len(self._rest)

    def __iter__(self) -> Iterator[Recorded]:
        return (record for number in range(len(self._starts)) for record in self._block(number))

    @overload
    def __getitem__(self, at: int) -> Recorded: ...
    @overload
    def __getitem__(self, at: slice) -> list[Recorded]: ...
    def __getitem__(self, at: int | slice) -> Recorded | list[Recorded]:
        chosen = range(len(self))[at]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        number = bisect_right(self._starts, chosen) - 1
        return self._block(number)[chosen - self._starts[number]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PackedRecords) and len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return repr(list(self))
