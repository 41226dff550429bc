"""What an audit reads. Nothing that a source returns is trusted."""

from collections.abc import Iterator
from typing import Protocol

from ledger.verify.annex import Annex


class LogSource(Protocol):
    """A whole log at one checkpoint. It can be pickled, so that other processes can open it too."""

    checkpoint: bytes
    annex: Annex  # only the process that starts the audit reads it
    extent: str  # which bodies it has. An audit of one extent says nothing of the bodies of another
    may_withhold: bool  # whether a body can be absent without a logged reason, as in an export

    def leaves(self, start: int, stop: int) -> list[bytes]: ...

    def nodes(self, level: int, start: int, stop: int) -> bytes | None:
        """Return the stored hashes of one level of the tree, joined, or None if that level is not stored."""

    def bodies(self, start: int, stop: int) -> Iterator[bytes | None]:
        """Yield, for each leaf, its stored body or None."""
