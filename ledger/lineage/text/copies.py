"""The copies of one document, in any run, found by reading bodies. No digest of a text is in a leaf or an index."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self
from unicodedata import normalize

import msgspec

from ledger.errors import InputError
from ledger.lineage.selection import texts_in
from ledger.lineage.text.folding import fold
from ledger.lineage.text.texts import facts_of
from ledger.records.body import Body
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.view import Entry, LogView

_NAMING = ("id", "source", "url", "uri", "file_path", "file_name")  # in a retrieved document's metadata
_FIELD = re.compile(rf"""(?<![\w-])(?:{"|".join(_NAMING)})\\*["']? ?[:=] ?(?P<quote>\\*["']|)\Z""", re.IGNORECASE)
_UNQUOTED_END = re.compile(r"[,;)}\]]?(?:\s|\\n|\Z)|[,)}\]]")


class Copies(NamedTuple):
    """The records that were `found`, and those whose text is `absent`, which may be copies too."""

    found: list[Entry]
    absent: list[Entry]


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
        found, absent = [], []
        kinds = {"evidence"} if self.source else CITABLE - {"gap"}
        for entry in entries:
            if entry.record.kind in kinds and (body := view.body(entry)):
                if body.state != "present":
                    absent.append(entry)
                elif self._is_in(body):
                    found.append(entry)
        return Copies(found, absent)

    def is_first_hand(self, view: LogView, copy: Entry) -> bool:
        """Tell whether a record that was found is a copy even if it rests on another, and so may only repeat that."""
        body = view.body(copy) if self.source else None
        return self._is_declared_by(body) if body else copy.record.kind == "evidence"

    def _is_declared_by(self, body: Body) -> bool:
        return any(normalize("NFC", str(name)) == self.source for name in _names(body.details))

    def _is_in(self, body: Body) -> bool:
        if self.source and not (self._is_declared_by(body) or _names_source(body.content, self.source)):
            return False
        if not self.grep:
            return True
        wanted = _spaced(self.grep)  # a copy may be wrapped anew
        texts = texts_in(
            [body.content, *(each for each in body.details.values() if type(each) is str), *_names(body.details)]
        )
        return any(wanted in _spaced(text) for text in texts)


def _names_source(content: object, source: str) -> bool:
    """Tell whether content has a field that names the source, as data or printed, as a tool's result does."""
    if isinstance(content, bytes):
        return False
    text = content if isinstance(content, str) else msgspec.json.encode(content).decode()
    text, spellings = normalize("NFC", text), {source, json.dumps(source)[1:-1], repr(source)[1:-1]}
    for spelling in spellings:
        at = text.find(spelling)
        while at >= 0:
            if field := _FIELD.search(text, max(0, at - 40), at):
                end = at + len(spelling)
                if text.startswith(field["quote"], end) if field["quote"] else _UNQUOTED_END.match(text, end):
                    return True
            at = text.find(spelling, at + 1)
    return False


def _spaced(text: str) -> str:
    return " ".join(fold(text).split())


def _names(details: dict[str, Any]) -> list[object]:
    document = facts_of(details).get("document")
    names = [details.get("source"), *(map(document.get, _NAMING) if isinstance(document, dict) else ())]
    return [name for name in names if name is not None]
