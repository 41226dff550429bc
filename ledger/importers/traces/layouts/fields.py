"""Ids, times and statuses, as the layouts write them."""

from __future__ import annotations

import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from ledger.errors import InputError
from ledger.importers.traces.span import Attributes
from ledger.util.times import EPOCH

UNKNOWN_KIND = "unknown: "

_HEX = re.compile(r"(?:0x)?([0-9a-f]+)", re.IGNORECASE)
_VENDORS_ID = re.compile(r"\w[\w.:=+-]{0,127}", re.ASCII)
_MICROSECOND = timedelta(microseconds=1)


@lru_cache(maxsize=1024)  # a trace's id and a parent's come many times
def _id(text: str, size: int, what: str) -> str:
    """OTLP asks for hex, and protobuf's own JSON writes base64. Jaeger leaves out leading zeros."""
    if (digits := _HEX.fullmatch(text)) and len(digits[1]) <= 2 * size:
        return digits[1].lower().zfill(2 * size)
    try:
        if len(raw := b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)) == size:
            return raw.hex()
    except ValueError:
        pass
    raise InputError(f"{text!r:.80} is no {what} id: {size} bytes, hex or base64")


def trace_id(text: str) -> str:
    return _id(text, 16, "trace")


def span_id(text: str) -> str:
    return _id(text, 8, "span")


def parent_id(text: str | None) -> str | None:
    return parent if text and (parent := span_id(text)).strip("0") else None


def vendors_id(text: str) -> str:
    """Return an id that the application may have chosen. It becomes a permanent name, so it cannot be any text."""
    if not _VENDORS_ID.fullmatch(text):
        raise InputError(f"{text!r:.80} is no id: at most 128 letters, digits and signs of _.:=+-")
    return text


def link(trace: str, span: str) -> str:
    try:
        return f"{trace_id(trace)}/{span_id(span)}"
    except InputError:  # nothing rests on a link, so it is kept as it came
        return f"{trace}/{span}"


def nanoseconds(time: str | None) -> int:
    """Read an ISO 8601 time. One without a zone is in UTC."""
    try:
        read = datetime.fromisoformat(time) if time else EPOCH
    except ValueError:
        raise InputError(f"{time!r:.80} is no time in ISO 8601") from None
    return ((read if read.tzinfo else read.replace(tzinfo=UTC)) - EPOCH) // _MICROSECOND * 1000


def has_failed(code: Any) -> bool:
    return (code.upper() if isinstance(code, str) else code) in (2, "2", "ERROR", "STATUS_CODE_ERROR")


def kind_of(named: str, kinds: dict[str, str]) -> str:
    """Return OpenInference's kind for a vendor's. One that is not known may be a model call, which an import says."""
    return kinds.get(named.strip().lower(), UNKNOWN_KIND + named)


def present(attributes: Attributes) -> Attributes:
    """Leave out the columns that a vendor's table has for every row, where they are empty."""
    return {name: value for name, value in attributes.items() if value not in (None, {}, [])}
