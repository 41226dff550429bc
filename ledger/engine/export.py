"""Writes an export, or updates one in place.

Each file appears whole, by a rename, and the checkpoint only once all that it needs is durable. Meanwhile the manifest
says "updating". So an update that is killed leaves an export which verifies at the old checkpoint or at the new one,
and admits that it is unfinished. What is in the folder is compared and never assumed, so the next update mends it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ledger.engine.anchors.anchor import Anchorer
from ledger.engine.anchors.stored import whole_annex
from ledger.engine.copies import note_copy
from ledger.engine.disclosure import DISCLOSED, KEPT_BACK, Disclosure
from ledger.engine.engine import Engine
from ledger.errors import ConflictError, InputError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.records.body import commitment
from ledger.store.address import Address, local_folder
from ledger.store.local.file_lock import with_file_lock
from ledger.store.source import StoredSource
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import root_at
from ledger.tlog.policy import Policy
from ledger.tlog.tiles import TILE_HEIGHT, TILE_WIDTH, Bundle, bundles_for, encode_bundle, tiles_for
from ledger.util.files import make_folder, storage_errors, sync_folder, write_atomic
from ledger.util.locks import ensure
from ledger.verify.audit.audit import Progress
from ledger.verify.export.layout import (
    ANNEXES,
    BODIES,
    CHECKPOINT,
    FORMAT,
    MANIFEST,
    MONITORED_FORMAT,
    TILES,
    Extent,
    Manifest,
    annex_path,
    belongs,
    bodies_path,
    decode_bodies,
    encode_bodies,
    has_export_name,
)
from ledger.verify.export.safe_folder import Confined

_DRAFT = ".export.tmp"  # the file that is being written
# An empty folder, there while all texts are being written. Without it, an unfinished export counts as a selective one.
_UNRESTRICTED = ".all-texts"
_OWN_FOLDERS = (TILES, BODIES, ANNEXES)
_LEFT_BY_SYSTEMS = {".DS_Store", "Thumbs.db", "lost+found"}


class Exported(Struct, frozen=True):
    """What an export holds."""

    folder: str
    records: int
    added: int  # records that the folder did not hold before
    bodies: int
    withheld: int  # bodies that the ledger has and the export has not


def export(
    engine: Engine,
    address: Address,
    disclosure: Disclosure,
    anchor: Policy | bytes | Address | None,
    monitor: str | Iterable[str],
    progress: Progress | None,
) -> Exported:
    """Carry out `Ledger.export`."""
    anchorer = Anchorer(engine, anchor, monitor=monitor) if monitor or anchor is not None else None
    engine.require_writable()
    root = _place(engine, address)

    def write(view: StoredView, marks: bytearray) -> Exported:
        folder = _Folder(str(root))
        old_size = folder.require_earlier_export(view, disclosure)
        if anchorer:
            anchorer.require(view.snapshot)
        note_copy(engine, "export", str(root), view.size, DISCLOSED in marks)
        update = _Update(folder, view, StoredSource(engine.backend.address, view.snapshot), marks)
        update.run(disclosure.extent, progress)
        return Exported(str(root), view.size, view.size - old_size, update.disclosed, update.withheld)

    def select_and_write() -> Exported:
        view = engine.view()
        marks = disclosure.marks(view)
        make_folder(root)
        drop_draft = partial((root / _DRAFT).unlink, missing_ok=True)
        return with_file_lock(root, os.O_RDONLY, partial(ensure, partial(write, view, marks), drop_draft))

    with storage_errors(f"export to {root}"):
        return engine.maintain(select_and_write)  # so that no erasure finishes while its bodies are being copied


def _place(engine: Engine, address: Address) -> Path:
    if not os.fspath(address) or "://" in os.fspath(address):
        raise InputError("an export goes to a local folder: give its path")
    root = Path(os.path.realpath(address))
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; an export is a folder")
    if (own := local_folder(engine.backend.address)) and root.is_relative_to(own):
        raise InputError(f"{root} is in the ledger's own folder; export to another")
    return root


class _Folder(Confined):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.version = FORMAT  # of the export that is here
        self._changed: set[Path] = set()

    def require_earlier_export(self, view: StoredView, disclosure: Disclosure) -> int:
        """Return the size of the export that is here. Raises ConflictError unless this log may write over it."""
        names = set(os.listdir(self.root)) - _LEFT_BY_SYSTEMS - {_DRAFT, _UNRESTRICTED}
        if not names:
            return 0
        if MANIFEST not in names:
            raise ConflictError(f"{self.root} is not empty and holds no export (it has no {MANIFEST}); choose another")
        try:
            manifest = Manifest.read(self)
            signed = self.find(CHECKPOINT, MAX_KEY_FILE_BYTES)
            old = None if signed is None else Checkpoint.unverified(signed)
        except VerificationError as error:
            raise ConflictError(f"{self.root} holds no export that can be updated: {error}") from None
        if (origin := manifest.origin) != view.origin:
            raise ConflictError(f"{self.root} holds an export of another log, {origin!r:.300}; choose another folder")
        if old and (old.size > view.size or old.root != root_at(old.size, view.snapshot.read_node)):
            raise ConflictError(
                f"{self.root} holds {old.size:,} records that are not the beginning of this ledger: it is an export of "
                "another log of the same name, or this ledger was rolled back. Keep it, and choose another folder"
            )
        is_unrestricted = manifest.bodies == "all" or (
            manifest.bodies == "updating" and Path(self.root, _UNRESTRICTED).is_dir()
        )
        if not is_unrestricted and not disclosure.is_chosen:
            raise ConflictError(
                f"the export in {self.root} withholds texts, and this update would hand them all over: "
                "give --withhold or the selection again, or else --all-texts"
            )
        self._refuse_strangers()
        self.version = manifest.format
        return old.size if old else 0

    def _refuse_strangers(self) -> None:
        """A link would lead writes elsewhere. An unknown file may hold withheld text, and is not ours to delete."""
        for path, is_folder in self.walk():
            if not is_folder and f"{path}/".startswith(_OWN_FOLDERS):
                place = Path(self.root, path)
                known = has_export_name(path) or place.name in _LEFT_BY_SYSTEMS
                if place.is_symlink() or not place.is_file() or not known:
                    raise ConflictError(f"{place} is no part of an export; move it away, or choose another folder")

    def write(self, path: str, parts: Iterable[bytes]) -> None:
        target = Path(self.root, path)
        make_folder(target.parent)
        write_atomic(target, parts, draft=Path(self.root, _DRAFT), sync_name=False)
        self._changed.add(target.parent)

    def mark_unrestricted(self, is_unrestricted: bool) -> None:
        """Note whether the update that is under way hands over all texts. The next published file makes it durable."""
        marker = Path(self.root, _UNRESTRICTED)
        if is_unrestricted != marker.is_dir():
            if is_unrestricted:
                marker.mkdir(0o700)
            else:
                marker.rmdir()
            self._changed.add(marker.parent)

    def ensure(self, path: str, data: bytes) -> None:
        with suppress(VerificationError):
            if self.find(path, len(data)) == data:
                return
        self.write(path, [data])

    def delete_surplus(self, under: str, size: int, extent: Extent) -> None:
        """Delete the files that an export of this size does not have, and the folders that this empties."""
        if not Path(self.root, under).exists():
            return
        for path, is_folder in [*self.walk(under), (under, True)]:
            place = Path(self.root, path)
            if is_folder and not any(place.iterdir()):
                place.rmdir()
            elif not is_folder and has_export_name(path) and not belongs(path, size, extent):
                place.unlink()
            else:
                continue
            self._changed.discard(place)
            self._changed.add(place.parent)

    def make_durable(self) -> None:
        while self._changed:
            sync_folder(self._changed.pop())


class _Update:
    def __init__(self, folder: _Folder, view: StoredView, source: StoredSource, marks: bytearray) -> None:
        self.disclosed = self.withheld = 0
        self._folder = folder
        self._view = view
        self._source = source
        self._marks = marks

    def run(self, extent: Extent, progress: Progress | None) -> None:
        folder, size = self._folder, self._view.size
        folder.mark_unrestricted(extent == "all")
        annex = whole_annex(self._view)
        version = MONITORED_FORMAT if annex.statements else FORMAT
        # Until the checkpoint changes, the annex in force is the old one, which may have statements too.
        self._publish(MANIFEST, bytes(Manifest(max(version, folder.version), self._view.origin, "updating")))
        for bundle in bundles_for(size):
            self._write_bundle(bundle, extent)
            if progress:
                progress(bundle.leaves.stop, size)
        for tile in tiles_for(size):
            first = tile.index * TILE_WIDTH
            folder.ensure(tile.path, self._source.nodes(tile.level * TILE_HEIGHT, first, first + tile.width) or b"")
        folder.ensure(annex_path(size), bytes(annex))
        folder.delete_surplus(BODIES, size, extent)  # first, since the new checkpoint may say that some are erased
        self._publish(CHECKPOINT, annex.cosigned(self._source.checkpoint))
        folder.delete_surplus(TILES, size, extent)
        folder.delete_surplus(ANNEXES, size, extent)
        self._publish(MANIFEST, bytes(Manifest(version, self._view.origin, extent)))
        folder.mark_unrestricted(False)

    def _publish(self, path: str, data: bytes) -> None:
        """Write a file after all earlier changes are durable, and before any later one is."""
        self._folder.make_durable()
        self._folder.ensure(path, data)
        self._folder.make_durable()

    def _write_bundle(self, bundle: Bundle, extent: Extent) -> None:
        entries = list(self._view.entries(bundle.leaves.start, bundle.leaves.stop))
        start = bundle.leaves.start
        if b"".join([entry.hash for entry in entries]) != self._source.nodes(0, start, start + bundle.width):
            raise VerificationError(f"the ledger is damaged: a record from {start} on does not match its stored hash")
        self._folder.ensure(bundle.path, encode_bundle([entry.leaf for entry in entries]))
        marked = [(entry.record.body, self._marks[entry.index]) for entry in entries]
        wanted = [body if mark == DISCLOSED else None for body, mark in marked]
        self.disclosed += len(wanted) - wanted.count(None)
        self.withheld += sum(body is not None and mark == KEPT_BACK for body, mark in marked)
        if extent != "none" and not self._holds(bundle, wanted):
            self._folder.write(bodies_path(bundle), encode_bodies(self._bodies(bundle, wanted)))

    def _holds(self, bundle: Bundle, wanted: list[bytes | None]) -> bool:
        """Tell whether the folder has exactly the bodies with these commitments, without reading the ledger's."""
        with suppress(VerificationError):
            if file := self._folder.open(bodies_path(bundle)):
                with file:
                    found = (body and commitment(body) for body in decode_bodies(file, bundle))
                    return all(one == other for one, other in zip(found, wanted, strict=True))
        return False

    def _bodies(self, bundle: Bundle, wanted: list[bytes | None]) -> Iterator[bytes | None]:
        leaves = bundle.leaves
        stored = self._source.bodies(leaves.start, leaves.stop) if any(wanted) else wanted
        for index, expected, body in zip(leaves, wanted, stored, strict=True):
            if expected and (body is None or commitment(body) != expected):
                raise VerificationError(f"the ledger is damaged: the body of {self._view.at(index)} is lost or changed")
            yield body if expected else None
