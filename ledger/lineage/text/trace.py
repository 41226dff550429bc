"""Where did this come from? For each value and passage in a record, the earliest record behind it that holds it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, Result, link_doubts
from ledger.lineage.recorded import Recorded, RelationName
from ledger.lineage.source import Source, require_links
from ledger.lineage.text.folding import PASSAGE_WORDS, Folded, Span, fold, shingles
from ledger.lineage.text.origins import Holders, Origins, lowest
from ledger.lineage.text.statements import Passages, Sought, StatedValues, Text
from ledger.lineage.text.texts import (
    Behind,
    Read,
    ValueStatus,
    facts_of,
    is_code,
    is_said,
    is_stand_in,
    read_texts,
    status_of,
    with_ancestry,
)
from ledger.lineage.text.values import Kind, Meaning, Meanings
from ledger.records.graph import upstream
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.reasoning import CITABLE, Decision
from ledger.records.view import Entry, LogView

_SHORTEST_PASSAGE = 12  # characters, for scripts in which each one counts as a word
_QUOTATION = re.compile(
    r'"[^"\n]*"|\u201c[^\u201c\u201d\n]*\u201d|\u300c[^\u300c\u300d\n]*\u300d|\xab[^\xab\xbb\n]*\xbb'
)


class Occurrence(Struct, frozen=True, gc=False):
    """One place where a value stands. `span` counts characters of the `field` as `ledger show` prints it.

    `unshown` says that this model call repeats a value that was not in its own context, though it is further back.
    """

    record: Recorded
    field: str
    span: Span
    unshown: bool = False

    def as_json(self) -> dict[str, Any]:
        record = self.record
        place = {"field": self.field, "span": self.span, "unshown": self.unshown}
        return {"run": record.run, "name": record.name, "agent": record.agent, **place}


class Value(Struct, gc=False):
    """A value as it was first written among the traced records, with where it comes from.

    `status` is "evidence" if `first` is a person's, a tool's or a document, "model" if a model stated it first, and
    "unknown" if it may come from a text that is absent. `passed_on_by` are the agents who repeated it, in order.
    """

    value: str
    kind: Kind
    status: ValueStatus
    first: Recorded
    passed_on_by: list[str | None]
    occurrences: list[Occurrence]

    @property
    def shown(self) -> list[Recorded]:
        """What the author of `first` had been shown, or cited."""
        relations: list[RelationName] = ["evidence", "derived_from", "revises", "trigger", "responding_to"]
        return sorted({each for name in relations for each in self.first.linked(name)}, key=attrgetter("index"))

    def as_json(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "kind": self.kind,
            "status": self.status,
            "first": self.first.brief(),
            "passed_on_by": self.passed_on_by,
            "occurrences": [each.as_json() for each in self.occurrences],
        }


class Trace(Result):
    """The `values` of a record or a run, in order. One that has two origins is listed once for each.

    `unread` counts the texts that were absent, or no text.
    """

    values: list[Value]
    unread: int

    def with_status(self, status: ValueStatus) -> list[Value]:
        """Return the values that have this status."""
        return [each for each in self.values if each.status == status]

    def as_json(self) -> dict[str, Any]:
        return {"values": [each.as_json() for each in self.values], "unread": self.unread, **self.limits_json()}


def trace(source: Source, run: str, record: Entry | None, value: object = None) -> Trace:
    """Trace one record, or else all that the agents of `run` said. With `value`, follow only that."""
    view, meanings = source.view, Meanings()
    require_links(view)
    view.require_run(run)
    sought = None if value is None else Sought.of(value, meanings)
    if record is None:
        traced = [
            each for each in view.run_entries(run) if is_said(each) or (sought and each.record.kind == "evidence")
        ]
    elif record.record.kind in CITABLE:
        traced = [record]
    else:
        raise InputError(f"only a contribution has a text to trace, and this is {record}")
    basis = upstream(view, traced)
    tracer = _Tracer(view, meanings, sought)
    values = tracer.follow(basis, traced, with_runtime=record is not None)
    if sought and record is None:  # evidence that holds it is the answer only if no agent said it
        values = [each for each in values if any(is_said(at.record.entry) for at in each.occurrences)] or values
    warnings = source.warnings(run, *(() if record else (Code.MISSING_RECORDS,)))
    if unread := tracer.absent.bit_count():
        words = (
            f"Texts that could not be read (withheld, pruned, erased, unrecorded or no text): {unread:,}. Their own "
            "values are not listed, and another may have stood there first."
        )
        warnings.append(Caveat(Code.UNREAD_TEXTS, words))
    warnings += [each for each in link_doubts(basis) if each.code is Code.INFERRED_LINKS]
    return Trace(values, unread).warning_of(warnings)


class _Tracer:
    """Reads the traced records to learn what to look for, and then all behind them, once, in log order."""

    def __init__(self, view: LogView, meanings: Meanings, sought: Sought | None) -> None:
        self.absent = 0  # as bits, like all sets of records here
        self._view = view
        self._meanings = meanings
        self._sought = sought
        self._records: list[Recorded] = []
        self._statuses: list[ValueStatus] = []
        self._said = 0
        self._said_by: defaultdict[str | None, int] = defaultdict(int)
        self._values: dict[tuple[str, int], Value] = {}
        self._carriers: defaultdict[tuple[str, int], int] = defaultdict(int)  # as bits from the origin

    def follow(self, basis: Sequence[Entry], traced: Sequence[Entry], with_runtime: bool) -> list[Value]:
        statements: dict[int, tuple[StatedValues, Read]] = {}
        for entry, read in zip(traced, read_texts(self._view, traced), strict=True):
            if read and (with_runtime or facts_of(read[1]).get("mapped") != "handoff"):
                statements[entry.index] = StatedValues(Text(*read, is_said(entry)), self._meanings, self._sought), read
        stated = [each[0] for each in statements.values()]
        self._names = {fold(agent) for agent in {entry.record.agent for entry in basis} if agent}
        self._codes = {meaning.key for each in stated for meaning, _ in each.codes}
        keys = (key for each in stated for meaning, _ in each.values for key in (meaning.key, meaning.or_else) if key)
        self._origins = Origins(chain(keys, *(each.shingles for each in stated)))
        self._repeated = Passages(each.words for each in stated)
        del stated
        unstated = [entry for entry in basis if entry.index not in statements and entry.record.kind != "set"]
        others = read_texts(self._view, unstated)
        for number, entry, behind in with_ancestry(basis):
            statement, read = statements.pop(entry.index, None) or (None, next(others))
            self._records.append(Recorded(self._view, entry))
            if read:
                self._read(number, entry, behind, statement, *read)
            else:
                self.absent |= 1 << number
                self._statuses.append("unknown")
        for key, value in self._values.items():
            value.passed_on_by = self._agents(self._carriers[key], key[1])
        return list(self._values.values())

    def _read(
        self, number: int, entry: Entry, behind: Behind, statement: StatedValues | None, content: Any, details: Any
    ) -> None:
        record = entry.record
        is_call = type(record) is Decision and record.shown
        self._statuses.append(
            "unknown" if self.absent and self.absent & _inputs(entry, details, behind) else status_of(entry, details)
        )
        if is_call or (is_said(entry) and not is_code(entry) and not is_stand_in(entry)):
            self._said |= 1 << number
            self._said_by[record.agent] |= 1 << number
        is_wanted = self._origins.holders.__contains__
        if statement is None:
            if keys := list(filter(is_wanted, self._held_by(Text(content, details, is_said(entry))))):
                self._origins.advance(number, keys, behind, is_call)
            return
        held = {key for meaning, _ in statement.values for key in meaning.holds if is_wanted(key)}
        held.update(self._codes.intersection(statement.words) if self._codes else ())
        groups = self._origins.advance(number, [*statement.shingles, *held], behind, is_call)
        found = [
            (span, meaning.kind, meaning.key, self._holders_of(meaning))
            for meaning, span in statement.values
            if self._sought or meaning.kind != "identifier" or meaning.key not in self._names
        ]
        if statement.shingles:
            found += self._passages(number, statement, groups[: len(statement.shingles)], isinstance(content, str))
        found.sort(key=lambda each: each[0][0])
        knows_context = is_call and isinstance(record, Contribution) and not record.inferred
        for span, kind, key, group in found:
            self._note(number, statement.text, span, kind, key, group, knows_context)

    def _holders_of(self, meaning: Meaning) -> Holders:
        own = self._origins.holders[meaning.key]
        return min(own, self._origins.holders[meaning.or_else], key=attrgetter("origin")) if meaning.or_else else own

    def _held_by(self, text: Text) -> Iterator[Hashable]:
        if self._sought:
            return iter(self._sought.keys_in(text, self._meanings))
        words = text.words() if self._repeated or self._codes else []
        codes = self._codes.intersection(words) if self._codes else ()
        return chain(self._meanings.held_by(text), codes, self._repeated.shingles_in(words))

    def _passages(
        self, number: int, statement: StatedValues, groups: list[Holders], is_prose: bool
    ) -> Iterator[tuple[Span, Kind, str, Holders]]:
        """Yield what the record repeats from others, and its quotations that nothing behind it has."""
        text, agent, first = statement.text, self._records[number].agent, 0
        for origin, run in groupby(groups, attrgetter("origin")):
            shared = list(run)
            last = first + len(shared) + PASSAGE_WORDS - 2
            is_own = origin == number or (self._statuses[origin] == "model" and self._records[origin].agent == agent)
            if not (is_own or self._is_seam(groups, first, len(shared))):
                span = text.span_of_words(first, last)
                if span[1] - span[0] >= _SHORTEST_PASSAGE:
                    yield span, "passage", " ".join(statement.words[first : last + 1]), shared[len(shared) // 2]
            first += len(shared)
        if is_prose and not text.text.lstrip().startswith(("{", "[", "```")):
            yield from self._unsourced_quotations(number, text)

    def _is_seam(self, groups: list[Holders], first: int, count: int) -> bool:
        """Tell whether these shingles only span the place where code put an earlier text beside other words."""
        origin = groups[first].origin
        if count >= PASSAGE_WORDS or not is_code(self._records[origin].entry):
            return False
        return any(each.origin < origin for each in groups[max(0, first - 1) : first + count + 1])

    def _unsourced_quotations(self, number: int, text: Text) -> Iterator[tuple[Span, Kind, str, Holders]]:
        for quoted in _QUOTATION.finditer(text.recorded):
            if len(quoted[0]) < _SHORTEST_PASSAGE + 2 or (quoted[0].isascii() and quoted[0].count(" ") < 4):
                continue
            words = Folded(quoted[0]).words()
            groups = filter(None, map(self._origins.holders.get, shingles(words)))
            if own := next((group for group in groups if group.origin == number), None):
                yield (quoted.start() + 1, quoted.end() - 1), "passage", " ".join(words), own

    def _note(
        self, number: int, text: Text, span: Span, kind: Kind, key: str, group: Holders, knows_context: bool
    ) -> None:
        origin = group.origin
        if (value := self._values.get((key, origin))) is None:
            written = text.recorded[span[0] : span[1]]
            value = Value(written, kind, self._statuses[origin], self._records[origin], [], [])
            self._values[key, origin] = value
        if origin != number:
            self._carriers[key, origin] |= (group.behind >> origin - group.start) | 1 << number - origin
        unshown = knows_context and origin != number and not group.is_cited
        value.occurrences.append(Occurrence(self._records[number], *text.place(span), unshown))

    def _agents(self, carriers: int, origin: int) -> list[str | None]:
        """Return who said the records in `carriers`, but for the origin itself."""
        agents = []
        carriers = carriers and carriers & ~1 & (self._said >> origin)
        while carriers:
            agents.append(agent := self._records[origin + lowest(carriers)].agent)
            carriers &= ~(self._said_by[agent] >> origin)
        return agents


def _inputs(entry: Entry, details: dict[str, Any], behind: Behind) -> int:
    """Return the records from which this one could have taken a value that no readable record holds."""
    record = entry.record
    assert isinstance(record, Contribution)
    if is_said(entry):
        return behind.seen if type(record) is Decision and record.shown else behind.all
    # A tool knows only what it was called with. Text that code assembled may quote anything before it.
    return behind.all if record.inferred and facts_of(details).get("role") != "tool" else behind.cited
