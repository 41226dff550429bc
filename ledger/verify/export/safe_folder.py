"""Reads a folder that someone else made: no link is followed, and only plain files are opened."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import BinaryIO

from ledger.errors import StorageError, VerificationError
from ledger.util.files import pass_time_limit

MAX_FOLDER_DEPTH = 12  # the longest path of a tile has 10 parts

_NO_WAIT = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)  # a pipe must not block the reader
_CAN_OPEN_BENEATH = os.open in os.supports_dir_fd and hasattr(os, "O_NOFOLLOW") and hasattr(os, "O_DIRECTORY")
_NAME_SURROGATE = 0x20000000  # in a Windows reparse tag: it stands for another file, as a junction does


def _is_plain(found: os.stat_result, is_kind: Callable[[int], bool]) -> bool:
    return is_kind(found.st_mode) and not getattr(found, "st_reparse_tag", 0) & _NAME_SURROGATE


def _open_beneath(root: str, parts: list[str]) -> int | None:
    """Open each part inside the one before, so that the system itself refuses a link. None if one is not plain."""
    flags = _NO_WAIT | os.O_NOFOLLOW
    with ExitStack() as stack:
        stack.callback(os.close, parent := os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        for folder in parts[:-1]:
            stack.callback(os.close, parent := os.open(folder, flags | os.O_DIRECTORY, dir_fd=parent))
        # Asked first, since merely opening a device can set it going.
        is_file = _is_plain(os.lstat(parts[-1], dir_fd=parent), stat.S_ISREG)
        return os.open(parts[-1], flags, dir_fd=parent) if is_file else None


def _find_plain(root: str, parts: list[str]) -> os.stat_result | None:
    for depth in range(1, len(parts)):
        if not _is_plain(os.lstat(os.path.join(root, *parts[:depth])), stat.S_ISDIR):
            return None
    found = os.lstat(os.path.join(root, *parts))
    return found if _is_plain(found, stat.S_ISREG) else None


def _open_by_path(root: str, parts: list[str]) -> int | None:
    """The same for Windows. It looks at each part before opening, and again after, in case one was swapped between."""
    if _find_plain(root, parts) is None:
        return None
    with ExitStack() as unless_kept:
        unless_kept.callback(os.close, descriptor := os.open(os.path.join(root, *parts), _NO_WAIT))
        if (found := _find_plain(root, parts)) is None or not os.path.samestat(found, os.fstat(descriptor)):
            return None
        unless_kept.pop_all()
        return descriptor


class Confined:
    """Paths are relative, with `/` between their parts. They come from this package, never from the folder's files."""

    def __init__(self, root: str) -> None:
        self.root = root

    def open(self, path: str) -> BinaryIO | None:
        """Return None if there is no such file."""
        try:
            descriptor = (_open_beneath if _CAN_OPEN_BENEATH else _open_by_path)(self.root, path.split("/"))
            if descriptor is not None:
                return open(descriptor, "rb")
        except FileNotFoundError:
            return None
        except OSError as error:
            pass_time_limit(error)
            if error.errno not in (errno.ELOOP, errno.ENOTDIR):
                raise StorageError(f"could not read {path} in {self.root}: {error.strerror}") from error
        raise VerificationError(f"{path} is not a plain file in the export's own folders; links are not followed")

    def find(self, path: str, limit: int) -> bytes | None:
        if (file := self.open(path)) is None:
            return None
        with file:
            if (length := length_of(file)) > limit:
                raise VerificationError(f"{path} has {length:,} bytes; it can have at most {limit:,}")
            return file.read(length)

    def read(self, path: str, limit: int) -> bytes:
        if (data := self.find(path, limit)) is None:
            raise missing(path)
        return data

    def walk(self, under: str = "") -> Iterator[tuple[str, bool]]:
        """Yield each path with whether it is a folder, which then follows all that is in it."""
        try:
            with os.scandir(os.path.join(self.root, under)) as children:
                for child in children:
                    path = under + child.name
                    enter = (
                        child.is_dir(follow_symlinks=False)
                        and _is_plain(child.stat(follow_symlinks=False), stat.S_ISDIR)
                        and under.count("/") < MAX_FOLDER_DEPTH
                    )
                    if enter:
                        yield from self.walk(path + "/")
                    yield path, enter
        except OSError as error:  # a folder that cannot be listed counts as a file of unknown content
            pass_time_limit(error)
            yield under or ".", False


def length_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def missing(path: str) -> VerificationError:
    return VerificationError(f"{path} is missing from the export")
