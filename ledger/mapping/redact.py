"""Turns whatever a framework hands over into JSON data that is fit to record: no credentials, and redacted."""

from __future__ import annotations

import dataclasses
import math
import sys
from base64 import b64encode
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

import msgspec

from ledger.errors import InputError
from ledger.limits import MAX_JSON_DEPTH, MAX_NAME_BYTES
from ledger.mapping.credentials import MASK, SHORTEST_KEYED_TEXT, is_suspect, mask_field, mask_keys, scrub
from ledger.records.hashing import topic

Redact = Callable[[str], str]

_MOST_CACHED_NAMES = 256
_MOST_CACHED_LETTERS = 32_768
_DEEPEST = MAX_JSON_DEPTH - 8  # the mapping wraps content in a few levels of its own


@lru_cache(maxsize=1024)
def _harmless(names: tuple[Any, ...]) -> tuple[str, ...]:
    """Return the names as plain text if none needs cleaning, and otherwise none."""
    plain = all(type(name) is str and name.isascii() and not is_suspect(name) for name in names)
    return names if plain and mask_keys(joined := " ".join(names)) == joined else ()


@lru_cache(maxsize=4096)
def fit_name(name: str) -> str:
    """Make a framework's name for an agent or a run into a valid one. Different names stay different."""
    fitted = "".join(letter if letter.isprintable() else " " for letter in name)
    if name and fitted == name and len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return fitted.encode()[: MAX_NAME_BYTES // 2].decode(errors="ignore") + "~" + topic(name)[:8]


def describe_error(error: BaseException | str) -> str:
    """Return an error's type and message, without the credentials that it quotes."""
    return scrub(error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": "))


class Cleaner:
    """A function that copies any value as JSON data, without credentials.

    `redact` sees each text, key and integer in it.
    `keeps_keys` leaves the keys in free text, for a copy that is compared with the program's data before it is cleaned.
    """

    def __init__(self, redact: Redact | None = None, *, keeps_keys: bool = False) -> None:
        if redact is not None and not callable(redact):
            raise InputError(f"redact must be a function from text to text, not {redact!r:.80}")
        self._redact = redact
        self.redacts = redact is not None
        self._searched_from = sys.maxsize if keeps_keys else SHORTEST_KEYED_TEXT
        self._keyless: set[str] = set()  # recent ASCII texts, since ids, names and prompts come again and again
        self._letters = 0  # in those

    def text(self, text: str) -> str:
        if len(given := text) >= self._searched_from and text not in self._keyless:
            text = mask_keys(text)
            if text is given and len(text) < _MOST_CACHED_LETTERS and text.isascii():
                if self._letters > _MOST_CACHED_LETTERS:
                    self._keyless, self._letters = set(), 0
                self._keyless.add(text)
                self._letters += len(text)
        if self._redact is not None:
            text = self._redact(text)
            if not isinstance(text, str):
                raise InputError(f"the redact function must return text, not {type(text).__name__}")
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def __call__(self, value: Any) -> Any:
        return value if value is None else self._copy(value, ())

    def _copy(self, value: Any, within: tuple[int, ...]) -> Any:
        if type(value) is str:
            return self.text(value)
        if type(value) is dict and len(within) < _DEEPEST and id(value) not in within:
            return self._fields(value, (*within, id(value)))
        if value is None or type(value) is bool:
            return value
        if isinstance(value, Enum):
            return self._copy(value.value, within)
        if isinstance(value, str):
            return self.text(str.__str__(value))
        if isinstance(value, int):
            return value if self._redact is None or (hidden := self.text(str(value))) == str(value) else hidden
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if id(value) in within:
            return "[a value that holds itself]"
        if len(within) >= _DEEPEST:
            return self.text(scrub(repr(value)))
        within = (*within, id(value))
        if isinstance(value, dict | Mapping):
            return self._fields(value, within)
        if isinstance(value, list | tuple):
            return [self._copy(item, within) for item in value]
        if isinstance(value, bytes | bytearray | memoryview):
            try:
                return {"utf8": self.text(str(value, "utf-8"))}
            except UnicodeDecodeError:
                return {"base64": b64encode(value).decode()}
        try:
            opened = _opened(value)
        except Exception:  # in the program's own code, such as the `__repr__` of a closed connection
            opened = f"[a {type(value).__name__} that could not be read]"
        return self._copy(opened, within)

    def _fields(self, fields: Mapping[Any, Any], within: tuple[int, ...]) -> dict[str, Any]:
        if self._redact is None and len(fields) <= _MOST_CACHED_NAMES and (names := _harmless(tuple(fields))):
            short, keyless = self._searched_from, self._keyless
            return {  # nearly all of a span, so it is spared the calls
                key: item
                if (type(item) is str and (item in keyless or (len(item) < short and item.isascii())))
                or type(item) is int
                else self._copy(item, within)
                for key, item in zip(names, fields.values(), strict=True)
            }
        copy: dict[str, Any] = {}
        for key, item in fields.items():
            given = key if type(key) is str else str(key)
            name = self.text(given)
            if name in copy:  # redaction, or 1 beside "1", made two keys alike
                name = f"{name} ({len(copy)})"
            masked = mask_field(given, item)
            copy[name] = MASK if masked is MASK else self._copy(masked, within)
        return copy


@runtime_checkable
class _Array(Protocol):
    """NumPy's, or one like it. Its text leaves out the middle."""

    def tolist(self) -> Any: ...


def _opened(value: Any) -> Any:
    """Return an object's fields if it declares them, and otherwise its text."""
    kind = type(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind) if field.repr}
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        hidden = {name for name, field in kind.model_fields.items() if field.exclude or not field.repr}
        return {name: item for name, item in value if name not in hidden}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if issubclass(kind, _Array):
        return value.tolist()
    try:
        return msgspec.to_builtins(value)  # dates, UUIDs and decimals
    except TypeError:
        return scrub(repr(value))
