"""Audits an export, which is hostile input: only the paths that the signed size implies are read."""

import os
from collections.abc import Iterator
from itertools import repeat

import msgspec

from ledger.errors import VerificationError
from ledger.limits import MAX_ANNEX_BYTES, MAX_KEY_FILE_BYTES, MAX_OTHER_FILES
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.encoding import HASH_SIZE
from ledger.tlog.tiles import MAX_ENTRY_SIZE, TILE_HEIGHT, TILE_WIDTH, Bundle, Tile, decode_bundle, encode_bundle
from ledger.util.files import PathLike
from ledger.verify.annex import Annex
from ledger.verify.audit.audit import Progress, audit
from ledger.verify.export.layout import (
    CHECKPOINT,
    FORMAT,
    Manifest,
    annex_path,
    belongs,
    bodies_path,
    decode_bodies,
    log_file,
    width_at,
)
from ledger.verify.export.safe_folder import Confined, missing
from ledger.verify.findings import Findings
from ledger.verify.trust import Trust


def verify_export(
    path: PathLike, trust: Trust, *, progress: Progress | None = None, cores: int | None = None
) -> Findings:
    """Audit the export at `path`. Raises VerificationError. Queries read the folder again, and check it."""
    source = ExportSource(path)
    others = () if trust.earlier_audit else tuple(source.check_other_files())  # before the long part
    findings = audit(source, trust, progress=progress, cores=cores)
    if trust.earlier_audit and not findings.resumed_at:
        others = tuple(source.check_other_files())
    return msgspec.structs.replace(findings, is_updating=source.manifest.bodies == "updating", other_files=others)


class ExportSource:
    """Implements `LogSource`."""

    def __init__(self, path: PathLike) -> None:
        self._folder = Confined(os.path.realpath(path))
        self.manifest = Manifest.read(self._folder)
        self.extent: str = self.manifest.bodies
        self.may_withhold = self.manifest.bodies != "all"
        self.checkpoint = self._folder.read(CHECKPOINT, MAX_KEY_FILE_BYTES)
        claimed = Checkpoint.unverified(self.checkpoint)
        if self.manifest.origin != claimed.origin:
            raise VerificationError("the export's manifest and its checkpoint name different logs")
        self._size = claimed.size
        raw = self._folder.read(annex_path(self._size), MAX_ANNEX_BYTES)
        self.annex = Annex.parse(raw)
        if bytes(self.annex) != raw:
            raise VerificationError(f"{annex_path(self._size)} was changed after it was written")
        if self.annex.statements and self.manifest.format == FORMAT:
            raise VerificationError(f"an export of the format {FORMAT!r} has no monitor's statement")

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "annex": Annex()}  # it may be large, and the workers have no use for it

    def _spans(self, start: int, stop: int, level: int = 0) -> Iterator[tuple[Tile, int, int]]:
        """Yield each tile that holds some of these items, with their places in it."""
        for index in range(start // TILE_WIDTH, -(-stop // TILE_WIDTH)):
            first, width = index * TILE_WIDTH, width_at(Tile(level, index), self._size)
            yield Tile(level, index, width), max(start - first, 0), min(stop - first, width)

    def _entries(self, bundle: Bundle) -> list[bytes]:
        raw = self._folder.read(bundle.path, bundle.width * (2 + MAX_ENTRY_SIZE))
        try:
            return decode_bundle(raw, bundle.width)
        except VerificationError as error:
            raise VerificationError(f"{bundle.path} is damaged: {error}") from None

    def _hashes(self, tile: Tile) -> bytes:
        raw = self._folder.read(tile.path, tile.width * HASH_SIZE)
        if len(raw) != tile.width * HASH_SIZE:
            raise VerificationError(f"{tile.path} is cut short of its {tile.width} hashes")
        return raw

    def leaves(self, start: int, stop: int) -> list[bytes]:
        leaves = []
        for tile, begin, end in self._spans(start, stop):
            leaves += self._entries(Bundle(tile.index, tile.width))[begin:end]
        return leaves

    def nodes(self, level: int, start: int, stop: int) -> bytes | None:
        if level % TILE_HEIGHT:
            return None
        spans = self._spans(start, stop, level // TILE_HEIGHT)
        return b"".join([self._hashes(tile)[begin * HASH_SIZE : end * HASH_SIZE] for tile, begin, end in spans])

    def bodies(self, start: int, stop: int) -> Iterator[bytes | None]:
        extent = self.manifest.bodies
        for tile, begin, end in self._spans(start, stop):
            bundle = Bundle(tile.index, tile.width)
            if extent != "none" and (file := self._folder.open(bodies_path(bundle))):
                with file:
                    yield from decode_bodies(file, bundle, begin, end)
            elif extent in ("none", "updating"):
                yield from repeat(None, end - begin)
            else:
                raise missing(bodies_path(bundle))

    def check_other_files(self) -> list[str]:
        """Check the partial files of earlier checkpoints, and return the files that nothing checks."""
        others = []
        earlier: dict[Tile | Bundle, list[Tile | Bundle]] = {}  # by the latest file with their number
        spare = MAX_OTHER_FILES
        for path, is_folder in self._folder.walk():
            if is_folder or not belongs(path, self._size, self.manifest.bodies):
                others += [] if is_folder else [path]
                spare -= 1
            elif (file := log_file(path)) and file.width < (width := width_at(file, self._size)):
                earlier.setdefault(msgspec.structs.replace(file, width=width), []).append(file)
            if spare < 0:
                raise VerificationError(f"the export holds more than {MAX_OTHER_FILES:,} folders and foreign files")
        for latest, files in earlier.items():
            self._check_beginnings(latest, files)
        return others

    def _check_beginnings(self, latest: Tile | Bundle, files: list[Tile | Bundle]) -> None:
        if isinstance(latest, Tile):
            raw, sizes = self._hashes(latest), [HASH_SIZE] * latest.width
        else:
            entries = self._entries(latest)
            raw, sizes = encode_bundle(entries), [2 + len(entry) for entry in entries]
        for file in files:
            length = sum(sizes[: file.width])
            if self._folder.read(file.path, length) != raw[:length]:
                raise VerificationError(f"{file.path}, of an earlier checkpoint, is not the start of {latest.path}")
