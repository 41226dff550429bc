"""A log as static files (c2sp.org/tlog-tiles).

A tile at level L holds up to 256 consecutive hashes from tree level 8L. A bundle holds the entries under one level 0
tile, each led by its length as a big-endian uint16. A file with fewer than 256 is partial, and no file ever changes.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.encoding import HASH_SIZE
from ledger.tlog.merkle import NodeReader, memory_reader, root_at

TILE_HEIGHT = 8
TILE_WIDTH = 1 << TILE_HEIGHT
MAX_ENTRY_SIZE = 0xFFFF
_MAX_LEVEL = 63
_CACHED_TILES = 256  # About 10 MB with their inner nodes.
_PATH = r"tile/(entries|[0-9]{1,2})/((?:x[0-9]{3}/){0,6}[0-9]{3})(?:\.p/([0-9]{1,3}))?"

Fetch = Callable[[str], bytes | None]
"""Maps a path under the log's prefix to the file's bytes, or to None when there is no such file."""


class Tile(msgspec.Struct, frozen=True):
    level: int
    index: int
    width: int = TILE_WIDTH

    @property
    def path(self) -> str:
        return f"tile/{self.level}/{_file_name(self.index, self.width)}"


class Bundle(msgspec.Struct, frozen=True):
    index: int
    width: int = TILE_WIDTH

    @property
    def path(self) -> str:
        return f"tile/entries/{_file_name(self.index, self.width)}"

    @property
    def leaves(self) -> range:
        """The indexes of its entries in the log."""
        return range(self.index * TILE_WIDTH, self.index * TILE_WIDTH + self.width)


def parse_path(path: str) -> Tile | Bundle:
    """Return the file that `path` names, or raise InputError. Each file has one spelling."""
    if match := re.fullmatch(_PATH, path):
        index, width = int(match[2].replace("x", "").replace("/", "")), int(match[3] or TILE_WIDTH)
        file = Bundle(index, width) if match[1] == "entries" else Tile(int(match[1]), index, width)
        if file.path == path and 0 < width <= TILE_WIDTH and (isinstance(file, Bundle) or file.level <= _MAX_LEVEL):
            return file
    raise InputError(f"{path!r} is not the path of a tile or an entry bundle")


def tiles_for(size: int) -> Iterator[Tile]:
    """Yield the tiles of a tree of `size`, lowest level first."""
    for level, shift in enumerate(range(0, size.bit_length(), TILE_HEIGHT)):
        for bundle in bundles_for(size >> shift):
            yield Tile(level, bundle.index, bundle.width)


def bundles_for(size: int) -> Iterator[Bundle]:
    for start in range(0, size, TILE_WIDTH):
        yield Bundle(start // TILE_WIDTH, min(TILE_WIDTH, size - start))


def hash_tile(tile: Tile, read: NodeReader) -> bytes:
    """Return the tile's file."""
    level, start = tile.level * TILE_HEIGHT, tile.index * TILE_WIDTH
    return b"".join([read(level, index) for index in range(start, start + tile.width)])


def encode_bundle(entries: Sequence[bytes]) -> bytes:
    if not 0 < len(entries) <= TILE_WIDTH:
        raise InputError(f"a bundle holds 1 to {TILE_WIDTH} entries, not {len(entries)}")
    if (longest := max(map(len, entries))) > MAX_ENTRY_SIZE:
        raise InputError(f"an entry in a bundle is at most {MAX_ENTRY_SIZE} bytes long, not {longest}")
    return b"".join([len(entry).to_bytes(2) + entry for entry in entries])


def decode_bundle(raw: bytes, width: int) -> list[bytes]:
    """Return the entries, or raise VerificationError unless `raw` is exactly `width` of them."""
    entries = []
    end = 0
    try:
        for _ in range(width):
            start = end + 2
            end = start + (raw[end] << 8 | raw[end + 1])
            entries.append(raw[start:end])
    except IndexError:
        end = len(raw) + 1
    if end > len(raw):
        raise VerificationError(f"the bundle is cut short of its {width} entries")
    if end < len(raw):
        raise VerificationError(f"the bundle has {len(raw) - end} spare bytes after its {width} entries")
    return entries


def tile_reader(checkpoint: Checkpoint, fetch: Fetch) -> NodeReader:
    """Return a reader over the log's tiles that gives out only hashes which `checkpoint` commits to.

    Tiles are unsigned. The partial ones, at most one a level, together make up the root, and are checked here. A full
    tile is checked against its hash in the level above when first read. A missing or false tile raises
    VerificationError.
    """
    size = checkpoint.size
    partial: dict[tuple[int, int], NodeReader] = {}
    for level in range((size.bit_length() + TILE_HEIGHT - 1) // TILE_HEIGHT):
        index, width = divmod(size >> level * TILE_HEIGHT, TILE_WIDTH)
        if width:
            partial[level, index] = _load_tile(Tile(level, index, width), fetch)

    @lru_cache(maxsize=_CACHED_TILES)
    def full(level: int, index: int) -> NodeReader:
        tile = Tile(level, index)
        nodes = _load_tile(tile, fetch)
        if nodes(TILE_HEIGHT, 0) != read((level + 1) * TILE_HEIGHT, index):
            raise VerificationError(f"{tile.path} does not match the checkpoint at size {size}")
        return nodes

    def read(level: int, index: int) -> bytes:
        if not 0 <= index < size >> level:
            raise InputError(f"a tree of size {size} has no complete node {index} at level {level}")
        tile_level, height = divmod(level, TILE_HEIGHT)
        tile_index, offset = divmod(index, TILE_WIDTH >> height)
        nodes = partial.get((tile_level, tile_index)) or full(tile_level, tile_index)
        return nodes(height, offset)

    if root_at(size, read) != checkpoint.root:
        raise VerificationError(f"the tiles do not give the root of the checkpoint at size {size}")
    return read


def _load_tile(tile: Tile, fetch: Fetch) -> NodeReader:
    found, raw = tile, fetch(tile.path)
    if raw is None and tile.width < TILE_WIDTH:  # a log may delete a partial tile once the full one exists
        found = Tile(tile.level, tile.index)
        raw = fetch(found.path)
    if raw is None:
        raise VerificationError(f"{tile.path} is missing")
    if len(raw) != found.width * HASH_SIZE:
        raise VerificationError(f"{found.path} is {len(raw)} bytes long, not {found.width * HASH_SIZE}")
    return memory_reader([raw[at : at + HASH_SIZE] for at in range(0, tile.width * HASH_SIZE, HASH_SIZE)])


def _file_name(index: int, width: int) -> str:
    """Index 1234067 is `x001/x234/067`, which keeps directories small."""
    name = f"{index % 1000:03}"
    while (index := index // 1000) > 0:
        name = f"x{index % 1000:03}/{name}"
    return name if width == TILE_WIDTH else f"{name}.p/{width}"
