"""Packs and segments as files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import VerificationError
from ledger.limits import MiB
from ledger.store.backend import Blob, Container, Places
from ledger.util.files import opened, storage_errors, sync, sync_folder, write_at, write_atomic

BODIES_FOLDER = "bodies"
PACK_BYTES = 64 * MiB  # the next write starts a new pack once this is reached

_NAME = re.compile(r"([0-9a-f]{12})\.pack(\.zst)?")
_DRAFT = "draft.tmp"  # one is enough, under the maintenance lock


class _File:
    """Implements `Blob`."""

    def __init__(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self._descriptor = descriptor
        self.size = status.st_size
        self.version = (status.st_ino, status.st_ctime_ns, status.st_size)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def read_many(self, places: Places) -> list[bytes]:
        return [os.pread(self._descriptor, size, offset) for offset, size in places]


class Packs:
    """Implements `BlobStore`, and the writing of the open pack."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / BODIES_FOLDER

    def path(self, start: int) -> Path:
        return self.folder / Container(start, "pack").name

    def containers(self) -> list[Container]:
        with storage_errors(f"list {self.folder}"):
            names = filter(None, map(_NAME.fullmatch, os.listdir(self.folder) if self.folder.is_dir() else ()))
        return sorted(Container(int(name[1], 16), "segment" if name[2] else "pack") for name in names)

    @contextmanager
    def open(self, container: Container) -> Iterator[Blob | None]:
        try:
            descriptor = os.open(f"{self.folder}/{container.name}", os.O_RDONLY)
        except FileNotFoundError:
            yield None
            return
        try:
            yield _File(descriptor)
        finally:
            os.close(descriptor)

    def put(self, container: Container, parts: Iterable[bytes], check: Callable[[Blob], None] | None = None) -> None:
        def read_back(descriptor: int) -> None:
            if hasattr(os, "posix_fadvise"):  # so that reading asks the disk, not the cache
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            if check:
                check(_File(descriptor))

        write_atomic(self.folder / container.name, parts, draft=self.folder / _DRAFT, check=read_back)

    def zero(self, pack: Container, spans: Sequence[tuple[int, int]]) -> None:
        with opened(self.folder / pack.name, os.O_RDWR) as descriptor:
            for start, end in spans:
                for at in range(start, end, MiB):
                    write_at(descriptor, bytes(min(MiB, end - at)), at)
            sync(descriptor)

    def drop(self, container: Container) -> None:
        (self.folder / container.name).unlink(missing_ok=True)
        sync_folder(self.folder)

    def sweep(self) -> None:
        (self.folder / _DRAFT).unlink(missing_ok=True)
        sync_folder(self.folder)  # also settles a rename or an unlink whose process died before its own sync

    def purge(self) -> str | None:
        """No server keeps copies of a folder's bytes."""
        return None

    def write(self, start: int, offset: int, data: bytes) -> None:
        with opened(self.path(start)) as pack:
            write_at(pack, data, offset - start)
            if hasattr(os, "posix_fadvise"):  # starts the disk now, while the commit is hashed and indexed
                os.posix_fadvise(pack, offset - start, len(data), os.POSIX_FADV_DONTNEED)

    def sync(self, start: int, is_new: bool) -> None:
        with opened(self.path(start), os.O_RDWR) as pack:
            sync(pack)
        if is_new:
            sync_folder(self.folder)

    def trim(self, start: int, end: int) -> None:
        """Remove all beyond `end`, where the committed part of the open pack at `start` ends."""
        path = self.path(start)
        length = path.stat().st_size if path.exists() else 0
        if length < end - start:
            raise VerificationError(f"{path} has {length:,} of its {end - start:,} bytes; restore it from a backup")
        if length > end - start:
            os.truncate(path, end - start)
        for later in self.containers():
            if later.start > start and later.form == "pack":
                self.path(later.start).unlink()
