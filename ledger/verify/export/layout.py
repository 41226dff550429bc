"""The files of an export. docs/format-files.md specifies them.

export.json     the manifest
checkpoint      and tile/...: the log, as c2sp.org/tlog-tiles lays it out
annex/<size>    the anchors, key changes and statements for the checkpoint of that size
bodies/<N>      the stored bodies of the records in tile/entries/<N>, then the size of each as a big-endian uint32
"""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO, Literal

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES, MAX_STORED_BODY_BYTES
from ledger.tlog.tiles import TILE_HEIGHT, TILE_WIDTH, Bundle, Tile, parse_path
from ledger.verify.export.safe_folder import Confined, length_of

FORMAT = "lineage-ledger/export/1"
MONITORED_FORMAT = "lineage-ledger/export/2"  # its annex may have monitors' statements
MANIFEST = "export.json"
CHECKPOINT = "checkpoint"
TILES = "tile/"
BODIES = "bodies/"
ANNEXES = "annex/"

_ENTRIES = TILES + "entries/"

Extent = Literal["all", "selected", "none", "updating"]


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    """Nobody signs it. It lets a file that was lost on the way fail the audit, rather than pass as withheld."""

    format: str
    origin: str
    bodies: Extent

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @classmethod
    def read(cls, folder: Confined) -> "Manifest":
        raw = folder.read(MANIFEST, MAX_KEY_FILE_BYTES)
        try:
            found = msgspec.json.decode(raw, type=dict[str, object]).get("format")
            if found not in (FORMAT, MONITORED_FORMAT):
                known = f"{FORMAT!r} and {MONITORED_FORMAT!r}"
                raise ValueError(f"its format is {found!r:.80}; this version of lineage-ledger reads {known}")
            manifest = msgspec.json.decode(raw, type=cls)
            if bytes(manifest) != raw:
                raise ValueError("it was changed after it was written")
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"{MANIFEST} cannot be used: {error}") from None
        return manifest


def bodies_path(bundle: Bundle) -> str:
    return BODIES + bundle.path.removeprefix(_ENTRIES)


def annex_path(size: int) -> str:
    """Named after the size, so that the next annex can be in place before the checkpoint changes."""
    return f"{ANNEXES}{size}.json"


def has_export_name(path: str) -> bool:
    """Tell whether an export of some size has this file in one of its folders."""
    return bool(log_file(path) or re.fullmatch(rf"{ANNEXES}[0-9]+\.json", path))


def log_file(path: str) -> Tile | Bundle | None:
    """Return the tile or bundle that `path` names, or whose bodies it holds."""
    try:
        return parse_path(_ENTRIES + path.removeprefix(BODIES) if path.startswith(BODIES) else path)
    except InputError:
        return None


def width_at(file: Tile | Bundle, size: int) -> int:
    """Return how many items the file with this number holds in a log of `size` records."""
    count = size >> file.level * TILE_HEIGHT if isinstance(file, Tile) else size
    return max(0, min(TILE_WIDTH, count - file.index * TILE_WIDTH))


def belongs(path: str, size: int, bodies: Extent) -> bool:
    """Tell whether an export of `size` records may have this file.

    tlog-tiles keeps the partial files of earlier checkpoints until the full one exists. Bodies are never kept twice.
    """
    file = log_file(path)
    if file is None:
        return path in (MANIFEST, CHECKPOINT, annex_path(size))
    width = width_at(file, size)
    if path.startswith(BODIES):
        return file.width == width and bodies != "none"
    return file.width == width or file.width < width < TILE_WIDTH


def encode_bodies(bodies: Iterable[bytes | None]) -> Iterator[bytes]:
    sizes = []
    for body in bodies:
        sizes.append(len(body or b""))
        yield body or b""
    yield struct.pack(f">{len(sizes)}I", *sizes)


def decode_bodies(file: BinaryIO, bundle: Bundle, start: int = 0, stop: int | None = None) -> Iterator[bytes | None]:
    """Yield the bodies at these places in the bundle, one at a time, since each may be large."""
    table = struct.Struct(f">{bundle.width}I")
    end = length_of(file) - table.size
    file.seek(max(end, 0))
    raw = file.read(table.size)
    if len(raw) != table.size or sum(sizes := table.unpack(raw)) != end:
        raise VerificationError(f"{bodies_path(bundle)} is damaged: its length is not what its table of sizes says")
    if max(sizes) > MAX_STORED_BODY_BYTES:
        raise VerificationError(f"{bodies_path(bundle)} has a body above the limit of {MAX_STORED_BODY_BYTES:,} bytes")
    file.seek(sum(sizes[:start]))
    for size in islice(sizes, start, stop):
        yield file.read(size) if size else None
