"""Finds runs, and sums each up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, TypedDict

from msgspec import Struct

from ledger.errors import InputError
from ledger.lineage.caveats import Answer, Caveat, Code, rules_out
from ledger.lineage.reading import unsearched
from ledger.lineage.recorded import Recorded
from ledger.lineage.selection import MetadataFilter, Moment, Selection
from ledger.lineage.source import Source
from ledger.records.graph import continued
from ledger.records.kinds.base import Contribution
from ledger.records.outcomes import outcomes_in
from ledger.records.view import Entry, LogView
from ledger.util.times import time_of

# As LangGraph and the Agents SDK, OpenTelemetry's conventions and tracing vendors call it.
_THREAD_KEYS = ("thread_id", "conversation.id", "conversation_id", "session.id", "session_id", "sessionId")
_READ_IN_VAIN = 2_000  # records; after so many, one search of the log is quicker than reading run after run


class RunCriteria(TypedDict, total=False):
    """What runs can be selected by."""

    sealed: bool | None
    subject: str | None
    agent: str | None
    where: Mapping[str, Any] | None
    thread: object
    grep: str | None
    name: str | None
    after: Moment | None
    before: Moment | None
    newest_first: bool
    start: int | None


class RunSummary(Struct, frozen=True, kw_only=True):
    """A run at a glance, from its leaves alone."""

    run: str
    number: int  # its place among the source's runs, from 0; in a ledger it never changes
    time: datetime | None  # of its earliest record, on the operator's word
    last_time: datetime | None
    agents: list[str]
    records: int  # as `records(run=...)` lists them
    gaps: int
    sealed: bool
    outcome: Recorded | None
    continues: str | None

    def as_json(self) -> dict[str, Any]:
        return {
            **{field: getattr(self, field) for field in self.__struct_fields__},
            "time": self.time and self.time.isoformat(),
            "last_time": self.last_time and self.last_time.isoformat(),
            "outcome": self.outcome and self.outcome.name,
        }


def sum_up(view: LogView, run: str, number: int) -> RunSummary:
    """Read the run's leaves once, and keep none of them."""
    kinds, agents = Counter[str](), dict[str, None]()
    first = last = 0
    outcome: Entry | None = None
    continues = None
    for entry in view.run_entries(run):
        record = entry.record
        kinds[record.kind] += 1
        first, last = min(first or record.time, record.time or first), max(last, record.time)
        if isinstance(record, Contribution) and record.agent is not None:
            agents[record.agent] = None
        if record.kind == "decision" or (record.kind == "outcome" and view.closed):
            outcome = next((decision for decision, _ in outcomes_in(view, [entry])), outcome)
        elif record.kind == "continuation":
            continues = record.links[0].run
    return RunSummary(
        run=run,
        number=number,
        time=time_of(first),
        last_time=time_of(last),
        agents=list(agents),
        records=kinds.total(),
        gaps=kinds["gap"],
        sealed=bool(kinds["seal"]),
        outcome=Recorded(view, outcome) if outcome else None,
        continues=continues,
    )


class _HasRecord:
    """Tells whether a run has a record that a selection matches.

    A first page of common runs needs no search of the whole log, and a rare run no reading of all the others.
    """

    def __init__(self, view: LogView, selection: Selection) -> None:
        self.selection = selection
        self._view = view
        self._in_vain = 0
        self._found: set[str] | None = None

    def __call__(self, run: str) -> bool:
        view, selection = self._view, self.selection
        if self._found is None and self._in_vain > _READ_IN_VAIN:
            self._found = {entry.record.run for entry in selection.entries(view) if entry.record.name}
        if self._found is not None:
            return run in self._found
        for entry in view.run_entries(run):
            if selection.matches(view, entry):
                return True
            self._in_vain += 1
        return False


