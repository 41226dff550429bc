"""Masks credentials in what a span has beside its content. Nobody chose those attributes for an audit."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from ledger.importers.traces.span import Attributes
from ledger.mapping.credentials import MASK, scrub
from ledger.mapping.repeats import Memo

_WITHHELD = ("header", "invocation_parameters", "model_settings")  # any of their values may be a credential

# `scrub` takes thirty times as long as parsing the text did, so it sees only text with one of these signs.
_NAMES = (b"key", b"token", b"secret", b"password", b"passwd", b"authorization", b"cookie")
_SIGNS = [
    *((name, re.compile(name + rb"""\\*["']?\s*[:=]\s*\S{1,8}""")) for name in _NAMES),
    (b"bearer", re.compile(rb"bearer\s+\S")),
    (b"sk-", re.compile(rb"sk-\S{8}")),
    (b"@", re.compile(rb"://[^/\s@]+@")),
]
_LONGEST_NAME = 24  # of a credential, before the word that ends it


@lru_cache(maxsize=1024)
def _withheld(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if any(word in name.lower() for word in _WITHHELD))


def _is_suspect(text: str) -> bool:
    data = text.encode(errors="replace").lower()
    for word, sign in _SIGNS:
        if word in data:
            for found in sign.finditer(data):
                near = data[max(0, found.start() - _LONGEST_NAME) : found.end()].decode(errors="replace")
                if scrub(near) != near:
                    return True
    return False


def masked(value: Any, memo: Memo | None = None) -> Any:
    """Return a copy with all that looks like a credential masked."""
    if isinstance(value, str):
        return scrub(value) if _is_suspect(value) else value
    if isinstance(value, list | tuple):
        return memo.map(masked, value) if memo else [masked(item) for item in value]
    return _masked_fields(value, memo) if isinstance(value, dict) else value


def _masked_fields(attributes: Attributes, memo: Memo | None) -> Attributes:
    copy, texts = dict(attributes), []
    for name, value in attributes.items():
        if type(value) is str:
            texts.append(value)
        elif not isinstance(value, int):
            copy[name] = masked(value, memo)
    if _is_suspect("\n".join(texts)):
        copy.update({name: masked(value) for name, value in attributes.items() if type(value) is str})
    for name in _withheld(tuple(attributes)):
        copy[name] = MASK
    return copy
