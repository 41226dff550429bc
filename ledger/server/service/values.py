"""Counts the values in a request before it is parsed, since a value of two bytes can take a hundred in memory.

A count is never too low. MessagePack needs none: it is read only into shapes whose lists are bounded.
"""

from __future__ import annotations

import json
from typing import Any

import msgspec

from ledger.limits import MiB

_OPENERS = b",:[{"  # in JSON, one of these comes before each key and each value but the first
_ESCAPED_ASCII = [b"\\u00%d" % digit for digit in range(2, 8)]


def _openers(text: bytes) -> int:
    return len(text) - len(text.translate(None, _OPENERS))


def json_values(text: bytes) -> int:
    """Count the keys and values of JSON or JSON Lines. What a string holds does not count."""
    if not (encoding := json.detect_encoding(text)).startswith("utf-8"):
        text = text.decode(encoding, "replace").encode()
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, in_string = 0, 0
    for at in range(0, len(text), MiB):
        parts = text[at : at + MiB].split(b'"')
        count += _openers(b"".join(parts[in_string::2]))
        in_string = (in_string + len(parts) - 1) % 2
    return count


def embedded_values(request: bytes) -> int:
    """Count as if every string of a request were JSON too, as a span's attributes may be. An escape may hide one."""
    return _openers(request) + sum(request.count(start) for start in _ESCAPED_ASCII)


class _Form(msgspec.Struct):
    form: str


def body_values(stored: bytes) -> int:
    """Count the values in a stored body: in its details, and in content that is JSON."""
    header, _, content = stored.partition(b"\n")
    try:
        is_json = msgspec.json.decode(header, type=_Form).form == "json"
    except (ValueError, RecursionError):
        is_json = False  # it is refused at its header
    return json_values(header) + (json_values(content) if is_json else 0)


def protobuf_values(data: bytes, descriptor: Any, most: int) -> int:
    """Count the fields of a message and of those in it, stopping beyond `most`. Bad data raises ValueError."""
    count, at = 0, 0
    enclosing = [(len(data), descriptor)]

    def varint() -> int:
        nonlocal at
        number = 0
        for shift, byte in enumerate(data[at : at + 10]):
            number |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                at += shift + 1
                return number
        raise ValueError("a number does not end")

    while at < len(data) and count <= most:
        while at >= enclosing[-1][0]:
            enclosing.pop()
        count += 1
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            varint()
        elif wire_type == 2:
            size, field = varint(), enclosing[-1][1].fields_by_number.get(number & 0x1FFF_FFFF)
            if field and field.message_type:
                enclosing.append((at + size, field.message_type))
            else:
                at += size
        elif wire_type in (1, 5):
            at += 8 if wire_type == 1 else 4
        else:
            raise ValueError(f"it has a field of wire type {wire_type}")
    return count
