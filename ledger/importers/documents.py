"""Reads JSON as a document, as JSON Lines or as documents one after another, gzipped or not."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import msgspec

from ledger.errors import InputError
from ledger.limits import MAX_DOCUMENT_CHARACTERS, MiB
from ledger.mapping.json_text import decode_from, decode_quickly

Place = int | str  # a line's number, or words such as "line 1, item 7"
Placed = tuple[Place, Any]


class _Decoders(NamedTuple):
    quick: Callable[[str], Any]
    slow: Callable[[str, int], tuple[Any, int]]  # says where it stopped


_STRICT = _Decoders(msgspec.json.Decoder().decode, json.JSONDecoder().raw_decode)  # leaves NaN for a clearer error
_LENIENT = _Decoders(decode_quickly, decode_from)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks
_PIECE = MiB  # characters; what is longer is measured before it is held


def describe_place(place: Place) -> str:
    return f"line {place}" if isinstance(place, int) else place


def error_at(place: Place, error: InputError | str) -> InputError:
    return (type(error) if isinstance(error, InputError) else InputError)(f"{describe_place(place)}: {error}")


def read_values(file: IO[bytes], *, lenient: bool = False) -> Iterator[Placed]:
    """Yield each top-level value of a seekable file, from its start. JSON Lines is read a line at a time.

    With `lenient`, NaN, half an emoji and a decimal that a float would change become text.
    """
    file.seek(0)
    magic = file.read(4)
    if magic == b"PK\x03\x04":
        raise InputError("it is a zip archive, such as an .eval log of Inspect; unpack it and import the JSON in it")
    zipped = magic.startswith(b"\x1f\x8b")
    file.seek(0)
    raw: Any = gzip.GzipFile(fileobj=file, mode="rb") if zipped else file
    try:
        encoding = json.detect_encoding(raw.read(4))
        raw.seek(0)
        # Bad bytes are let through here, so that the error can name their line.
        text = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
        try:
            yield from _read_lines(text, _LENIENT if lenient else _STRICT)
        finally:
            if not raw.closed:
                text.detach()  # the caller owns the file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"its gzip data is damaged or cut short: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"it is not valid {error.encoding} text; save it as UTF-8") from None


def _too_long(line: int) -> InputError:
    return error_at(line, f"a JSON value may have {MAX_DOCUMENT_CHARACTERS // MiB:,} MiB; split it into JSON Lines")


def _measure(text: IO[str], line: int, length: int, *, by_line: bool) -> None:
    """Refuse the rest of the text, or any line of it, if it is too long. `length` characters were read before."""
    resume = text.tell()
    while piece := text.readline(_PIECE) if by_line else text.read(_PIECE):
        length += len(piece)
        if length > MAX_DOCUMENT_CHARACTERS:
            raise _too_long(line)
        if by_line and piece[-1] == "\n":
            line, length = line + 1, 0
    text.seek(resume)


def _read_lines(text: IO[str], decoders: _Decoders) -> Iterator[Placed]:
    number, one_a_line, measured = 0, False, False
    while line := text.readline(-1 if measured else _PIECE):
        number += 1
        if not measured and len(line) == _PIECE and line[-1] != "\n":
            _measure(text, number, _PIECE, by_line=True)  # all lines at once, since gzip seeks from the start
            line, measured = line + text.readline(), True
        try:
            value = decoders.quick(line)
        except (ValueError, RecursionError):
            if line.isspace():
                continue
            if not one_a_line:
                line += (rest := text.read(_PIECE))
                if len(rest) == _PIECE:
                    _measure(text, number, len(line), by_line=False)
                    line += text.read()
            yield from _read_documents(line, number, decoders)
        else:
            one_a_line, line = True, ""  # a long line is not kept beside its value
            yield number, value


def _read_documents(text: str, line: int, decoders: _Decoders) -> Iterator[Placed]:
    """Yield the values in `text`, which starts on `line`."""
    try:
        whole = decoders.quick(text)
    except UnicodeEncodeError as error:
        raise error_at(line + text.count("\n", 0, error.start), "it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError):
        pass
    else:
        yield line, whole
        return
    text, start, end = text.rstrip(), 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoders.slow(text, start)
        except json.JSONDecodeError as error:
            stop = line + text.count("\n", start, error.pos)
            letter = text[error.pos : error.pos + 1]  # shown, since it may be invisible
            cause = f"{error.msg}, column {error.colno}: {letter!r}" if letter else "it ends too early"
            begun = f", in the value that starts on line {line}" if stop != line else ""
            raise error_at(stop, f"it is not valid JSON ({cause}){begun}") from None
        except (ValueError, RecursionError):
            raise error_at(line, "its JSON is nested too deeply, or holds a number of thousands of digits") from None
        yield line, value


def spread(values: Iterable[Placed]) -> Iterator[Placed]:
    """Replace each array by its items."""
    for place, value in values:
        if type(value) is list:
            for number, item in enumerate(value, 1):
                yield f"item {number} of the array on {describe_place(place)}", item
        else:
            yield place, value
