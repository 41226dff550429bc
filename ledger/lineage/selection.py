"""Selects records by run, agent, kind, date, subject, text and metadata."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from heapq import merge
from operator import attrgetter
from typing import Any, NamedTuple, get_args
from unicodedata import normalize
from uuid import UUID

from ledger.errors import InputError
from ledger.records.body import BodyState
from ledger.records.codec import KINDS
from ledger.records.graph import continued
from ledger.records.kinds.base import Notice
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure, Summary, run_of
from ledger.records.kinds.review import Review
from ledger.records.names import CONTINUATION
from ledger.records.view import BodyTest, Entry, LogView, Narrowing
from ledger.util.times import EPOCH

Moment = datetime | date | str

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_ESCAPABLE = re.compile(r'["\\/\x00-\x1f]')


def microseconds(moment: Moment) -> int:
    """Read a date or time in ISO 8601. Without a zone it is UTC, and a date stands for its first instant."""
    try:
        when = moment if isinstance(moment, datetime) else datetime.fromisoformat(str(moment).strip())
    except ValueError:
        raise InputError(f"{moment!r:.80} is not a date like 2026-10-27 or 2026-10-27T14:30:00+01:00") from None
    return (when.replace(tzinfo=when.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def sharing_subjects(view: LogView, runs: Iterable[str]) -> list[str]:
    """Return `runs` and the runs that continue them. One that lists subjects of its own speaks for itself."""
    return continued(view, runs, lambda run: not any(each.record.kind == "subjects" for each in view.run_entries(run)))


def texts_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list):
            waiting += item
        elif item is not None:
            yield item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _composed(text: str) -> str:
    """An accent may be stored in its letter or after it. They look alike, and an erasure must find both."""
    return normalize("NFC", text)


def folded(text: str) -> str:
    return _composed(text.casefold())


def _mentions(text: str, wanted: str) -> bool:
    """A tool's output is often JSON inside text, where a name with an accent or a quote is written with escapes."""
    if wanted in folded(text):
        return True
    return "\\" in text and wanted in folded(_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text))


def listed_subjects(view: LogView, entry: Entry) -> set[str]:
    """Return the people in a `subjects` record, with accents in one spelling. Its body may be gone, or forged."""
    body = view.body(entry) if entry.record.kind == "subjects" else None
    listed = body.content if body and isinstance(body.content, list) else ()
    return {_composed(each) for each in listed if isinstance(each, str)}


def _may_mention(wanted: str) -> BodyTest:
    """Return a quick test that a stored body passes if any text in it mentions `wanted`, which is folded."""
    piece = max(_ESCAPABLE.split(wanted), key=len)
    spelled = piece.encode(errors="surrogatepass")

    def test(stored: bytes) -> bool:
        if b"\\" in stored and b"\\u" in stored:  # any letter may be written so
            return True
        return spelled in stored.lower() if stored.isascii() else piece in folded(stored.decode(errors="replace"))

    return test


def _scalar_text(value: Any) -> str | None:
    return value if isinstance(value, str) else json.dumps(value) if isinstance(value, int | float) else None


class MetadataFilter(NamedTuple):
    """A value that metadata may give under one of some keys, such as a case's id."""

    keys: tuple[str, ...]
    value: str

    @classmethod
    def of(cls, keys: Iterable[str], value: object) -> MetadataFilter:
        keys, text = tuple(keys), _scalar_text(str(value) if isinstance(value, UUID) else value)
        if text is None or not all(isinstance(key, str) and key for key in keys):
            raise InputError(f"metadata is selected by a key and a text or a number, not {keys[0]!r:.80}={value!r:.80}")
        return cls(keys, _composed(text))

    def is_in(self, metadata: Any) -> bool:
        """Look at any depth, in lists too. A key is the end of a dotted path: `id` or `case.id` finds `a.case.id`."""
        ends = tuple(f".{key}" for key in self.keys)
        waiting = [("", metadata)]
        while waiting:
            path, item = waiting.pop()
            if isinstance(item, dict):
                waiting += [(f"{path}.{key}", value) for key, value in item.items()]
            elif isinstance(item, list):
                waiting += [(path, value) for value in item]
            elif path.endswith(ends) and (text := _scalar_text(item)) is not None and _composed(text) == self.value:
                return True
        return False


