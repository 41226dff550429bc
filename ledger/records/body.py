"""Bodies: the free text of a record, kept outside the log behind a salted commitment.

A stored body is one line of JSON, `{"salt":...,"form":...,"size":...,"details":...}`, then `size` bytes of content
and a newline. So a pack of bodies can be read without the log.
"""

import math
import os
import re
import struct
from binascii import b2a_base64
from collections.abc import Callable
from hashlib import sha256
from typing import Any, Literal

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_BODY_BYTES, MAX_JSON_DEPTH, MAX_STORED_BODY_BYTES, MiB
from ledger.records.hashing import tag
from ledger.util.forks import at_fork

BodyState = Literal["present", "withheld", "pruned", "erased", "malformed"]

_TAG = tag("body")
_SALT_BYTES = 18
_SALT_LETTERS = 24  # in base64
_SALT_END = len('{"salt":"') + _SALT_LETTERS
_BARE_TEXT = re.compile(rb'{"salt":"[A-Za-z0-9+/]{%d}","form":"text","size":(0|[1-9][0-9]{0,6})}\n' % _SALT_LETTERS)
_SCALARS = (str, int, type(None))
_LONGEST_FRAME = 80  # all of a stored body but its content and details


class Body(msgspec.Struct, frozen=True):
    """What a reader has of a record's text. `content` and `details` are filled only if it is present."""

    state: BodyState
    content: Any = None
    details: dict[str, Any] = {}


class _Header(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    salt: bytes
    form: Literal["text", "bytes", "json"]
    size: int
    details: dict[str, Any] | None = None


_decode_header = msgspec.json.Decoder(_Header).decode

# Drawn many at a time, since each call for randomness gives up the GIL: without the pool, recording takes 6% more CPU
# time in one thread, and twice as much in four. A child must not reuse its parent's salts.
_salts: list[bytes] = []
_POOL = 256
_split_pool: Callable[[bytes], tuple[bytes, ...]] = struct.Struct(f"{_SALT_LETTERS}s" * _POOL).unpack
at_fork(after_in_child=_salts.clear)


def _more_salts() -> bytes:
    """Refill the pool with salts in base64, and return one more."""
    first, *others = _split_pool(b2a_base64(os.urandom(_POOL * _SALT_BYTES), newline=False))
    _salts.extend(others)
    return first


def check_json(value: object, what: str) -> None:
    """Refuse what JSON would not give back: msgspec writes NaN as null and bytes as text without a word."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested: dict[int, Any] = {}  # by identity, so that data which holds itself does not multiply
        for item in level:
            if isinstance(item, _SCALARS):
                continue
            if isinstance(item, dict):
                try:
                    "".join(item)
                except TypeError:
                    raise InputError(f"the {what} has a dictionary key that is not text") from None
                nested[id(item)] = item.values()
            elif isinstance(item, (list, tuple)):
                nested[id(item)] = item
            elif not isinstance(item, float):
                raise InputError(f"the {what} holds a {type(item).__name__}, which is not JSON data")
            elif not math.isfinite(item):
                raise InputError(f"the {what} holds {item}, which JSON cannot express")
        if not nested:
            return
        level = [item for items in nested.values() for item in items]
    raise InputError(f"the {what} is nested more than {MAX_JSON_DEPTH} levels deep")


def _plain(value: object) -> object:
    """Turn a subclass of a JSON type, such as NumPy's float64, into the type itself."""
    return next(base(value) for base in (str, float, int) if isinstance(value, base))


_encode_data = msgspec.json.Encoder(order="deterministic", enc_hook=_plain).encode


def _too_large(size: int, unit: str = "bytes") -> InputError:
    return InputError(f"the body has {size:,} {unit}; the limit is {MAX_BODY_BYTES // MiB} MiB")


def pack_body(content: object, details: dict[str, Any] | None = None) -> bytes:
    """Return the stored form of text, bytes or JSON data, under a fresh salt."""
    rest = b""
    try:
        if isinstance(content, str):
            if len(content) > MAX_BODY_BYTES:  # before it is copied
                raise _too_large(len(content), "characters")
            form, data = b"text", content.encode()
        elif isinstance(content, bytes | bytearray | memoryview):
            if (size := memoryview(content).nbytes) > MAX_BODY_BYTES:
                raise _too_large(size)
            form, data = b"bytes", bytes(content)
        else:
            check_json(content, "content")
            form, data = b"json", _encode_data(content)
        if details:
            check_json(details, "metadata")
            rest = b',"details":' + _encode_data(details)
    except UnicodeEncodeError:
        raise InputError("the text holds a lone surrogate, which UTF-8 cannot express; pass it as bytes") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the content holds an integer with too many digits: {error}") from None
    size = len(data)
    if size > MAX_BODY_BYTES or (rest and size + len(rest) + _LONGEST_FRAME > MAX_STORED_BODY_BYTES):
        raise _too_large(size + len(rest))
    try:
        salt = _salts.pop()
    except IndexError:
        salt = _more_salts()
    return b'{"salt":"%b","form":"%b","size":%d%b}\n%b\n' % (salt, form, size, rest, data)


def unpack_body(stored: bytes) -> Body:
    """Read a stored body whose commitment was checked. Raises VerificationError if it is malformed."""
    line, _, rest = stored.partition(b"\n")
    try:
        header = _decode_header(line)
        if len(header.salt) != _SALT_BYTES or len(rest) != header.size + 1 or rest[-1:] != b"\n":
            raise ValueError("its salt or its length is wrong")
        data = rest[:-1]
        content = (
            data.decode() if header.form == "text" else msgspec.json.decode(data) if header.form == "json" else data
        )
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"a body is malformed: {error}") from None
    return Body("present", content, header.details or {})


def is_bare_ascii(stored: bytes) -> bool:
    """Tell that a body is well-formed ASCII text without details, without unpacking it.

    Unpacking every body would cost the service 6% more CPU time on batches of 1 KB texts.
    """
    head = _BARE_TEXT.match(stored)
    return head is not None and len(stored) == head.end() + int(head[1]) + 1 and stored[-1] == 10 and stored.isascii()


def commitment(stored: bytes) -> bytes:
    digest = sha256(_TAG)
    digest.update(stored)
    return digest.digest()


def unsalted(stored: bytes) -> bytes:
    return stored[_SALT_END:]


def same_body(first: bytes, second: bytes) -> bool:
    """Tell whether two stored bodies differ in nothing but their salts."""
    return unsalted(first) == unsalted(second)
