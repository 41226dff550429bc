"""Reads JSON as other programs write it: with NaN, with half an emoji, with long decimals, or cut short.

What a record cannot hold becomes text, as it does in a live adapter: "nan", "\\ud83d", "12345678901234567.89".
"""

from __future__ import annotations

import ast
import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import msgspec

_EXACT_LENGTH = 15  # a float keeps every decimal of this many digits
_OPENING = re.compile(r"""\s*(?:\[\s*)*(?:\{\s*["']|\[\s*["'])""")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+(")?|[][{},:]|[^][{},:"\s]+', re.DOTALL)
_HALF_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_CLOSERS = {"[": "]", "{": "}"}


class Parsed(NamedTuple):
    value: Any
    missing: str | None = None  # a sentence for a gap, which quotes no content


class Digits(str):
    """A decimal as it was written, because a float would change it."""


def _number(digits: str) -> float | str:
    number = float(digits)
    if (len(digits) <= _EXACT_LENGTH and 1e-300 < abs(number) < 1e300) or repr(number) == digits:
        return number
    try:
        # C's "%.17g" writes 0.1 as 0.10000000000000001, but an amount may look the same, so those are kept too.
        return number if Decimal(repr(number)) == Decimal(digits) else Digits(digits)
    except InvalidOperation:  # an exponent of 19 digits or more
        return Digits(digits)


decode_quickly = msgspec.json.Decoder(float_hook=_number).decode
_lenient = json.JSONDecoder(parse_float=_number, parse_constant=lambda word: str(float(word)))


def _mended(value: Any) -> Any:
    """Write out each half of a surrogate pair that stands alone, since UTF-8 has no form for it."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list | tuple) else value


def decode_from(text: str, start: int) -> tuple[Any, int]:
    """Return the value that begins at `start`, and where it ends. Raises json.JSONDecodeError."""
    value, end = _lenient.raw_decode(text, start)
    return _mended(value), end


def _decode(text: str) -> Any:
    try:
        return decode_quickly(text)
    except ValueError:
        return _mended(_lenient.decode(text))


def as_data(value: Any) -> Any:
    """Return the object or array of which `value` is the whole JSON text, and otherwise `value`."""
    if type(value) is str and value.startswith(("{", "[")):
        try:
            return _decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def _closed(text: str) -> str:
    """Complete JSON that was cut. A text keeps all that it has, and a number, which may lack digits, becomes text."""
    closers, ending, expects_key, last = [], "", False, None
    for last in _TOKEN.finditer(text):
        token = last[0]
        if token in _CLOSERS:
            closers.append(_CLOSERS[token])
            ending, expects_key = "", token == "{"
        elif token in ("]", "}"):
            del closers[-1:]
            ending, expects_key = "", False
        elif token == ",":
            ending, expects_key = "", closers[-1:] == ["}"]
        elif token == ":":
            ending, expects_key = "null", False
        else:
            ending = ":null" if expects_key else ""
            if token[0] == '"' and not last[1]:
                break
    if last is None or not _HALF_ESCAPE.fullmatch(text[last.end() :].rstrip()):
        return text
    token = last[0]
    if token == ",":
        token = ""
    elif token[0] == '"':
        token += "" if last[1] else '"'
    elif token not in "[]{}:":
        token = json.dumps(token)
    return text[: last.start()] + token + ending + "".join(reversed(closers))


def read_json(value: Any) -> Parsed:
    """Read as much as can be read of an object or array that travels as text. Anything else is returned as it is.

    Python's own notation is read too. Text that begins like JSON and cannot be read is returned with `missing`.
    """
    if type(value) is not str:
        return Parsed(value)
    text = value.lstrip()
    if (data := as_data(text)) is not text:
        return Parsed(data)
    if not _OPENING.match(text):
        return Parsed(value)
    if (data := as_data(closed := _closed(text))) is not closed:
        return Parsed(data, f"The JSON text was cut after {len(value):,} characters, and the rest is missing.")
    try:
        return Parsed(_decode(json.dumps(ast.literal_eval(text))))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return Parsed(value, "The text begins like JSON but is damaged or cut, so it is kept unread.")
