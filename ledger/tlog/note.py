"""Signed notes (c2sp.org/signed-note).

A note is UTF-8 text that ends in a newline, an empty line, and one or more lines of the form
`<em dash> <key name> <base64 of the key ID and the signature>`. The signatures cover the text with its last newline.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.tlog.encoding import encode_base64, parse_base64
from ledger.tlog.keys import ED25519, KEY_ID_SIZE, LOG_ALGORITHMS, Signer, VerifierKey, is_key_name

MAX_SIGNATURES = 100
_DASH = "\N{EM DASH}".encode()
_CONTROL_BYTE = re.compile(rb"[\x00-\x09\x0b-\x1f]")


class Signature(msgspec.Struct, frozen=True):
    """One signature line, unchecked. `value` is what follows the key ID."""

    name: str
    key_id: bytes
    value: bytes

    def __bytes__(self) -> bytes:
        return _line(self.name, self.key_id + self.value)


class Note(msgspec.Struct, frozen=True):
    """A well-formed note whose signatures have not been checked."""

    text: bytes
    signatures: tuple[Signature, ...]

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Split a note, or raise VerificationError. `bytes` of the result is `raw` again."""
        if fault := text_fault(raw):
            raise VerificationError(f"the signed note {fault}")
        text, separator, lines = raw.rpartition(b"\n\n")  # The text may hold empty lines of its own.
        if not separator or not lines:
            raise VerificationError("the note has no signature lines after an empty line")
        if lines.count(b"\n") > MAX_SIGNATURES:
            raise VerificationError(f"the note has more than {MAX_SIGNATURES} signature lines")
        return cls(text + b"\n", tuple(map(_parse_line, lines[:-1].split(b"\n"))))

    def claims(self, keys: Iterable[VerifierKey]) -> Iterator[tuple[VerifierKey, bytes]]:
        """Yield (key, unchecked signature) for each line that bears both the name and the ID of one of `keys`."""
        for key in keys:
            for signature in self.signatures:
                if signature.key_id == key.key_id and signature.name == key.name:
                    yield key, signature.value

    def __bytes__(self) -> bytes:
        return b"".join([self.text, b"\n", *map(bytes, self.signatures)])


def signature_line(key: VerifierKey, signature: bytes) -> bytes:
    """Return the line, with its newline, that adds this signature to a note."""
    return _line(key.name, key.key_id + signature)


def sign_note(text: bytes, key: VerifierKey, signer: Signer) -> bytes:
    """Return `text` as a note signed by `signer`, whose verifier key is `key`."""
    if key.algorithm != ED25519 or key.public_key != signer.public_key:
        raise InputError(f"{key} is not the signer's Ed25519 key")
    if fault := text_fault(text):
        raise InputError(f"the text to sign {fault}")
    return text + b"\n" + signature_line(key, signer.sign(text))


def check_signatures(note: Note, keys: Iterable[VerifierKey]) -> tuple[VerifierKey, ...]:
    """Return those of `keys` that signed. Raise VerificationError if none did, or if a line of theirs is bad.

    Lines by other keys are skipped. So are witness keys, whose signatures mean something else: see `cosignature`.
    """
    signers: dict[VerifierKey, None] = {}
    for key, signature in note.claims(key for key in keys if key.algorithm in LOG_ALGORITHMS):
        if not key.verifies(signature, note.text):
            raise VerificationError(f"the signature by {key.name}+{key.key_id.hex()} is not valid")
        signers[key] = None
    if not signers:
        found = ", ".join(repr(f"{line.name}+{line.key_id.hex()}") for line in note.signatures)
        raise VerificationError(f"no trusted key signed the note; its signatures name {found}")
    return tuple(signers)


def text_fault(raw: bytes) -> str | None:
    """Say why `raw` is not lines of UTF-8 without control characters, or return None if it is."""
    if control := _CONTROL_BYTE.search(raw):
        if control[0] == b"\r":
            return "contains a carriage return; were its line endings converted?"
        return f"contains the control byte 0x{control[0].hex()}"
    if not raw.endswith(b"\n"):
        return "does not end with a newline"
    try:
        raw.decode()
    except UnicodeDecodeError:
        return "is not valid UTF-8"
    return None


def _line(name: str, value: bytes) -> bytes:
    return b"%b %b %b\n" % (_DASH, name.encode(), encode_base64(value))


def _parse_line(line: bytes) -> Signature:
    fields = line.split(b" ", 3)
    if len(fields) != 3 or fields[0] != _DASH or not is_key_name(name := fields[1].decode()):
        raise VerificationError("a signature line is not an em dash, a key name and a signature")
    value = parse_base64(fields[2], "a signature")
    if len(value) <= KEY_ID_SIZE:
        raise VerificationError("a signature line is too short to hold a key ID and a signature")
    return Signature(name, value[:KEY_ID_SIZE], value[KEY_ID_SIZE:])
