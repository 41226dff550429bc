"""What is recorded of a span beside its content. Nobody chose these attributes for an audit, so they are masked."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from ledger.importers.traces.conventions import Reading
from ledger.importers.traces.span import Attributes, Span
from ledger.mapping.redact import MASK, scrub

KEPT = ("span", "start", "end", "attributes", "events", "service", "links")  # the keys of `leftovers`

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


def _scrubbed(value: Any) -> Any:
    if isinstance(value, str):
        return scrub(value) if _is_suspect(value) else value
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return _masked(value) if isinstance(value, dict) else value


def _masked(attributes: Attributes) -> Attributes:
    masked, texts = dict(attributes), []
    for name, value in attributes.items():
        if type(value) is str:
            texts.append(value)
        elif not isinstance(value, int):
            masked[name] = _scrubbed(value)
    if _is_suspect("\n".join(texts)):
        masked.update({name: _scrubbed(value) for name, value in attributes.items() if type(value) is str})
    for name in _withheld(tuple(attributes)):
        masked[name] = MASK
    return masked


def leftovers(span: Span, reading: Reading) -> dict[str, Any]:
    kept: dict[str, Any] = {"span": scrub(span.name) if ":" in span.name or "=" in span.name else span.name}
    kept["start"], kept["end"] = span.start, span.end
    if reading.rest:
        kept["attributes"] = _masked(reading.rest)
    if reading.events:
        kept["events"] = [
            {"name": event.name, "time": event.time, "attributes": _masked(event.attributes)}
            for event in reading.events
        ]
    if span.service is not None:
        kept["service"] = span.service
    if span.links:
        kept["links"] = span.links
    return kept
