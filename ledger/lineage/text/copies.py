"""The copies of one document, in any run, found by reading bodies. No digest of a text is in a leaf or an index."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import msgspec

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code
from ledger.lineage.selection import texts_in
from ledger.lineage.text.folding import fold
from ledger.lineage.text.texts import facts_of
from ledger.records.body import Body
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.view import Entry, LogView

NAMING = ("id", "source", "url", "uri", "file_path", "file_name")  # in a retrieved document's metadata

# What stands before a source that is a field's value, and what may follow it, in data or as tools print that.
_FIELD = re.compile(
    r"(?<![a-z])(?:sources?|ur[li]s?|links?|path|file(?:name|path)?|file_name|(?P<id>id))"
    r"""[\\"'*]{0,4} ?[:=>][\s*\[<(`]{0,4}(?P<quote>\\*["']|)\Z""",
    re.IGNORECASE,
)
_FIELD_LENGTH = 40
_GOES_ON = re.compile(r"[\w/%-]|[.,:]\w")


class Copies(NamedTuple):
    """The records that were `found`, and two kinds that may be copies too.

    The text of those in `absent` cannot be read. Those in `mentioning` have the source's name, but not as a field.
    """

    found: list[Entry]
    absent: list[Entry]
    mentioning: list[Entry]


class Document(NamedTuple):
    """A document, known by the whole name of its `source`, or by words in it (`grep`), or by both."""

    source: str | None
    grep: str | None

    @classmethod
    def of(cls, source: object, grep: object, record: object = None, agent: object = None) -> Self | None:
        """Return None if neither is given. Raises InputError for blank text, or beside a `record` or an `agent`."""
        for what, given in (("source", source), ("text to look for", grep)):
            if given is not None and not (isinstance(given, str) and _spaced(given)):
                raise InputError(f"give the {what} as text that is not blank, not {given!r:.80}")
        named = [normalize("NFC", each) if isinstance(each, str) else None for each in (source, grep)]
        if any(named) and (record is not None or agent is not None):
            raise InputError("name either a record, an agent or a document")
        return cls(*named) if any(named) else None

    @classmethod
    def named_in(cls, notice: Body | None) -> Self | None:
        """Return the document of a quarantine, or None if the notice's text is absent or names none."""
        try:
            return cls.of(*map(notice.details.get, cls._fields)) if notice else None
        except InputError:
            return None

    def __str__(self) -> str:
        named = (
            f"the source {self.source!r:.300}" if self.source else "",
            f"the text {self.grep!r:.300}" * bool(self.grep),
        )
        return " and ".join(filter(None, named))

    def everywhere(self, view: LogView) -> Copies:
        return self.copies(view, view.by_kind("evidence") if self.source else view.entries())

    def copies(self, view: LogView, entries: Iterable[Entry]) -> Copies:
        """Search `entries`. Only evidence has a source; the words may stand in any contribution."""
        copies = Copies([], [], [])
        kinds = {"evidence"} if self.source else CITABLE - {"gap"}
        for entry in entries:
            if entry.record.kind in kinds and (body := view.body(entry)):
                if body.state != "present":
                    copies.absent.append(entry)
                elif (namings := self._namings(body)) and self._has_words(body):
                    (copies.found if any(namings) else copies.mentioning).append(entry)
        return copies

    def is_first_hand(self, view: LogView, copy: Entry) -> bool:
        """Tell whether a record that was found is a copy even if it rests on another, and so may only repeat that."""
        body = view.body(copy) if self.source else None
        return self._is_declared_by(body) if body else copy.record.kind == "evidence"

    def _is_declared_by(self, body: Body) -> bool:
        return any(normalize("NFC", str(name)) == self.source for name in _names(body.details))

    def _namings(self, body: Body) -> list[bool]:
        """For each place where a body has the source, tell whether it says there that it came from it."""
        if self.source is None or self._is_declared_by(body):
            return [True]
        return list(_places_of(self.source, body.content))

    def _has_words(self, body: Body) -> bool:
        if not self.grep:
            return True
        wanted = _spaced(self.grep)  # a copy may be wrapped anew
        texts = texts_in(
            [body.content, *(each for each in body.details.values() if type(each) is str), *_names(body.details)]
        )
        return any(wanted in _spaced(text) for text in texts)


def _places_of(source: str, content: object) -> Iterator[bool]:
    """Yield, for each place where content has the whole name, whether that is the value of a field for a source."""
    printed = content if isinstance(content, str | bytes) else msgspec.json.encode(content)
    text = normalize("NFC", printed if isinstance(printed, str) else printed.decode(errors="replace"))
    escaped = json.dumps(source)[1:-1]
    for spelling in {source, escaped, escaped.replace("/", "\\/"), repr(source)[1:-1]}:
        at = -1
        while (at := text.find(spelling, at + 1)) >= 0:
            end, field = at + len(spelling), _FIELD.search(text, max(0, at - _FIELD_LENGTH), at)
            if _GOES_ON.match(text, end):
                continue
            if source.isdigit():  # orders, people and amounts have the same numbers
                yield from [True] if field and not field["id"] else []
            elif field or not text[at - 1 : at].isalnum() or text[at - 2 : at] == "\\n":
                yield bool(field and text.startswith((field["quote"], "#"), end))


def mention_warnings(mentioning: Iterable[Entry]) -> list[Caveat]:
    """Warn of the evidence that has a source's name, and was not taken as a copy."""
    runs = [entry.record.run for entry in mentioning]
    words = (
        f"Texts that mention the source, and are not counted as its copies: {len(runs):,}. "
        "Its name as the text to look for (grep) takes them in."
    )
    return [Caveat(Code.MENTIONED_SOURCE, words, dict.fromkeys(runs))] if runs else []


def _spaced(text: str) -> str:
    return " ".join(fold(text).split())


def _names(details: dict[str, Any]) -> list[object]:
    facts = facts_of(details)
    reported = facts.get("reported")
    listed = reported.get("documents") if isinstance(reported, dict) else None  # in a tool's artifact
    documents = [facts.get("document"), *(listed if isinstance(listed, list) else ())]
    names = [details.get("source"), *(each.get(key) for each in documents if isinstance(each, dict) for key in NAMING)]
    return [name for name in names if name is not None]
