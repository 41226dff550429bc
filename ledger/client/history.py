"""Follows the log's checkpoints, and believes an answer only if it is proved under one that extends all before it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ledger.client.transport import Transport
from ledger.errors import VerificationError
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.keys import VerifierKey
from ledger.tlog.merkle import subset_root
from ledger.tlog.note import Note
from ledger.util.locks import Mutex
from ledger.verify.key_chain import LogKeyChain
from ledger.wire import Described, HashPath


class Seen(NamedTuple):
    checkpoint: Checkpoint
    signed: str


class History:
    def __init__(self, transport: Transport, keys: Sequence[VerifierKey]) -> None:
        self._transport = transport
        self._lock = Mutex()
        described = transport.call("/v1/log", Described)
        self._key_chain = LogKeyChain(keys, described.checkpoint.encode(), described.key_changes)
        self.latest = Seen(self._key_chain.checkpoint, described.checkpoint)
        self.origin = self.latest.checkpoint.origin
        self.grant = described.grant

    @property
    def key(self) -> VerifierKey:
        return self._key_chain.keys[-1]

    def _open(self, signed: str) -> Seen:
        if signed == (latest := self.latest).signed:
            return latest
        note = Note.parse(signed.encode())
        if not any(note.claims(self._key_chain.keys)):  # the log's key may have been rotated
            described = self._transport.call("/v1/log", Described)
            self._key_chain = LogKeyChain([self.key], described.checkpoint.encode(), described.key_changes)
        return Seen(self._key_chain.open(note), signed)

    def require_extends(self, earlier: bytes) -> None:
        """Check the latest checkpoint against one that was seen before this client was made."""
        self._check(self._open(earlier.decode(errors="replace")), self.latest, None)

    def _check(self, old: Seen, new: Seen, proof: Sequence[bytes] | None) -> None:
        since, size = old.checkpoint.size, new.checkpoint.size
        try:
            if proof is None:
                needed = 0 < since < size
                proof = self._transport.call("/v1/consistency", HashPath, since=since, size=size).path if needed else []
            check_extends(old.checkpoint, new.checkpoint, proof)
        except VerificationError as error:
            error.add_note(f"Keep both signed checkpoints as evidence.\n\n{old.signed}\n{new.signed}")
            raise

    def accept(self, before: Seen, signed: str, proof: Sequence[bytes] | None) -> Seen:
        """Take the checkpoint of an answer to a request that was sent when `before` was the latest.

        `proof` is the consistency proof between the two. If the answer had none, it is fetched.
        """
        seen = self._open(signed)
        self._check(before, seen, proof)
        self._lock.run(self._advance, before, seen)
        return seen

    def _advance(self, before: Seen, seen: Seen) -> None:
        older, newer = sorted((self.latest, seen), key=lambda each: each.checkpoint.size)
        if self.latest is not before:  # two answers that each extend `before` could still be on two forks
            self._check(older, newer, None)
        self.latest = newer

    def refresh(self) -> Seen:
        """Fetch, check and return the log's latest checkpoint."""
        before = self.latest
        described = self._transport.call("/v1/log", Described, since=before.checkpoint.size)
        return self.accept(before, described.checkpoint, described.consistency)


def check_included(checkpoint: Checkpoint, hashes: Mapping[int, bytes], path: Sequence[bytes]) -> None:
    """Raise VerificationError unless each leaf hash is at its index under `checkpoint`."""
    if hashes and subset_root(sorted(hashes.items()), checkpoint.size, path) != checkpoint.root:
        raise VerificationError("the service's proof does not place the records in the log that it signed")
