"""Reads a folder that someone else made: no link is followed, and only plain files are opened."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

from ledger.errors import StorageError, VerificationError

MAX_FOLDER_DEPTH = 12  # the longest path of a tile has 10 parts

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe must not keep the reader waiting


class Confined:
    """Paths are relative, with `/` between their parts. They come from this package, never from the folder's files."""

    def __init__(self, root: str) -> None:
        self.root = root

    def open(self, path: str) -> BinaryIO | None:
        """Return None if there is no such file."""
        *folders, name = path.split("/")
        try:
            with ExitStack() as stack:
                stack.callback(os.close, parent := os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
                for folder in folders:
                    stack.callback(os.close, parent := os.open(folder, _READ | os.O_DIRECTORY, dir_fd=parent))
                # Asked first, since merely opening a device can set it going.
                if stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
                    return open(os.open(name, _READ, dir_fd=parent), "rb")
        except FileNotFoundError:
            return None
        except OSError as error:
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
                    enter = child.is_dir(follow_symlinks=False) and under.count("/") < MAX_FOLDER_DEPTH
                    if enter:
                        yield from self.walk(path + "/")
                    yield path, enter
        except OSError:  # a folder that cannot be listed counts as a file of unknown content
            yield under or ".", False


def length_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def missing(path: str) -> VerificationError:
    return VerificationError(f"{path} is missing from the export")
