"""Salted commitments to a turn's prompt and output, which bind them whole without storing them."""

import json
from typing import Any

from msgspec import to_builtins

from ledger.errors import InputError
from ledger.records.hashing import tag, tagged_hash
from ledger.records.refs import HandedOut

SALT_BYTES = 16

_TAG = tag("turn-text")


def _fields(value: Any) -> Any:
    if isinstance(value, HandedOut):  # its id binds all of it
        return value.id
    try:
        return vars(value)
    except TypeError:
        return repr(value)


def _plain(value: Any) -> Any:
    return to_builtins(value, enc_hook=_fields, order="deterministic")


# The standard encoder, since it writes NaN, lone surrogates and numeric keys, all of which prompts may hold.
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_plain).encode


def as_text(value: Any, what: str) -> str:
    """Return any data as JSON in ASCII. An object stands for its attributes."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the turn's {what} cannot be written as JSON: {error}") from None


def commit_to(value: Any, salt: bytes, what: str) -> bytes:
    return tagged_hash(_TAG, salt, as_text(value, what).encode())
