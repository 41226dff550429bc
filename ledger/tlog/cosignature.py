"""Witness cosignatures (c2sp.org/tlog-cosignature).

A cosignature is a note signature whose value is a big-endian uint64 of POSIX seconds and then the signature proper.
It says that at that time this was the largest consistent tree that the witness had seen of the log.
"""

import struct
from collections.abc import Iterable

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.encoding import MAX_NUMBER
from ledger.tlog.keys import ED25519, ED25519_COSIGNATURE, MAX_ML_DSA_NAME_SIZE, WITNESS_ALGORITHMS, Signer, VerifierKey
from ledger.tlog.note import Note, signature_line

_TIME_SIZE = 8


class Cosignature(msgspec.Struct, frozen=True):
    """A checked cosignature. `time` is by the witness's clock, and 0 makes no claim about time."""

    key: VerifierKey
    time: int


def witness_key(key: VerifierKey) -> VerifierKey:
    """Return the key as it appears on cosignatures. Some witnesses publish theirs as a plain Ed25519 vkey."""
    if key.algorithm == ED25519:
        return VerifierKey.of(key.name, ED25519_COSIGNATURE, key.public_key)
    if key.algorithm not in WITNESS_ALGORITHMS:
        raise InputError(f"the key of {key.name} has type {key.algorithm:#04x}, which cannot cosign")
    return key


def cosign(checkpoint: Checkpoint, key: VerifierKey, signer: Signer, time: int) -> bytes:
    """Return the Ed25519 cosignature line to append to the signed checkpoint.

    The witness's name is not signed, so one key must never serve two witnesses.
    """
    if key.algorithm != ED25519_COSIGNATURE or key.public_key != signer.public_key:
        raise InputError(f"{key} is not the signer's Ed25519 cosignature key")
    if not 0 < time <= MAX_NUMBER:
        raise InputError(f"a cosignature's time is from 1 to 2^63-1 seconds, not {time}")
    return signature_line(key, time.to_bytes(_TIME_SIZE) + signer.sign(_ed25519_message(checkpoint, time)))


def check_cosignatures(note: Note, keys: Iterable[VerifierKey]) -> tuple[Cosignature, ...]:
    """Return the latest cosignature by each witness key in `keys` that has one. There may be none.

    A bad line under a known name and ID raises VerificationError. The log's own signature is not looked at.
    """
    checkpoint = Checkpoint.parse(note.text)
    # By public key, since an Ed25519 line can be copied under any other name given to the same key.
    latest: dict[bytes, Cosignature] = {}
    for key, value in note.claims(key for key in keys if key.algorithm in WITNESS_ALGORITHMS):
        time = int.from_bytes(value[:_TIME_SIZE])
        if time > MAX_NUMBER:
            raise VerificationError(f"the cosignature by {key.name} has a time above 2^63-1")
        if key.algorithm == ED25519_COSIGNATURE:
            message = _ed25519_message(checkpoint, time)
        else:
            message = _ml_dsa_message(checkpoint, time, key.name)
        if not key.verifies(value[_TIME_SIZE:], message):
            raise VerificationError(f"the cosignature by {key.name} is not valid")
        if key.public_key not in latest or time > latest[key.public_key].time:
            latest[key.public_key] = Cosignature(key, time)
    return tuple(latest.values())


def claimed_times(note: Note) -> list[int]:
    """Return the times in a note's cosignatures, unchecked. The log's own signature is too short to hold one."""
    return [int.from_bytes(line.value[:_TIME_SIZE]) for line in note.signatures if len(line.value) > 64]


def _ed25519_message(checkpoint: Checkpoint, time: int) -> bytes:
    return b"cosignature/v1\ntime %d\n%b" % (time, checkpoint.text)


def _ml_dsa_message(checkpoint: Checkpoint, time: int, witness: str) -> bytes:
    """A checkpoint is signed as the subtree [0, size). Extension lines are not covered."""
    name, origin = witness.encode(), checkpoint.origin.encode()
    if len(origin) > MAX_ML_DSA_NAME_SIZE:
        raise VerificationError(f"an ML-DSA cosignature cannot cover an origin of over {MAX_ML_DSA_NAME_SIZE} bytes")
    return b"subtree/v1\n\x00" + struct.pack(
        f">B{len(name)}sQB{len(origin)}sQQ32s",
        *(len(name), name, time),
        *(len(origin), origin, 0, checkpoint.size, checkpoint.root),
    )
