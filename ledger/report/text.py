"""Recorded content as text that a person can read, with nothing in it hidden."""

import re
from datetime import datetime
from typing import Any

import msgspec

from ledger.lineage.recorded import Recorded

# Control codes other than tab and line ends, marks that reorder text, and characters that carry text unseen.
HIDDEN = re.compile(
    "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff"
    "\ufeff\U000e0000-\U000e007f]"
)

ABSENT = {"withheld": "Text withheld", "pruned": "Text pruned", "erased": "Text erased", "malformed": "Text malformed"}


def spelled(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def as_text(content: Any) -> str:
    if isinstance(content, bytes):
        return f"({len(content):,} bytes of binary data)"
    return content if isinstance(content, str) else msgspec.json.format(msgspec.json.encode(content)).decode()


def one_line(text: str, limit: int) -> str:
    line = re.sub(r"[ \t\r\n]+", " ", text[: 8 * limit]).strip()
    return line if len(line) <= limit and len(text) <= 8 * limit else line[:limit].rstrip() + "…"


def gist(record: Recorded, limit: int) -> str | None:
    """Return the beginning of a record's text, or None if the text is not here."""
    return one_line(as_text(record.content), limit) if record.body == "present" else None


def when(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""
