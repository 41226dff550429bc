"""A record as a leaf: canonical JSON, the subset of RFC 8785 that has no floats and only ASCII keys."""

from collections.abc import Callable
from typing import Any, Union

import msgspec

from ledger.errors import InputError
from ledger.limits import MAX_LEAF_BYTES
from ledger.records.kinds.argument import Message, MessageLink, Turn
from ledger.records.kinds.base import Record
from ledger.records.kinds.compression import Compression, Verification
from ledger.records.kinds.log_key import LogKey
from ledger.records.kinds.reasoning import Decision, Edit, Evidence, Gap, Set, Step
from ledger.records.kinds.retention import Erasure, Hold, Summary
from ledger.records.kinds.review import Informational, Lift, Quarantine, Rederivation
from ledger.records.kinds.run import Continuation, Outcome, Seal, Subjects
from ledger.records.kinds.signing import AgentKey, AgentSignature

KINDS: tuple[type[Record], ...] = (
    *(Evidence, Step, Edit, Decision, Set, Gap, Message, MessageLink, Turn),
    *(Subjects, Continuation, Outcome, Seal, AgentKey, AgentSignature),
    *(Quarantine, Lift, Informational, Rederivation),
    *(Hold, Erasure, Summary, Compression, Verification, LogKey),
)
for _class in KINDS:  # plain attributes, since the rules read them for every record
    _class.kind = str(_class.__struct_config__.tag)
    _class.counted = tuple((name, each) for name, each in _class.RELATIONS.items() if each.least or each.most)
    _class.has_check, _class.has_derived = _class.check is not Record.check, _class.derive is not Record.derive

AnyKind: Any = Union[KINDS]  # noqa: UP007  # what a decoder takes for `Record`

encode: Callable[[Record], bytes] = msgspec.json.Encoder(order="sorted").encode
_decode: Callable[[bytes], Record] = msgspec.json.Decoder(AnyKind).decode


def decode(leaf: bytes) -> Record:
    """Parse a leaf and check its types. Encoding checks none, so the writer decodes what it has encoded."""
    if len(leaf) > MAX_LEAF_BYTES:
        raise InputError(f"its leaf has {len(leaf):,} bytes; the limit is {MAX_LEAF_BYTES:,}")
    try:
        return _decode(leaf)
    except (ValueError, RecursionError) as error:
        if str(error).endswith("`$.v`"):
            raise InputError("it is not in format 1: a newer version of lineage-ledger may read it") from None
        raise InputError(f"it is not a valid record: {error}") from None


def decode_canonical(leaf: bytes) -> Record:
    """Parse a leaf from outside. Re-encoding exposes repeated keys, loose base64 and spelled-out defaults."""
    record = decode(leaf)
    if encode(record) != leaf:
        raise InputError("its leaf is not canonical JSON")
    return record
