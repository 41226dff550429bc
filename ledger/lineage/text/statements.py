"""One record's text as keys to follow: those that it holds, and where it states each."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from typing import Any, NamedTuple

from ledger.errors import InputError
from ledger.lineage.text.folding import PASSAGE_WORDS, Folded, Span, shingles
from ledger.lineage.text.texts import FIELD_NAME, facts_of, runtime_words, text_of
from ledger.lineage.text.values import LABEL, Meaning, Meanings, codes_in

_STRIDE = 4
_PROBE = PASSAGE_WORDS - _STRIDE + 1

_MORE_TEXT = ("document", "tool_calls", "function_call")  # in metadata, where adapters and importers put them


def _unless_label(name: re.Match[str]) -> str:
    return name[0] if LABEL.search(name[0]) and not re.search("[0-9]", name[0]) else " " * len(name[0])


def _spoken(content: Any) -> str:
    """Return an answer with blanks for what the runtime wrote. Of a tool call, only the arguments' values stay."""
    text = text_of(content) or ""
    words = set(runtime_words(content))
    for word in words:
        text = text.replace(f'"{word}"', " " * (len(word) + 2))
    return FIELD_NAME.sub(_unless_label, text) if words else text


class Text(Folded):
    """A record's content, and after it those details that say something too. With `is_said`, it is an answer."""

    def __init__(self, content: Any, details: dict[str, Any], is_said: bool) -> None:
        written = _spoken if is_said else text_of
        text, self._starts = written(content) or "", [("content", 0)]
        if details:
            facts = facts_of(details)
            named = [(field, details[field]) for field in ("thesis", "source") if field in details]
            for field, more in (*named, *((f"metadata.{each}", facts[each]) for each in _MORE_TEXT if each in facts)):
                if more is not None and more != content:
                    self._starts.append((field, len(text) + 1))
                    text += f"\n{written(more)}"
        super().__init__(text)

    def place(self, span: Span) -> tuple[str, Span]:
        """Return the field that a span of `recorded` is in, and its span there."""
        if len(self._starts) == 1:
            return "content", span
        field, start = next(each for each in reversed(self._starts) if each[1] <= span[0])
        return field, (span[0] - start, span[1] - start)


class Passages:
    """Finds in a text those shingles that some other texts may have, without working out the rest.

    Any shingle has within it five words that start at a multiple of four, so only those are looked up.
    """

    def __init__(self, texts: Iterable[list[str]]) -> None:
        self._probes = set(
            chain.from_iterable(shingles(words, _PROBE) for words in texts if len(words) >= PASSAGE_WORDS)
        )

    def __bool__(self) -> bool:
        return bool(self._probes)

    def shingles_in(self, words: list[str]) -> Iterator[int]:
        probes = map(hash, zip(*[words[start::_STRIDE] for start in range(_PROBE)], strict=False))
        spans: list[list[int]] = []
        for at in compress(count(0, _STRIDE), map(self._probes.__contains__, probes)):
            if spans and at <= spans[-1][1]:
                spans[-1][1] = at + PASSAGE_WORDS
            else:
                spans.append([max(0, at - _STRIDE + 1), at + PASSAGE_WORDS])
        return chain.from_iterable([shingles(words[start:stop]) for start, stop in spans])


class Sought(NamedTuple):
    """What was asked for: one value, or else some words in a row."""

    meaning: Meaning
    words: list[str]

    @classmethod
    def of(cls, asked: object, meanings: Meanings) -> Sought:
        """Raises InputError unless `asked` is a number, or text with a letter or a digit."""
        text = Folded(str(asked).strip() if isinstance(asked, str | int | float) else "")
        if not (words := text.words()):
            raise InputError(f"give the value or the words to look for, not {asked!r:.80}")
        if len(values := list(meanings.stated_in(text))) == 1:
            meaning, (start, end) = values[0]
            if not Folded(f"{text.recorded[:start]} {text.recorded[end:]}").words():
                return cls(meaning, [])
        key = " ".join(words)
        return cls(Meaning("passage", key, (key,)), words)

    def keys_in(self, text: Text, meanings: Meanings) -> list[Hashable]:
        key = self.meaning.key
        if self.words:
            return [key] if any(self._places(text)) else []
        return [key] if self._may_be_in(text) and self._is_among(meanings.held_by(text)) else []

    def _is_among(self, keys: Sequence[str]) -> bool:
        return any(key in keys for key in (self.meaning.key, self.meaning.or_else) if key)

    def _may_be_in(self, text: Text) -> bool:
        """However a value but a date is written, it has the same digits in the same order, but for zeros."""
        if self.meaning.kind == "address" and ":" not in self.meaning.key:
            return self.meaning.key in text.text
        digits = re.findall("[1-9]", self.meaning.or_else or self.meaning.key)
        return self.meaning.kind == "date" or bool(re.search("[^1-9]*+".join(digits), text.text))

    def stated_in(self, text: Text, meanings: Meanings) -> list[tuple[Meaning, Span]]:
        if self.words:
            return [(self.meaning, span) for span in self._places(text)]
        stated = meanings.stated_in(text) if self._may_be_in(text) else ()
        return [(self.meaning, span) for each, span in stated if self._is_among(each.holds)]

    def _places(self, text: Text) -> Iterator[Span]:
        if not all(word in text.text for word in self.words):
            return
        line, wanted = f" {' '.join(text.words())} ", f" {self.meaning.key} "
        at = first = 0
        while (found := line.find(wanted, at)) >= 0:
            first += line.count(" ", at, found)
            yield text.span_of_words(first, first + len(self.words) - 1)
            at, first = found + len(wanted) - 1, first + len(self.words)


class StatedValues:
    """All that one record states: its `values`, each with its span, and the `shingles` of its words."""

    def __init__(self, text: Text, meanings: Meanings, sought: Sought | None) -> None:
        self.text = text
        self.values = sought.stated_in(text, meanings) if sought else list(meanings.stated_in(text))
        self.codes = [] if sought else list(codes_in(text.recorded))
        self.values += self.codes
        self.words = [] if sought else text.words()
        self.shingles = list(shingles(self.words))
