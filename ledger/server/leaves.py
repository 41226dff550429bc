"""A monitor's copy of a log's leaves: one file of blocks, each with its number of leaves and its length before it."""

import os
import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from ledger.errors import StorageError, VerificationError
from ledger.tlog.tiles import decode_bundle, encode_bundle
from ledger.util.files import open_private, sync, write_at
from ledger.verify.annex import Annex
from ledger.verify.audit.chunks import GROUP

_HEAD = struct.Struct(">II")


class Leaves:
    """Implements `LogSource`. Opening it drops all leaves after the first `size`, which must end a block."""

    checkpoint = b""
    annex = Annex()
    extent = "none"
    may_withhold = True

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        self._file = open_private(path)
        self._starts, self._offsets = [0], [0]  # of each block, and of the next
        try:
            while self.size < size and len(head := os.pread(self._file, _HEAD.size, self._offsets[-1])) == _HEAD.size:
                self._note(*_HEAD.unpack(head))
            if self.size != size or self._offsets[-1] > os.fstat(self._file).st_size:
                raise self._damaged()
            os.ftruncate(self._file, self._offsets[-1])
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        return self._starts[-1]

    def _note(self, count: int, length: int) -> None:
        self._starts.append(self.size + count)
        self._offsets.append(self._offsets[-1] + _HEAD.size + length)

    def _damaged(self) -> StorageError:
        return StorageError(f"{self._path} is damaged")

    def append(self, leaves: list[bytes]) -> None:
        """They are durable only after `sync`."""
        offset, parts = self._offsets[-1], []
        for at in range(-(self.size % GROUP), len(leaves), GROUP):
            if block := leaves[max(0, at) : at + GROUP]:
                bundle = encode_bundle(block)
                parts += [_HEAD.pack(len(block), len(bundle)), bundle]
                self._note(len(block), len(bundle))
        write_at(self._file, b"".join(parts), offset)

    def sync(self) -> None:
        sync(self._file)

    def leaves(self, start: int, stop: int) -> list[bytes]:
        starts, offsets = self._starts, self._offsets
        first, found = bisect_right(starts, start) - 1, []
        for number in range(first, bisect_right(starts, stop - 1)):
            begin = offsets[number] + _HEAD.size
            try:
                raw = os.pread(self._file, offsets[number + 1] - begin, begin)
                found += decode_bundle(raw, starts[number + 1] - starts[number])
            except VerificationError:
                raise self._damaged() from None
        return found[start - starts[first] : stop - starts[first]]

    def nodes(self, level: int, start: int, stop: int) -> None:
        return None

    def bodies(self, start: int, stop: int) -> Iterator[None]:
        return repeat(None, stop - start)

    def close(self) -> None:
        os.close(self._file)
