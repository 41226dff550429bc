"""What a client of someone else's log would do, put together from `ledger.tlog`."""

from typing import NamedTuple

from ledger.errors import VerificationError
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.cosignature import check_cosignatures
from ledger.tlog.merkle import leaf_hash
from ledger.tlog.note import Note
from ledger.tlog.tiles import TILE_WIDTH, Bundle, decode_bundle
from ledger.verify.witnesses import Witnessing


class Opened(NamedTuple):
    checkpoint: Checkpoint
    cosignatures: tuple
    time: int | None


def open_under(policy, raw):
    """Open a checkpoint that one of the policy's logs signed, and its quorum cosigned."""
    checkpoint, note = open_checkpoint(raw, [log.key for log in policy.logs]), Note.parse(raw)
    cosignatures = check_cosignatures(note, [witness.key for witness in policy.witnesses])
    time = policy.quorum and Witnessing(policy, [(checkpoint.size, note)]).quorum().time.timestamp()
    return Opened(checkpoint, cosignatures, time and int(time))


def read_bundle(bundle, fetch, read):
    """Return a bundle's entries, each checked against the tree. The full bundle stands in for a partial one."""
    found = bundle if fetch(bundle.path) is not None else Bundle(bundle.index, TILE_WIDTH)
    entries = decode_bundle(fetch(found.path) or b"", found.width)[: bundle.width]
    if list(map(leaf_hash, entries)) != [read(0, index) for index in bundle.leaves]:
        raise VerificationError(f"{found.path} does not match the tree")
    return entries
