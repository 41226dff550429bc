"""Turns whatever a framework hands over into JSON data that is fit to record: no credentials, and redacted."""

from __future__ import annotations

import dataclasses
import math
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

from ledger.errors import InputError
from ledger.limits import MAX_JSON_DEPTH, MAX_NAME_BYTES
from ledger.records.hashing import topic

Redact = Callable[[str], str]

MASK = "[credential]"

# Providers put keys under names that no list of bad ones could foresee, so settings are taken by a list of good ones.
_SETTINGS = frozenset(
    {
        *("frequency_penalty", "max_completion_tokens", "max_output_tokens", "max_tokens", "n", "parallel_tool_calls"),
        *("presence_penalty", "reasoning_effort", "seed", "stop", "stop_sequences", "temperature", "tool_choice"),
        *("reasoning", "thinking", "top_k", "top_p", "truncation", "verbosity"),
    }
)
_CREDENTIAL = (
    r"api[-_]?key|secret(?:[-_]?access)?[-_]?key|private[-_]?key|subscription[-_]?key|client[-_]?secret|passw(?:or)?d"
    r"|(?:access|api|auth|bearer|(?<![a-z])id|(?-i:Id)|refresh|security|session)[-_]?token"
)
_CREDENTIAL_NAME = re.compile(rf"(?:{_CREDENTIAL})$|(?:^|\.)x-.*(?:key|token|secret)$", re.IGNORECASE)
# These are everyday words too, so outside headers the value decides.
_HEADER_NAME = re.compile(r"(?:^|\.)(?:(?:proxy[-_])?authorization|(?:set[-_])?cookie)$", re.IGNORECASE)
_SCHEME = r"(?:api-?key|basic|bearer|digest|negotiate|ntlm|oauth|token|aws4-\S+)\s+"
_TOKEN = r"(?=[a-z_-]*[\d+/=.])[\w+/=.~-]{16}"
_HEADER_VALUE = re.compile(rf"\s*(?:{_SCHEME}(?:\S+\s*$|\w+=)|{_TOKEN}\S*$|[\w.-]+=)", re.IGNORECASE)
_SECRET_HEADER = re.compile(
    "auth(?!or(?:s|ity)?$)|cookie|credential|key(?!words?$)|passw|secret|signature|token(?!s)", re.IGNORECASE
)
_IS = r"""\\*["']?\s*[:=]\s*\\*["']?"""
_CREDENTIAL_TEXT = re.compile(
    rf"""((?:{_CREDENTIAL}|[?&]key){_IS}(?:{_SCHEME})?|\bbearer\s+(?![a-z]{{1,15}}(?![\w+/=~-]|\.\w))"""
    rf"""|(?:authorization|cookie){_IS}(?:{_SCHEME}|(?={_TOKEN}|[\w.-]+=)))"""
    r"""[^\s"',&)}\\]+|\bsk-[\w*-]{8,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)""",
    re.IGNORECASE,
)
_URL = re.compile(r"[\w+]+://\S+")
_SHORTEST_TOKEN = 16  # letters; a shorter one is a word or a currency
_MOST_CACHED_NAMES = 256
_DEEPEST = MAX_JSON_DEPTH - 8  # the mapping wraps content in a few levels of its own


def is_credential(name: str, value: Any) -> bool:
    """Tell whether a header, field or attribute holds a credential."""
    if not isinstance(value, str | bytes | list | tuple):
        return False
    if _HEADER_NAME.search(name):
        values = value if isinstance(value, list | tuple) else [value]
        return "header" in name.lower() or any(not isinstance(each, str | dict) or _is_header(each) for each in values)
    return _CREDENTIAL_NAME.search(name) is not None


def _is_header(value: object) -> bool:
    return isinstance(value, str) and _HEADER_VALUE.match(value) is not None


@lru_cache(maxsize=4096)
def _is_suspect(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _HEADER_NAME.search(name))


@lru_cache(maxsize=1024)
def _harmless(names: tuple[Any, ...]) -> tuple[str, ...]:
    """Return the names as plain text if none needs cleaning, and otherwise none."""
    plain = all(
        type(name) is str and name.isascii() and not _is_suspect(name) and not name.lower().endswith("headers")
        for name in names
    )
    return names if plain else ()