class Runs(Iterator[RunSummary], Answer):
    """The runs that meet some criteria, read as they are asked for. Its `warnings` are whole at the end.

    Attributes:
        total: The number of runs in the source, whatever the criteria.
    """

    def __init__(self, source: Source, criteria: RunCriteria) -> None:
        self._source, view = source, source.view
        self._selections: list[Selection] = []
        self._tests: list[Callable[[str], bool]] = []
        self._lacks_secret = False  # to find a thread that was asked for
        names = view.listed_runs()
        self.total = len(names)
        if (part := criteria.get("name")) is not None:
            self._tests.append(lambda run: part.casefold() in run.casefold())
        if (subject := criteria.get("subject")) is not None:
            self._selections.append(selection := Selection(subject=subject))
            self._tests.append(set(selection.subject_runs(view)).__contains__)
        if (sealed := criteria.get("sealed")) is not None:
            unsealed = set(view.unsealed(names))
            self._tests.append(lambda run: (run in unsealed) != sealed)
        self._tests += map(self._has_record, _selections(criteria))
        for label in _labels(criteria.get("where")):
            is_thread = label.keys == ("thread_id",)
            self._tests.append(self._of_thread(label) if is_thread else self._has_record(Selection(label=label)))
        if (thread := criteria.get("thread")) is not None:
            self._tests.append(self._of_thread(MetadataFilter.of(_THREAD_KEYS, str(thread))))
        self._waiting = ((names[number], number) for number in _order(criteria, len(names)))

    def _of_thread(self, label: MetadataFilter) -> Callable[[str], bool]:
        """Adapters keep only a thread's pseudonym: as the run's name, or else in its metadata."""
        own = self._source.run_of and self._source.run_of(label.value)
        self._lacks_secret = not own
        named = set(continued(self._source.view, [own]) if own else ())
        labels = [label, MetadataFilter.of(["thread"], own)] if own else [label]
        tests = [self._has_record(Selection(label=each)) for each in labels]
        return lambda run: run in named or any(test(run) for test in tests)

    def _has_record(self, selection: Selection) -> _HasRecord:
        self._selections.append(selection)
        return _HasRecord(self._source.view, selection)

    def __next__(self) -> RunSummary:
        for run, number in self._waiting:
            if all(test(run) for test in self._tests):
                self._source.view.require_run(run)
                return sum_up(self._source.view, run, number)
        raise StopIteration

    @property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        unread = max((selection.unsearchable for selection in self._selections), default=0)
        view, partial = self._source.view, Code.MISSING_RECORDS
        is_whole = rules_out(view, partial, None) or all(rules_out(view, partial, run) for run in view.listed_runs())
        warnings = self._source.warnings(None, Code.MISSING_RUNS, *(() if is_whole else (partial,)))
        if self._lacks_secret:
            words = "An adapter's runs of this thread may be missing: it takes the ledger's secret to recognise them."
            warnings.append(Caveat(Code.NOT_JUDGED, words))
        return warnings + unsearched(unread)


def _selections(criteria: RunCriteria) -> Iterator[Selection]:
    """Yield one for each criterion that some record of the run must meet, the cheapest first."""
    if unknown := criteria.keys() - RunCriteria.__optional_keys__:
        raise TypeError(f"runs cannot be selected by {min(unknown)!r}")
    if (agent := criteria.get("agent")) is not None:
        yield Selection(agent=agent)
    if (criteria.get("after"), criteria.get("before")) != (None, None):
        yield Selection(after=criteria.get("after"), before=criteria.get("before"))
    if (grep := criteria.get("grep")) is not None:
        yield Selection(grep=grep)


def _labels(where: object) -> list[MetadataFilter]:
    if not isinstance(where := where or {}, Mapping):
        raise InputError(f"`where` maps keys of metadata to their values, and is not {where!r:.80}")
    return [MetadataFilter.of([key], value) for key, value in where.items()]


def _order(criteria: RunCriteria, total: int) -> range:
    start = criteria.get("start")
    if start is not None and not (type(start) is int and start >= 0):
        raise InputError(f"`start` is the number of a run, from 0 on, not {start!r:.80}")
    if criteria.get("newest_first"):
        return range(total - 1 if start is None else min(start, total - 1), -1, -1)
    return range(start or 0, total)


def written_where(where: object) -> list[str]:
    """Write conditions on metadata as KEY=VALUE."""
    pairs = [(key, label.value) for label in _labels(where) for key in label.keys]
    if any("=" in key for key, _ in pairs):
        raise InputError("a key of metadata that has '=' cannot be asked for over HTTP")
    return list(map("=".join, pairs))


def parse_where(pairs: Iterable[str]) -> dict[str, str]:
    """Read conditions that are written as KEY=VALUE."""
    where: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise InputError(f"a condition on metadata is KEY=VALUE, not {pair!r:.80}")
        if where.setdefault(key, value) != value:
            raise InputError(f"the key {key!r:.80} is given twice; ask for one value at a time")
    return where
