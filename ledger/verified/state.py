"""The auditor's memory: a file with the last checkpoint that passed. `--since` reads the same format."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from ledger.errors import NotFoundError, StorageError
from ledger.util.files import PathLike, drafts_of, read_lines, storage_errors, write_atomic

_PATIENCE_SECONDS = 2.0  # a draft that stays this long is taken to be left by a crash


class _RivalDraftError(Exception):
    """Another verification is about to replace the file."""


class State:
    """The state file as one verification found it. `checkpoint` is None on first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        if not self.path.parent.is_dir():
            raise NotFoundError(f"the folder for the state file {os.fspath(path)} does not exist")
        self.checkpoint = self._read()

    def _read(self) -> bytes | None:
        """An empty file is one that the auditor made ready, since `advance` never leaves one."""
        raw = read_lines(self.path, "state file") if self.path.exists() else b""
        return raw if raw.strip() else None

    def advance(self, checkpoint: bytes) -> None:
        """Store a checkpoint that extends the remembered one. Raises StorageError if the file has changed meanwhile."""
        if checkpoint != self.checkpoint:
            known = (self.checkpoint, checkpoint)
            replace_unless_changed(self.path, [checkpoint], "state file", lambda: self._read() in known)


def replace_unless_changed(path: Path, parts: list[bytes], what: str, is_unchanged: Callable[[], bool]) -> None:
    """Write a file durably, and whole or not at all.

    Raises StorageError if it has changed since it was read, or each side of a fork could pass once.

    No kind of lock exists on every system, so the draft serves as one. A writer makes its draft, and goes on only
    if it sees no other. Deleting a rival's draft is safe even if the rival is alive: it has nothing left to rename.
    """

    def check(_draft: int) -> None:
        if len(drafts_of(path)) > 1:
            raise _RivalDraftError
        if not is_unchanged():
            raise StorageError(f"another verification changed the {what} {path} meanwhile; verify again")

    deadline = time.monotonic() + _PATIENCE_SECONDS
    with storage_errors(f"write the {what} {path}"):
        while True:
            try:
                return write_atomic(path, parts, check=check)
            except _RivalDraftError:
                time.sleep(os.urandom(1)[0] / 2_560)  # up to 0.1 s, so that rivals fall out of step
            if time.monotonic() > deadline:
                for draft in drafts_of(path):
                    draft.unlink(missing_ok=True)
