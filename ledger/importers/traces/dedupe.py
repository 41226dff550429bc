"""What a run has of its traces from earlier files and requests, and whether a span repeats any of it.

Spans are compared with the bodies themselves. A digest kept for this would let erased or redacted text be guessed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from ledger.importers.traces.operation import Operation, values_in, words_of
from ledger.importers.traces.tree import HOLDS_NAMES, Holds
from ledger.importers.traces.waiting import Waiting
from ledger.mapping.mapper import RecordRef
from ledger.mapping.raw_spans import WAITING
from ledger.mapping.redact import Cleaner
from ledger.mapping.state import RunState

_HOLDS = {name: holds for holds, name in HOLDS_NAMES.items()}


class KnownSpan(NamedTuple):
    """A span that a run has."""

    trace: str | None  # the first release did not say
    agent: str | None
    said: dict[str, Any]  # its name, times, parent and details
    error: Any

    @property
    def holds(self) -> Holds:
        return _HOLDS.get(str(self.said.get("holds")), Holds.NOTHING)


def _is_within(given: Any, stored: Any) -> bool:
    """A record may have more than its span, from the span's log records."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(name in stored and _is_within(value, stored[name]) for name, value in given.items())
    return bool(given == (stored[: len(given)] if isinstance(given, list) and isinstance(stored, list) else stored))


class SpanState(RunState):
    """Also learns the run's spans, those that wait in it, and every value that it holds."""

    def __init__(self, run: str) -> None:
        self.spans: dict[str, KnownSpan] = {}
        self.children: dict[tuple[str | None, str], list[str]] = {}  # by trace and parent
        self.ends: dict[str | None, int] = {}  # of each trace's last span
        self.waiting = Waiting()
        self._numbered: dict[str, int] = {}  # by span id, how many of the names ID, ID~2, ... are in `_versions`
        self._versions: dict[tuple[str | None, str], list[str]] = {}  # by trace and span id
        self._values: set[str] = set()
        self._unsearched: list[Any] = []  # bodies, whose values are needed only when a span comes again
        self._lacks_text = False
        super().__init__(run)

    def note(
        self, kind: str, name: str, agent: str | None, content: Any, facts: Mapping[str, Any], cited: Iterable[str] = ()
    ) -> RecordRef:
        if name.startswith(WAITING):
            if f"{name}/".startswith(start := f"{WAITING}{self.waiting.count}/"):
                self.waiting.read(content, name[len(start) :])
        elif not facts and content is None and kind in ("evidence", "decision"):
            self._lacks_text = True
        else:
            self._unsearched += content, facts
            self._note_span(name, agent, content, facts)
        return super().note(kind, name, agent, content, facts, cited)

    def _note_span(self, name: str, agent: str | None, content: Any, facts: Mapping[str, Any]) -> None:
        if not isinstance(said := facts.get("reported"), dict):
            return
        if facts.get("mapped") in ("evidence", "output") and isinstance(content, dict):
            said = {**content, **said}
        trace = lane if isinstance(lane := facts.get("lane"), str) else None
        self.spans[name] = KnownSpan(trace, agent, said, content if facts.get("mapped") == "failure" else None)
        if isinstance(parent := said.get("parent"), str):
            self.children.setdefault((trace, parent), []).append(name)
        if isinstance(end := said.get("end"), int):
            self.ends[trace] = max(end, self.ends.get(trace, end))

    def versions(self, span: str, trace: str) -> tuple[list[str], str]:
        """Return those of the names ID, ID~2 and so on that may be this trace's, and the first that is free."""
        count = self._numbered.get(span, 0)
        while (name := f"{span}~{count + 1}" if count else span) in self.names:
            self._versions.setdefault((self.spans[name].trace if name in self.spans else None, span), []).append(name)
            self._numbered[span] = count = count + 1
        taken = [*self._versions.get((trace, span), ()), *self._versions.get((None, span), ())] if count else []
        return taken, name

    def is_of_another_trace(self, name: str, trace: str) -> bool:
        return name in self.spans and self.spans[name].trace not in (None, trace)

    def has_span(self, name: str, operation: Operation, clean: Cleaner) -> bool:
        """Tell whether a span has nothing that the run lacks, with `name` for its record. Removed text matches any."""
        if (recorded := self.spans.get(name)) is None:
            return self._lacks_text
        said, operation = recorded.said, operation.cleaned(clean)
        identity = {"start": operation.start, "end": operation.end, "parent": operation.parent}
        if any(said.get(field) != value for field, value in clean(identity).items()):
            return False
        if recorded.trace is None:  # the first release read spans otherwise, so their texts cannot be compared
            return True
        is_same = (recorded.error or said.get(clean.text("error"))) == operation.error
        is_same = is_same and _is_within({clean.text("span"): operation.name, **operation.details}, said)
        return is_same and self.has_values(operation)

    def has_values(self, operation: Operation) -> bool:
        self._values.update(values_in(self._unsearched))
        self._unsearched.clear()
        return self._lacks_text or self._values.issuperset(
            chain(words_of([*operation.context, *operation.output]), values_in(operation.data))
        )
