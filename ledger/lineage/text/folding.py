"""One spelling for texts that read the same, and the way back to places in the text as it was recorded."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from unicodedata import decimal, normalize

Span = tuple[int, int]  # in characters, from 0, without its end

PASSAGE_WORDS = 8  # fewer words in a row are the same by chance

# JSON inside JSON doubles its backslashes. Markdown escapes the underscores of an identifier.
_ESCAPE = re.compile(r'\\\\*+(?:u(d[89ab][0-9a-f]{2})\\++u(d[c-f][0-9a-f]{2})|u([0-9a-f]{4})|(?-i:(["/_nrt]))|)', re.I)
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# The patterns below are compiled on first use, since that takes 10 ms.
# What NFKC would run into a number: a power, a fraction, or the comma that parts two numbers in Chinese.
_MARKS = "\xb2\xb3\xb9\xbc-\xbe\u2070-\u209f\u2150-\u215f\u2460-\u24ff"
_OTHER_DIGITS = "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\u09e6-\u09ef\u0e50-\u0e59"
_NEAR_NUMBERS = rf"[{_MARKS}{_OTHER_DIGITS}\uff0c](?:(?<!\uff0c)|(?<=[0-9]\uff0c)(?=[0-9]))"
_TYPESET = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2010": "-", "\u2212": "-"}
_TYPESET |= {"\u066b": ".", "\u066c": ","} | dict.fromkeys("\xad\u200b\u200e\u200f\u2060\ufeff", "")
# A character with the marks, jamo and half-width voicing signs that may combine with it.
_COMBINING = "\u0300-\u036f\u093c\u09bc-\u09be\u0bbe\u1160-\u11ff\u3099\u309a\uff9e\uff9f"
_MAY_CHANGE = rf"(?i:{_ESCAPE.pattern})|.[{_COMBINING}]+|[^\x00-\x7f]"
_SHORTENS = rf"[\\{_COMBINING}\xad\u200b\u200e\u200f\u2060\ufeff]"

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_PUNCTUATION = (
    "\x00-/:-@\\[-`{-\xbf\u060c\u061b\u061f\u0964\u2000-\u2bff\u3000-\u303f\ufe00-\ufe6f\U0001f000-\U0001ffff"
)
_WORD = f"[^{_PUNCTUATION}{UNSPACED}]+|[{UNSPACED}]"  # without spaces, each character counts as a word
_WORD_OR_UNSPACED = f"([^{_PUNCTUATION}{UNSPACED}]+)|([{UNSPACED}]+)"  # the same, in far fewer matches
_ONLY_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))


def _unescape(escape: re.Match[str]) -> str:
    high, low, code, letter = escape.groups()
    if high:
        return str(json.loads(f'"\\u{high}\\u{low}"'))
    if code:
        return chr(int(code, 16))
    return _LETTER_ESCAPES.get(letter, letter) if letter else "\\"


def _beside_number(sign: re.Match[str]) -> str:
    return str(decimal(sign[0], "\t"))  # a space would join thousands


def unescaped(text: str) -> str:
    """Return `text` with characters in place of its JSON escapes."""
    return _ESCAPE.sub(_unescape, text) if "\\" in text else text


def fold(text: str) -> str:
    """Return `text` without its differences of letter case, Unicode form and JSON escapes."""
    text = unescaped(text)
    if text.isascii():
        return text.lower()
    text = normalize("NFKC", re.sub(_NEAR_NUMBERS, _beside_number, text))
    for typeset, plain in _TYPESET.items():
        text = text.replace(typeset, plain)
    return text.casefold()


def shingles(words: list[str], size: int = PASSAGE_WORDS) -> Iterator[int]:
    """Yield a key for the `size` words from each word on. The keys stay in memory."""
    return map(hash, zip(*[words[start:] for start in range(size)], strict=False))


class Folded:
    """A text as it was `recorded`, and as it is compared."""

    def __init__(self, recorded: str) -> None:
        self.recorded = recorded
        self.text = fold(recorded)
        self._is_aligned = len(self.text) == len(recorded) and recorded.isascii()

    def words(self) -> list[str]:
        if self.text.isascii():
            return self.text.encode().translate(_ONLY_WORDS).decode().split()
        words: list[str] = []
        for word, unspaced in re.findall(_WORD_OR_UNSPACED, self.text):
            words += unspaced or (word,)
        return words

    def span_of_words(self, first: int, last: int) -> Span:
        """Return the place in `recorded` of these words. It scans only as far as it has been asked to."""
        words, rest = self._words
        words += islice(rest, max(0, last + 1 - len(words)))
        return self.span(words[first].start(), words[last].end())

    def span(self, start: int, end: int) -> Span:
        """Return the place in `recorded` of a place in `text`."""
        if self._is_aligned:
            return start, end
        places, shifts = self._shifts
        return start + shifts[bisect_right(places, start)], end + shifts[bisect_right(places, end)]

    @cached_property
    def _words(self) -> tuple[list[re.Match[str]], Iterator[re.Match[str]]]:
        return [], re.finditer(_WORD, self.text)

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """The places in `text` from which on `recorded` is ahead by another amount, and those amounts."""
        places, shifts = list[int](), [0]
        recorded = self.recorded
        # Only an escape or a combining mark shortens a text, so without them an equal length means that nothing moved.
        if len(recorded) == len(self.text) and not re.search(_SHORTENS, recorded):
            return places, shifts
        lengths: dict[str, int] = {}
        for piece in re.finditer(_ESCAPE if recorded.isascii() else _MAY_CHANGE, recorded):
            if (written := piece[0]) not in lengths:
                lengths[written] = len(written) - len(fold(written))
            if lost := lengths[written]:
                shifts.append(shifts[-1] + lost)
                places.append(piece.end() - shifts[-1])
        return places, shifts