def scrub(text: str) -> str:
    """Mask credentials in text that a library wrote, such as an error's message, which may quote a whole request."""
    return _CREDENTIAL_TEXT.sub(lambda found: (found[1] or "") + MASK, text)


def mask_variables(variables: Mapping[Any, Any]) -> dict[Any, Any]:
    """Mask a program's own arguments, state or metadata, whose credentials have names too common to mask in content."""
    return {name: _masked_variable(str(name).lower(), value) for name, value in variables.items()}


def _masked_variable(name: str, value: Any) -> Any:
    if value is not None and name in ("auth", "credential", "credentials", "secret"):
        return MASK
    if not isinstance(value, str):
        return value
    if name.endswith(("token", "secret")) and len(value) >= _SHORTEST_TOKEN and " " not in value:
        return MASK
    return scrub(value) if _URL.fullmatch(value) else value


def safe_settings(settings: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Keep the settings that shape a model's answer and can hold no credential."""
    return {name: value for name, value in (settings or {}).items() if name in _SETTINGS and value is not None} or None


@lru_cache(maxsize=4096)
def fit_name(name: str) -> str:
    """Make a framework's name for an agent or a run into a valid one. Different names stay different."""
    fitted = "".join(letter if letter.isprintable() else " " for letter in name)
    if name and fitted == name and len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return fitted.encode()[: MAX_NAME_BYTES // 2].decode(errors="ignore") + "~" + topic(name)[:8]


def describe_error(error: BaseException | str) -> str:
    return scrub(error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": "))


class Cleaner:
    """Call it with any value to get a copy as JSON data. `redact` sees each text, key and integer in it."""

    def __init__(self, redact: Redact | None = None) -> None:
        if redact is not None and not callable(redact):
            raise InputError(f"redact must be a function from text to text, not {redact!r:.80}")
        self._redact = redact
        self.redacts = redact is not None

    def text(self, text: str) -> str:
        if self._redact is not None:
            text = self._redact(text)
            if not isinstance(text, str):
                raise InputError(f"the redact function must return text, not {type(text).__name__}")
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def __call__(self, value: Any) -> Any:
        return self.text(value) if type(value) is str else self._copy(value, ())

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
            return {  # nearly all of a span, so it is spared the calls
                key: item if (type(item) is str and item.isascii()) or type(item) is int else self._copy(item, within)
                for key, item in zip(names, fields.values(), strict=True)
            }
        copy: dict[str, Any] = {}
        for key, item in fields.items():
            given = key if type(key) is str else str(key)
            name = self.text(given)
            if name in copy:  # redaction, or 1 beside "1", made two keys alike
                name = f"{name} ({len(copy)})"
            secret = _is_suspect(given) and is_credential(given, item)
            copy[name] = (
                MASK
                if secret
                else self._copy(_masked_headers(item) if given.lower().endswith("headers") else item, within)
            )
        return copy


def _masked_headers(headers: Any) -> Any:
    """Each service has its own name for the header that holds its key. Headers may also come as a list of pairs."""
    if isinstance(headers, Mapping):
        return {name: MASK if _SECRET_HEADER.search(str(name)) else value for name, value in headers.items()}
    if isinstance(headers, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in headers):
        return [(name, MASK if _SECRET_HEADER.search(str(name)) else value) for name, value in headers]
    return headers


def _opened(value: Any) -> Any:
    """Return an object's fields if it declares them, and otherwise its text."""
    kind = type(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind) if field.repr}
    if hasattr(kind, "model_fields"):  # Pydantic
        hidden = {name for name, field in kind.model_fields.items() if field.exclude or not field.repr}
        return {name: item for name, item in value if name not in hidden}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(kind, "tolist"):  # NumPy's text leaves out the middle of an array
        return value.tolist()
    try:
        return msgspec.to_builtins(value)  # dates, UUIDs and decimals
    except TypeError:
        return scrub(repr(value))
