"""Which words of a text had not been said before."""

import re
from collections.abc import Iterable
from hashlib import sha256
from itertools import filterfalse, pairwise
from typing import Any

from ledger.lineage.text.alignment import lines_of

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each counts as a word
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W{_IDEOGRAPHS}]+(?:[.,]\d+)*")
_ASCII_WORD = re.compile(r"\w+(?:[.,]\d+)*", re.ASCII)  # the same for such text, in half the time
_SENTENCE_END = re.compile(r"[.!?;\u3002\uff01\uff1f](?:(?<![.!?;])|\s+|$)")
_LABEL = re.compile(r"\W*(?:\d+[.)]\s+)?(?:\w++(?: \w++){0,2}[\"*]*:(?:\**\s+|\**$))?")  # "- ", "2. ", "Summary: "

# English words with which one joins and reports what others said. None negates, compares or quantifies.
_FRAMING = frozenset(
    re.findall(
        r"\w+",
        """
        a an the this that these those it its there here i we our my they their s is are was were be been has have had
        of to in on at as by for from with up and also so then thus hence therefore consequently moreover furthermore
        additionally addition plus while both together overall altogether finally first second third short brief
        sum summary summarise summarize summarised summarized summarising summarizing summing recap restate restating
        combine combined combining aggregate aggregated merged merging putting taken above following follows
        conclude concluded conclusion conclusions final answer finding findings according based given per
        say says said note notes noted found reports reported states stated agree agrees agreed
        """,
    )
)


class Wording:
    """All that was said so far, by these `agents`. To name one of them is no insight."""

    def __init__(self, agents: Iterable[str | None]) -> None:
        self._names = {agent.casefold() for agent in agents if agent and len(agent) > 1}
        self._words: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        self._sentences: set[str] = set()  # those of one word, which has no neighbour

    def sentences(self, content: Any) -> list[list[str]]:
        """Return the words that count, sentence by sentence. Bytes are one word."""
        lines = lines_of(content)
        if lines is None:
            return [[sha256(content).hexdigest()]]
        unlabelled = [_LABEL.sub("", line, count=1) for line in lines]
        parts = (part for line in unlabelled for part in _SENTENCE_END.split(line.casefold()))
        return list(filter(None, map(self._counted, parts)))

    def _counted(self, sentence: str) -> list[str]:
        words = (_ASCII_WORD if sentence.isascii() else _WORD).findall(sentence)
        # No article ends a sentence, so this is a choice, as in "The answer is A".
        return list(filterfalse(_FRAMING.__contains__, words)) + ["a"] * (words[-1:] == ["a"])

    def read(self, sentences: list[list[str]]) -> tuple[set[str], bool]:
        """Take in a text. Return its new words, and whether they make up a quarter of any sentence."""
        new: set[str] = set()
        substantial = False
        pairs = [set(pairwise(words)) for words in sentences]
        for words, own in zip(sentences, pairs, strict=True):
            old = (self._words if len(words) == 1 else self._sentences).intersection(words)
            old.update(self._names.intersection(words), *own & self._pairs)
            fresh = list(filterfalse(old.__contains__, words)) if old else words
            new.update(fresh)
            substantial = substantial or 4 * len(fresh) >= len(words)
        self._words.update(*sentences)
        self._pairs.update(*pairs)
        self._sentences.update(words[0] for words in sentences if len(words) == 1)
        return new, substantial
