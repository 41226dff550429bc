"""Which words of a text had not been said before."""

import re
from collections.abc import Iterable
from hashlib import sha256
from itertools import pairwise
from typing import Any

from ledger.lineage.text.alignment import lines_of

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each counts as a word
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W{_IDEOGRAPHS}]+(?:[.,]\d+)*")
_SENTENCE_END = re.compile(r"[.!?;](?:\s+|$)|[\u3002\uff01\uff1f]")
_LABEL = re.compile(r"\W*(?:\d+[.)]\s+)?(?:\w+(?: \w+){0,2}[\"*]*:(?:\**\s+|\**$))?")  # "- ", "2. ", "Summary: "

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
        words = _WORD.findall(sentence)
        # No article ends a sentence, so this is a choice, as in "The answer is A".
        return [word for word in words if word not in _FRAMING] + ["a"] * (words[-1:] == ["a"])

    def read(self, sentences: list[list[str]]) -> tuple[set[str], bool]:
        """Take in a text. Return its new words, and whether they make up a quarter of any sentence."""
        new: set[str] = set()
        substantial = False
        for words in sentences:
            old = {word for pair in pairwise(words) if pair in self._pairs for word in pair}
            old.update(self._words.intersection(words) if len(words) == 1 else self._sentences.intersection(words))
            fresh = [word for word in words if word not in old and word not in self._names]
            new.update(fresh)
            substantial = substantial or 4 * len(fresh) >= len(words)
        for words in sentences:
            self._words.update(words)
            self._pairs.update(pairwise(words))
            if len(words) == 1:
                self._sentences.add(words[0])
        return new, substantial
