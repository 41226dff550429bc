"""Reads within limits, and writes that survive a crash. Every file that is written is private to its owner.

Auditors use this module on Windows too. Only `write_at` needs POSIX.
"""

import codecs
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger.errors import InputError, NotFoundError, StorageError
from ledger.limits import MAX_KEY_FILE_BYTES, MiB

PathLike = str | os.PathLike[str]


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failed(action, error) from error


def failed(action: str, error: Exception) -> StorageError:
    pass_time_limit(error)
    return StorageError(f"could not {action}: {error}")


def pass_time_limit(error: Exception) -> None:
    """Raise `error` if the program's own time limit did. That is an OSError too, but no fault of a disk."""
    if isinstance(error, TimeoutError) and error.errno is None:
        raise error


@contextmanager
def best_effort() -> Iterator[None]:
    """Ignore a failure of the disk."""
    try:
        yield
    except OSError as error:
        pass_time_limit(error)


def read_limited(path: PathLike, limit: int, what: str) -> bytes:
    """Read a file of at most `limit` bytes. Errors call it `what`."""
    try:
        with Path(path).open("rb") as file:
            length = os.fstat(file.fileno()).st_size
            data = b"" if length > limit else file.read(length + 1 if length else limit + 1)  # a pipe has no length
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"the {what} {os.fspath(path)} does not exist") from None
    except OSError as error:
        if os.path.isdir(path):  # Windows reports this as a lack of permission
            raise InputError(f"{os.fspath(path)} is a folder, not a {what}") from None
        raise failed(f"read the {what}", error) from error
    if max(length, len(data)) > limit:
        raise InputError(f"the {what} {os.fspath(path)} is larger than the limit of {limit:,} bytes")
    # A secret of random bytes may start with such a mark, but has hardly any zeros.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and data.count(0) > len(data) // 16:
        raise InputError(f"the {what} {os.fspath(path)} is saved as UTF-16; save it as UTF-8")
    return data


def read_text(path: PathLike, limit: int, what: str) -> str:
    """Read a file that a person may have saved: with a byte-order mark, CRLF or no last newline."""
    try:
        text = read_limited(path, limit, what).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"the {what} {os.fspath(path)} is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").strip() + "\n"


def tidy_lines(raw: bytes) -> bytes:
    """Undo what saving, pasting or joining files does to lines: byte-order marks, line ends and spaces before them."""
    return b"\n".join(line.removeprefix(codecs.BOM_UTF8).rstrip() for line in raw.splitlines()).strip() + b"\n"


def read_lines(path: PathLike, what: str) -> bytes:
    """Read a small file of keys or a signed note."""
    return tidy_lines(read_text(path, MAX_KEY_FILE_BYTES, what).encode())


def open_private(path: PathLike, flags: int = os.O_RDWR | os.O_CREAT) -> int:
    return os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)  # Windows would change line ends


@contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    descriptor = open_private(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = os.pwrite(descriptor, data, offset)
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(folder: Path) -> None:
    if hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder
        with opened(folder, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)


def make_folder(folder: Path) -> None:
    """Create `folder` and its missing parents so that they survive a power loss."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def _write_parts(descriptor: int, parts: Iterable[bytes]) -> None:
    pending = bytearray()  # an export has a part for each record, too many for a system call each
    for part in parts:
        pending += part
        while len(pending) >= MiB:
            del pending[: os.write(descriptor, pending)]
    while pending:
        del pending[: os.write(descriptor, pending)]


def write_atomic(
    path: Path,
    data: bytes | Iterable[bytes],
    *,
    replace: bool = True,
    draft: Path | None = None,
    check: Callable[[int], None] | None = None,
    sync_name: bool = True,
) -> None:
    """Make `path` appear durably, whole or not at all, by writing a draft and renaming it.

    Without `replace`, a file that is there first stays. A caller that holds a lock can name the `draft`, and so knows
    what a crash leaves behind. `check` gets the synced draft's descriptor, and raises to leave `path` as it was.
    Without `sync_name`, the caller syncs the folder, once for many files.
    """
    if draft:
        draft.unlink(missing_ok=True)
    draft = draft or path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with opened(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL) as descriptor:
            _write_parts(descriptor, [data] if isinstance(data, bytes) else data)
            sync(descriptor)
            if check:
                check(descriptor)
        if replace:
            os.replace(draft, path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if sync_name:
        sync_folder(path.parent)


def drafts_of(path: Path) -> list[Path]:
    """Return the drafts that `write_atomic` named for `path`: those being written, and those that a crash left."""
    pattern = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]{{12}}\.tmp")
    return [path.with_name(name) for name in os.listdir(path.parent) if pattern.fullmatch(name)]


def write_private(path: PathLike, data: bytes) -> None:
    """Write a file that a user named and that may hold recorded text. It is written in place: it may be a pipe."""
    with open(path, "wb", opener=open_private) as file:
        found = os.fstat(file.fileno())
        is_ours = not hasattr(os, "getuid") or found.st_uid == os.getuid()
        if stat.S_ISREG(found.st_mode) and found.st_mode & 0o077 and is_ours:  # a file that was there keeps its mode
            with best_effort():  # some file systems have no modes
                os.chmod(file.fileno() if os.chmod in os.supports_fd else path, 0o600)
        file.write(data)
