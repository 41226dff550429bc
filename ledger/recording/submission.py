"""Leaves that an agent made and signed elsewhere, on their way into the log. Nothing about them is trusted."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Sequence

from msgspec.structs import replace

from ledger.errors import ConflictError, InputError, VerificationError
from ledger.limits import MAX_BODY_BYTES, MAX_SEAL_SKEW_SECONDS, MAX_STORED_BODY_BYTES, SIGN_EVERY, MiB
from ledger.recording.builder import Builder, check_same_text
from ledger.recording.handle import Handle
from ledger.records.body import check_json, commitment, is_bare_ascii, unpack_body
from ledger.records.codec import decode_canonical
from ledger.records.kinds.base import Contribution, Record
from ledger.records.kinds.run import Continuation, Seal, Subjects
from ledger.records.kinds.signing import AgentSignature
from ledger.records.memory import StagedView
from ledger.records.rules import check_record
from ledger.records.stretches import Stretches
from ledger.records.view import Entry, LogView, describe
from ledger.tlog.merkle import leaf_hash

# The log completes these: a seal covers records that the sender has not seen, and a continuation may cite that seal.
COMPLETED = (Seal, Continuation)


class Submission:
    """Each leaf comes with its stored body or None. Making one does the checks that need no log, and so no lock.

    `before_unpacking` is shown each body that has to be parsed, and may refuse it.
    """

    def __init__(
        self, leaves: Sequence[bytes], bodies: Sequence[bytes | None], before_unpacking: Callable[[bytes], object] = len
    ) -> None:
        if len(leaves) != len(bodies):
            raise InputError(f"there are {len(leaves)} leaves and {len(bodies)} bodies; give null for a missing body")
        self.leaves = leaves
        self.bodies = bodies
        self.records: list[Record] = []
        try:
            for leaf, stored in zip(leaves, bodies, strict=True):
                record = decode_canonical(leaf)
                if stored is not None and (type(record) is Subjects or not is_bare_ascii(stored)):
                    before_unpacking(stored)
                    _check_body(record, stored)
                self.records.append(record)
        except (InputError, VerificationError) as error:
            raise InputError(f"leaf {len(self.records)}: {error}") from None
        self._hashes = list(map(leaf_hash, leaves))
        self._commitments = [stored and commitment(stored) for stored in bodies]
        self.names = [(record.run, record.name) for record in self.records if record.name]  # to prefetch

    def add_to(self, builder: Builder, checked: Container[bytes] = ()) -> list[Entry | None]:
        """Add the leaves, or find those that are there. A signature over none but such repeats gives None.

        Whether the sender may add them is for the caller to say. `checked` has leaves whose signatures are valid.
        """
        view, unsigned = builder.view, Stretches()
        entries: list[Entry | None] = []
        for leaf, digest, record, stored, committed in zip(
            self.leaves, self._hashes, self.records, self.bodies, self._commitments, strict=True
        ):
            if not len(entries) % SIGN_EVERY:  # what the builder is to sign must not fall too far behind
                builder.sign()
            entry: Entry | None
            try:
                if entry := view.find(record.run, record.name) if record.name else None:
                    _check_repeat(view, entry, digest, record, stored)
                elif record.body != committed:
                    raise InputError("its body does not match its commitment")
                elif isinstance(record, Contribution) and not record.imported and record.agent is not None:
                    entry = Entry(view.size, digest, leaf, record)
                    view.add(entry, check_record(view, record), stored)
                    unsigned.follow(entry)
                elif type(record) is AgentSignature:
                    entry = _add_signature(view, Entry(view.size, digest, leaf, record), record, unsigned, checked)
                elif isinstance(record, COMPLETED):
                    entry = builder.add(_as_draft(record, stored))
                else:
                    entry = builder.add_leaf(leaf, record, stored)
            except InputError as error:
                if builder.refused is not None:  # the builder has named the record
                    raise
                raise type(error)(f"cannot record {describe(record)}: {error}") from None
            entries.append(entry)
        if oldest := unsigned.oldest():
            raise InputError(f"no agent signature covers {describe(oldest.record)}")
        builder.sign()
        return entries


def _add_signature(
    view: StagedView, entry: Entry, signature: AgentSignature, unsigned: Stretches, checked: Container[bytes]
) -> Entry | None:
    if (signature.run, signature.agent) not in unsigned.waiting:
        return None
    check_record(view, signature)
    unsigned.follow(entry)
    if entry.leaf not in checked:
        signature.check_signature(view.origin)
    view.add(entry, (), None)
    return entry


def is_completion(made: Record, sent: Record) -> bool:
    """Tell whether `made` is `sent` with nothing changed but what the log works out."""
    return isinstance(sent, COMPLETED) and _given(made) == _given(sent)


def _given(record: Record) -> tuple[object, ...]:
    links = [(link.relation, link.run, link.name) for link in record.links]
    return type(record), record.run, record.name, record.agent, record.time, record.body, links


def _check_body(record: Record, stored: bytes) -> None:
    """Refuse a body that this package would not have written, since every reader must cope with what is recorded."""
    body = unpack_body(stored)
    content = body.content
    if len(stored) > MAX_BODY_BYTES and (
        len(stored) > MAX_STORED_BODY_BYTES or len(stored) - stored.index(b"\n") - 2 > MAX_BODY_BYTES
    ):
        raise InputError(f"the body has {len(stored):,} bytes; the limit is {MAX_BODY_BYTES // MiB} MiB")
    if not isinstance(content, str | bytes):
        check_json(content, "content")
    if body.details:
        check_json(body.details, "metadata")
    if type(record) is Subjects and not (type(content) is list and all(type(each) is str for each in content)):
        raise InputError("the subjects must be a list of texts")


def _check_repeat(view: LogView, first: Entry, digest: bytes, record: Record, stored: bytes | None) -> None:
    """A repeat is the very leaf that the log has. Its body may be under another salt, since a sender keeps none."""
    if first.hash != digest and not is_completion(first.record, record):
        raise ConflictError(f"the name {record.name!r} is already used in its run, by another leaf")
    if stored is not None:
        check_same_text(view, first, stored)


def _as_draft(record: Record, stored: bytes | None) -> Handle:
    # How long a run's text is kept is counted from its seal.
    if type(record) is Seal and abs(record.time / 1e6 - time.time()) > MAX_SEAL_SKEW_SECONDS:
        raise InputError(f"its time is more than {MAX_SEAL_SKEW_SECONDS // 60} minutes from the log's clock")
    handle = Handle(replace(record), [(link.relation, (link.run, link.name)) for link in record.links], stored)
    handle.draft.time = record.time
    return handle
