"""Which key signs the log at which size, followed from a key that the auditor brought."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from ledger.errors import InputError, VerificationError
from ledger.records.codec import decode_canonical
from ledger.records.kinds.log_key import LogKey
from ledger.records.view import Entry
from ledger.tlog.checkpoint import Checkpoint, open_parsed_checkpoint
from ledger.tlog.keys import ED25519, LOG_ALGORITHMS, VerifierKey
from ledger.tlog.merkle import check_inclusion, leaf_hash
from ledger.tlog.note import Note
from ledger.verify.annex import KeyChange


class LogKeyChain:
    """The keys of one log, and the `checkpoint` that they open. `trusted` is the auditor's key among them.

    Each key vouches for the next by its endorsement. The last vouches for all before it, since its checkpoint holds
    their notices. So any one of the keys is enough.
    """

    def __init__(self, trusted: Sequence[VerifierKey], signed: bytes, changes: Sequence[KeyChange]) -> None:
        note = Note.parse(signed)
        self.changes: list[LogKey] = []
        if not changes:
            self.checkpoint = open_parsed_checkpoint(note, trusted)
            signers = (key for key, _ in note.claims(trusted) if key.algorithm in LOG_ALGORITHMS)  # all were checked
            self.trusted = next(key for key in signers if key.name == self.checkpoint.origin)
            self.keys = [self.trusted]
            return
        claimed = Checkpoint.parse(note.text)
        known = {key.public_key: key for key in trusted if key.name == claimed.origin and key.algorithm == ED25519}
        for change in changes:
            self._follow(change, claimed)
        public_keys = [self.changes[0].previous, *(change.key for change in self.changes)]
        held = [known[key] for key in public_keys if key in known]
        if not held:
            raise VerificationError(f"no trusted key is one of the keys of the log {claimed.origin!r:.300}")
        self.trusted = held[-1]
        self.keys = [VerifierKey.ed25519(claimed.origin, key) for key in public_keys]
        self.checkpoint = self.open(note)

    def _follow(self, change: KeyChange, checkpoint: Checkpoint) -> None:
        leaf = change.leaf.encode()
        try:
            record = decode_canonical(leaf)
            if not isinstance(record, LogKey):
                raise InputError(f"it is a {record.kind} record")
            check_inclusion(leaf_hash(leaf), record.position, checkpoint.size, change.path, checkpoint.root)
            record.check_follows(self.changes, checkpoint.origin, record.position)
        except (InputError, VerificationError) as error:
            raise VerificationError(f"change {len(self.changes) + 1} of the log's key is not valid: {error}") from None
        self.changes.append(record)

    def open(self, note: Note) -> Checkpoint:
        """Return a checkpoint of this log, if the key that was in office at its size signed it."""
        size = Checkpoint.parse(note.text).size
        number = bisect_left(self.changes, size, key=lambda change: change.position)
        if not any(note.claims([self.keys[number]])) and any(note.claims(self.keys[:number])):
            raise VerificationError(f"the checkpoint of {size:,} records is signed by a key that was retired before")
        return open_parsed_checkpoint(note, [self.keys[number]])

    def check_followed(self, notices: Iterable[Entry]) -> None:
        """Refuse evidence whose own records retire a key, unless its checkpoint was opened with that in mind."""
        for entry in notices:
            if entry.record not in self.changes:
                raise VerificationError(
                    f"{entry} changes the log's key, and the checkpoint does not come with that change: "
                    "it may be signed by a retired key"
                )
