"""A disk that fails on request, and knows what a power loss would leave. It wraps the calls that change files."""

import errno
import os
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

from ledger.store.file_names import DATA_FILE
from ledger.store.local.lmdb import DatabaseWrite

_CALLS = ["open", "pwrite", "write", "fdatasync", "fsync", "ftruncate", "truncate", "replace", "rename", "link"]
_CALLS += ["unlink", "mkdir", "rmdir"]


def _place(target):
    return Path(os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else target)


@contextmanager
def watched(root, around):
    """Route each call on a file under `root`, and each LMDB commit, through `around(name, target, call)`."""
    depth = 0

    def route(name, target, call):
        nonlocal depth
        if depth or not _place(target).is_relative_to(root):
            return call()
        depth += 1
        try:
            return around(name, target, call)
        finally:
            depth -= 1

    def wrap(name, real):
        return lambda target, *rest, **named: route(name, target, lambda: real(target, *rest, **named))

    def commit(write, real=DatabaseWrite.commit):
        return route("lmdb commit", write._database._file, lambda: real(write))

    with pytest.MonkeyPatch.context() as patch:
        for name in _CALLS:
            patch.setattr(os, name, wrap(name, getattr(os, name)))
        patch.setattr(DatabaseWrite, "commit", commit)
        yield


class OneFailure:
    """Fails call number `at`, which has taken effect all the same if `landed`. `failed` then describes it."""

    def __init__(self, at, landed):
        self.left = at
        self.landed = landed
        self.failed = None

    def __call__(self, name, target, call):
        self.left -= 1
        if self.left != -1:
            return call()
        self.failed = f"{name} {_place(target).name}"
        if self.landed and name != "open":
            call()
        raise OSError(errno.EIO, "injected failure")


class PowerLoss:
    """Keeps each file as of its last sync and each folder as of its own, and after every call notes what would survive.

    `images` gets (files, `moment()`) three ways: only what was synced; that with every change to a folder too; and
    everything, as after a mere crash. LMDB's commit counts as a sync of its file.
    """

    def __init__(self, root, moment):
        self.images = {}
        self._root = root
        self._moment = moment
        self._held = {}  # a descriptor for each inode, so that no number is used twice
        self._folders = {folder: self._list(folder) for folder in (root, *root.rglob("*")) if folder.is_dir()}
        self._synced = {inode: self._read(inode) for inode in self._held}

    def _list(self, folder):
        """Map each name to its inode, or to None for a folder. Lock files hold nothing, and must not be opened."""
        names = {}
        for path in folder.iterdir():
            if "lock" not in path.name:
                inode = names[path.name] = None if path.is_dir() else path.stat().st_ino
                if inode is not None and inode not in self._held:
                    self._held[inode] = os.open(path, os.O_RDONLY)
        return names

    def _read(self, inode):
        return os.pread(self._held[inode], os.fstat(self._held[inode]).st_size, 0)

    def _image(self, folder, names_of, content_of):
        files = [(folder.relative_to(self._root), None)]
        for name, inode in sorted(names_of(folder).items()):
            if inode is None:
                files += self._image(folder / name, names_of, content_of)
            else:
                files.append(((folder / name).relative_to(self._root), content_of(inode)))
        return tuple(files)

    def __call__(self, name, target, call):
        result = call()
        if name in ("fdatasync", "fsync", "lmdb commit"):
            status = os.stat(target)
            if stat.S_ISDIR(status.st_mode):
                self._folders[_place(target)] = self._list(_place(target))
            else:
                assert (name == "lmdb commit") == (_place(target).name == DATA_FILE)
                self._list(_place(target).parent)
                self._synced[status.st_ino] = self._read(status.st_ino)
        self.note()
        return result

    def note(self):
        def synced_names(folder):
            return self._folders.get(folder, {})

        def synced(inode):
            return self._synced.get(inode, b"")

        for names_of, content_of in ((synced_names, synced), (self._list, synced), (self._list, self._read)):
            self.images[self._image(self._root, names_of, content_of)] = self._moment()

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)


def restore(files, root):
    for path, content in files:
        (root / path).mkdir() if content is None else (root / path).write_bytes(content)
