"""The auditor's memory: a file with the last checkpoint that passed. `--since` reads the same format."""

import os
import time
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
        """Store a checkpoint that extends the remembered one, durably, and whole or not at all.

        Raises StorageError if the file has changed since it was read, or each side of a fork could pass once.

        No kind of lock exists on every system, so the draft serves as one. A writer makes its draft, and goes on only
        if it sees no other. Deleting a rival's draft is safe even if the rival is alive: it has nothing left to rename.
        """
        if checkpoint == self.checkpoint:
            return

        def check(_draft: int) -> None:
            if len(drafts_of(self.path)) > 1:
                raise _RivalDraftError
            if self._read() not in (self.checkpoint, checkpoint):
                raise StorageError(f"another verification changed the state file {self.path} meanwhile; verify again")

        deadline = time.monotonic() + _PATIENCE_SECONDS
        with storage_errors(f"write the state file {self.path}"):
            while True:
                try:
                    return write_atomic(self.path, checkpoint, check=check)
                except _RivalDraftError:
                    time.sleep(os.urandom(1)[0] / 2_560)  # up to 0.1 s, so that rivals fall out of step
                if time.monotonic() > deadline:
                    for draft in drafts_of(self.path):
                        draft.unlink(missing_ok=True)
