"""Leaves, their tree and the places of their bodies, as keys and values. It knows nothing of what a leaf means.

h                      the signed checkpoint
b <block>              64 leaves and their bodies' sizes: msgpack in a zstd frame
t <slot>               one leaf of the last, incomplete block; the slot is used again by the next block
n <tier> <number>      a complete tile of the tree (see tlog/edge.py)
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import TYPE_CHECKING, TypeVar

import msgspec

from ledger.errors import VerificationError
from ledger.limits import MAX_LEAF_BYTES
from ledger.store.backend import Reader, Transaction
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.edge import WIDTH, Edge, TileKey
from ledger.tlog.merkle import NodeReader, leaf_hash
from ledger.util.zstd import zstd

if TYPE_CHECKING:
    from ledger.records.view import Entry

CHECKPOINT_KEY = b"h"
NUMBER_BYTES = 6

_RETIRED = b"\0"  # before the checkpoint, which every writer reads anyway

_MAX_BLOCK_BYTES = WIDTH * (MAX_LEAF_BYTES + 16)
_TILE_BYTES = 32 * (2 * WIDTH - 1)
_CACHED_BLOCKS = 256
_CACHED_TILES = 4096
_SLOT_KEYS = [b"t%c" % slot for slot in range(WIDTH)]
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(tuple[list[bytes], list[int]]).decode
_decode_slot = msgspec.msgpack.Decoder(tuple[int, bytes, int, int]).decode

K = TypeVar("K")
V = TypeVar("V")


def _remember(cache: dict[K, V], key: K, value: V, capacity: int) -> V:
    if len(cache) >= capacity:
        cache.clear()
    cache[key] = value
    return value


def _tile_key(key: TileKey) -> bytes:
    return b"n%c%b" % (key[0], key[1].to_bytes(NUMBER_BYTES))


class Block(msgspec.Struct):
    leaves: list[bytes]
    offsets: list[int]  # body i is the stream's bytes from offsets[i] to offsets[i + 1]
    entries: list[Entry | None]  # this and the next are filled on demand by the view
    citations: dict[bytes, list[Entry]] | None = None
    searches: int = 0  # for citations, before they were tabulated


class Caches(msgspec.Struct):
    """Complete blocks and tiles never change, so all snapshots of one log share them."""

    blocks: dict[int, Block] = {}
    tiles: dict[TileKey, bytes] = {}


class Snapshot:
    """The log at one size. It stays valid however much is appended later."""

    def __init__(self, reader: Reader, caches: Caches, edge: Edge | int, tail: Block, checkpoint: bytes) -> None:
        """`edge` may be just the size, since only writing and proving need the tree."""
        self.reader = reader
        self.caches = caches
        self._edge = edge
        self.size = edge if isinstance(edge, int) else edge.size
        self.tail = tail
        self.checkpoint = checkpoint

    @property
    def edge(self) -> Edge:
        if isinstance(self._edge, int):
            self._edge = Edge.load(self.size, list(map(leaf_hash, self.tail.leaves)), self.tile)
        return self._edge

    @classmethod
    def load(cls, reader: Reader, caches: Caches, checkpoint: bytes) -> Snapshot:
        """Read the log's last leaves at this checkpoint, which may be an old one: a bounded amount at any size."""
        size = Checkpoint.unverified(checkpoint).size
        snapshot = cls(reader, caches, size, Block([], [0], []), checkpoint)
        snapshot.tail = snapshot._load_tail(size)
        return snapshot

    def _load_tail(self, size: int) -> Block:
        number, count = divmod(size, WIDTH)
        if count == 0:
            return Block([], [0], [])
        found = self.reader.get_many(_SLOT_KEYS[:count])
        try:
            slots = [_decode_slot(found[key]) for key in _SLOT_KEYS[:count] if key in found]
        except msgspec.DecodeError:
            raise VerificationError(f"the last {count} leaves of the log are damaged") from None
        if [slot[0] for slot in slots] != list(range(size - count, size)):  # the block has been completed since
            block = self._load_block(number)
            return Block(block.leaves[:count], block.offsets[: count + 1], [None] * count)
        return Block([slot[1] for slot in slots], [slots[0][2], *(slot[3] for slot in slots)], [None] * count)

    def through(self, reader: Reader) -> Snapshot:
        return Snapshot(reader, self.caches, self.edge, self.tail, self.checkpoint)

    def block(self, number: int) -> Block:
        if number == self.size // WIDTH:
            return self.tail
        blocks = self.caches.blocks
        return blocks.get(number) or _remember(blocks, number, self._load_block(number), _CACHED_BLOCKS)

    def _load_block(self, number: int) -> Block:
        packed = self.reader.get(b"b" + number.to_bytes(NUMBER_BYTES)) or b""
        try:
            unpacker = zstd.ZstdDecompressor()
            leaves, sizes = _decode_block(unpacker.decompress(packed, _MAX_BLOCK_BYTES))
            if not unpacker.eof or len(leaves) != WIDTH or len(sizes) != WIDTH + 1:
                raise ValueError
        except (zstd.ZstdError, ValueError):
            first = number * WIDTH
            raise VerificationError(f"leaves {first} to {first + WIDTH - 1} are missing or damaged") from None
        return Block(leaves, list(accumulate(sizes)), [None] * WIDTH)

    def body_end(self, index: int) -> int:
        """Return the offset in the stream at which the bodies up to and including this record's end."""
        return self.block(index // WIDTH).offsets[index % WIDTH + 1]

    def tile(self, key: TileKey) -> bytes:
        tile = self.caches.tiles.get(key)
        if tile is None:
            tile = self.reader.get(_tile_key(key))
            if tile is None or len(tile) != _TILE_BYTES:
                raise VerificationError(f"tile {key[1]} of tier {key[0]} of the tree is missing or damaged")
            _remember(self.caches.tiles, key, tile, _CACHED_TILES)
        return tile

    @property
    def read_node(self) -> NodeReader:
        return self.edge.reader(self.tile)

    def append(
        self,
        txn: Transaction,
        leaves: list[bytes],
        hashes: list[bytes],
        bodies: Sequence[bytes],
        entries: Sequence[Entry | None],
        items: dict[bytes, bytes],
    ) -> tuple[Snapshot, dict[TileKey, bytes]]:
        """Write leaves, with a body each (b"" for none) and further `items`. Also returns the tiles that it completed.

        The result has no checkpoint yet, and caches of its own, since the transaction may still be undone.
        """
        tail = self.tail
        number, kept = divmod(self.size, WIDTH)
        start = txn.append_bodies(b"".join(bodies))
        offsets = [*tail.offsets[:kept], *accumulate(map(len, bodies), initial=start)]
        leaves, entries = tail.leaves + leaves, [*tail.entries, *entries]
        whole = len(leaves) - len(leaves) % WIDTH
        caches = Caches()
        if whole:
            packer = zstd.ZstdCompressor(options=_ZSTD_OPTIONS)
            sizes = list(map(sub, offsets[1:], offsets))
            for at in range(0, whole, WIDTH):
                block = Block(leaves[at : at + WIDTH], offsets[at : at + WIDTH + 1], entries[at : at + WIDTH])
                plain = _encode((block.leaves, [offsets[at], *sizes[at : at + WIDTH]]))
                items[b"b" + number.to_bytes(NUMBER_BYTES)] = packer.compress(plain, packer.FLUSH_FRAME)
                _remember(caches.blocks, number, block, _CACHED_BLOCKS)
                number += 1
        for at in range(max(whole, kept), len(leaves)):
            slot = at - whole
            items[_SLOT_KEYS[slot]] = _encode((number * WIDTH + slot, leaves[at], offsets[at], offsets[at + 1]))
        edge, tiles = self.edge.extended(hashes)
        for key, tile in tiles.items():
            items[_tile_key(key)] = tile
        txn.put_many(items)
        return Snapshot(txn, caches, edge, Block(leaves[whole:], offsets[whole:], entries[whole:]), b""), tiles


class Log:
    """Hands out snapshots of one backend's log."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.latest: Snapshot | None = None
        self.retired = False  # the log has moved to another store, as of the last snapshot

    def snapshot(self) -> Snapshot:
        """Return the log as of the backend's last refresh or commit."""
        checkpoint = self._reader.get(CHECKPOINT_KEY)
        if checkpoint is None:
            raise VerificationError("the ledger has no checkpoint: it is damaged")
        if checkpoint.startswith(_RETIRED):
            self.retired, checkpoint = True, checkpoint.removeprefix(_RETIRED)
        latest = self.latest
        if latest is None or latest.checkpoint != checkpoint:
            latest = self.latest = Snapshot.load(self._reader, latest.caches if latest else Caches(), checkpoint)
        return latest

    def retire(self, txn: Transaction) -> None:
        txn.put_many({CHECKPOINT_KEY: _RETIRED + self.snapshot().checkpoint})
        txn.commit()

    def commit(self, txn: Transaction, after: Snapshot, checkpoint: bytes) -> Snapshot:
        """Commit what `after` appended, under its signed checkpoint."""
        txn.put_many({CHECKPOINT_KEY: checkpoint})
        txn.commit()
        caches = self.latest.caches if self.latest else Caches()
        for number, block in after.caches.blocks.items():
            _remember(caches.blocks, number, block, _CACHED_BLOCKS)
        self.latest = latest = Snapshot(self._reader, caches, after.edge, after.tail, checkpoint)
        return latest