class Selection:
    """All criteria must hold. `after` is inclusive and `before` is not. `grep` is plain text, in any letter case.

    After `entries` has run, `unsearchable` counts the absent bodies in which the criteria could not look.
    """

    def __init__(
        self,
        *,
        run: str | None = None,
        agent: str | None = None,
        kind: str | None = None,
        after: Moment | None = None,
        before: Moment | None = None,
        subject: str | None = None,
        grep: str | None = None,
        body: BodyState | None = None,
        label: MetadataFilter | None = None,
    ) -> None:
        kinds = [each.kind for each in KINDS]
        if kind is not None and kind.lower() not in kinds:
            raise InputError(f"unknown kind {kind!r:.80}; use one of: {', '.join(kinds)}")
        if body is not None and body not in get_args(BodyState):
            raise InputError(f"unknown state of a body {body!r:.80}; use one of: {', '.join(get_args(BodyState))}")
        self.run, self.agent, self.kind, self.body, self.label = run, agent, kind and kind.lower(), body, label
        self.notice = next((each for each in KINDS if each.kind == self.kind and issubclass(each, Notice)), None)
        self.subject = subject and _composed(subject)
        self.after = None if after is None else microseconds(after)
        self.before = None if before is None else microseconds(before)
        self.grep = None if grep is None else folded(grep)
        sought = folded(label.value) if label else self.grep
        self.body_test = None if sought is None else _may_mention(sought)
        self.unsearchable = 0
        self.erased_lists: list[int] = []  # the indexes of a store's, once `subject_runs` has run

    def subject_runs(self, view: LogView) -> list[str]:
        """Return the runs that list `subject`, and their continuations."""
        runs = []
        if self.run is not None and view.find(self.run, CONTINUATION) is None:
            lists, self.erased_lists = view.run_entries(self.run), []
        else:
            lists, self.erased_lists = view.subject_lists(_may_mention(folded(self.subject or "")))
        self.unsearchable += len(self.erased_lists)
        for entry in lists:
            if entry.record.kind == "subjects" and (body := view.body(entry)):
                self.unsearchable += body.state != "present"
                if self.subject in listed_subjects(view, entry):
                    runs.append(entry.record.run)
        return [run for run in sharing_subjects(view, runs) if self.run in (None, run)]

    def _candidates(self, view: LogView) -> Iterable[Entry]:
        if self.run is not None:
            view.require_run(self.run)
        if self.notice is not None:  # it is in no run and by no agent, and may be about either
            about = None if self.subject is None else set(self.subject_runs(view))
            return (entry for entry in view.notices(self.notice) if about is None or run_of(entry.record) in about)
        if self.subject is not None:
            return merge(*map(view.run_entries, self.subject_runs(view)), key=attrgetter("index"))
        if self.run is not None and self.kind != "agent_signature":
            return view.run_entries(self.run)
        if self.body in ("erased", "pruned"):
            spans = removed_spans(view, Erasure if self.body == "erased" else Summary)
            return _entries_in(view, spans)
        return view.candidates(Narrowing(self.agent, self.kind, self.after, self.before, self.body_test))

    def entries(self, view: LogView) -> Iterator[Entry]:
        self.unsearchable = 0
        return (entry for entry in self._candidates(view) if self.matches(view, entry))

    def matches(self, view: LogView, entry: Entry) -> bool:
        """Judge by all but the subject."""
        record = entry.record
        run, agent = record.run, record.agent
        if self.notice is not None:
            run, agent = run_of(record), record.of_agent if isinstance(record, Review) else agent
        return (
            self.run in (None, run)
            and self.agent in (None, agent)
            and self.kind in (None, record.kind)
            and self.fits(view, entry)
        )

    def fits(self, view: LogView, entry: Entry) -> bool:
        """Judge only by date and body."""
        time = entry.record.time
        if (self.after is not None and time < self.after) or (self.before is not None and not 0 < time < self.before):
            return False
        if self.body is None and self.body_test is None:
            return True
        body = view.body(entry)
        if body is None:
            return False
        self.unsearchable += self.body_test is not None and body.state != "present"
        # An imported conversation has its own fields in the note of its seal.
        metadata = body.content if entry.record.kind == "seal" else body.details.get("metadata")
        return (
            self.body in (None, body.state)
            and (self.label is None or self.label.is_in(metadata))
            and (
                self.grep is None
                or any(_mentions(text, self.grep) for text in texts_in([body.content, *body.details.values()]))
            )
        )


def removed_spans(view: LogView, kind: type[Removal]) -> list[tuple[int, int]]:
    """Return, in order, the ranges of the records whose bodies the notices of this kind say are gone."""
    notices = (entry.record for entry in view.notices(kind))
    return sorted(span for notice in notices if isinstance(notice, Removal) for span in notice.targets)


def _entries_in(view: LogView, spans: Iterable[tuple[int, int]]) -> Iterator[Entry]:
    reached = 0
    for start, stop in spans:
        yield from view.entries(max(start, reached), stop)
        reached = max(reached, stop)
