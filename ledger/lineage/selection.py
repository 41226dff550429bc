"""Selects records by run, agent, kind, date, subject and text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from heapq import merge
from operator import attrgetter
from typing import Any
from unicodedata import normalize

from ledger.errors import InputError
from ledger.lineage.recorded import EPOCH
from ledger.records.codec import KINDS
from ledger.records.graph import continued
from ledger.records.names import CONTINUATION
from ledger.records.view import Entry, LogView

Moment = datetime | date | str

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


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


class Selection:
    """All criteria must hold. `after` is inclusive and `before` is not. `grep` is plain text, in any letter case.

    After `entries` has run, `unsearchable` counts the absent bodies in which `subject` or `grep` could not look.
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
    ) -> None:
        kinds = [each.kind for each in KINDS]
        if kind is not None and kind.lower() not in kinds:
            raise InputError(f"unknown kind {kind!r:.80}; use one of: {', '.join(kinds)}")
        self.run, self.agent, self.kind = run, agent, kind and kind.lower()
        self.subject = subject and _composed(subject)
        self.after = None if after is None else microseconds(after)
        self.before = None if before is None else microseconds(before)
        self.grep = None if grep is None else folded(grep)
        self.unsearchable = 0

    def subject_runs(self, view: LogView) -> list[str]:
        """Return the runs that list `subject`, and their continuations."""
        runs = []
        alone = self.run is not None and view.find(self.run, CONTINUATION) is None
        for entry in view.run_entries(self.run) if self.run and alone else view.by_kind("subjects"):
            if entry.record.kind == "subjects" and (body := view.body(entry)):
                self.unsearchable += body.state != "present"
                if self.subject in listed_subjects(view, entry):
                    runs.append(entry.record.run)
        return [run for run in sharing_subjects(view, runs) if self.run in (None, run)]

    def _candidates(self, view: LogView) -> Iterable[Entry]:
        if self.run is not None:
            view.require_run(self.run)
        if self.subject is not None:
            return merge(*map(view.run_entries, self.subject_runs(view)), key=attrgetter("index"))
        if self.run is not None and self.kind != "agent_signature":
            return view.run_entries(self.run)
        if self.agent is not None:
            return view.by_agent(self.agent)
        return view.entries() if self.kind is None else view.by_kind(self.kind)

    def entries(self, view: LogView) -> Iterator[Entry]:
        self.unsearchable = 0
        return (entry for entry in self._candidates(view) if self._matches(view, entry))

    def _matches(self, view: LogView, entry: Entry) -> bool:
        record = entry.record
        return (
            self.run in (None, record.run)
            and self.agent in (None, record.agent)
            and self.kind in (None, record.kind)
            and self.fits(view, entry)
        )

    def fits(self, view: LogView, entry: Entry) -> bool:
        """Judge only by date and text."""
        time = entry.record.time
        if (self.after is not None and time < self.after) or (self.before is not None and not 0 < time < self.before):
            return False
        if self.grep is None:
            return True
        body = view.body(entry)
        if body is None:
            return False
        self.unsearchable += body.state != "present"
        return any(_mentions(text, self.grep) for text in texts_in([body.content, *body.details.values()]))
