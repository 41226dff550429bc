"""Drafts whole traces, or the late parts of them, into runs that may have some of their spans already."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import cast

from msgspec.structs import replace

from ledger.errors import ConflictError, InputError
from ledger.importers.summary import ImportCounts
from ledger.importers.traces.conventions import KIND
from ledger.importers.traces.dedupe import SpanState
from ledger.importers.traces.layouts.fields import UNKNOWN_KIND
from ledger.importers.traces.operation import Operation
from ledger.importers.traces.recording import Recording
from ledger.importers.traces.tree import Node, Tree
from ledger.limits import MAX_SPAN_VERSIONS
from ledger.lineage.late_spans import LATE_SPANS
from ledger.mapping.mapper import APPLICATION, Mapper
from ledger.mapping.redact import Redact
from ledger.recording.handle import Handle
from ledger.records.view import LogView

_LATE = "Span {} came after its trace was mapped, so the records that used its work may lack a link to it."
_SOME_LATE = "Spans came after a later part of their trace was mapped, so earlier records may lack links to them."
_NAMES_OF_A_MODEL = ("gen_ai.request.model", "llm.model_name", "ai.model.id")


class RunDrafts:
    """One run's mapper and what it has drafted. It takes drafts as committed, so it serves again only if they were."""

    def __init__(self, run: str, redact: Redact | None = None) -> None:
        self.handles: list[Handle] = []
        self.mapper = Mapper(run, self.handles.append, imported=True, redact=redact, state=SpanState)

    @property
    def state(self) -> SpanState:
        return cast(SpanState, self.mapper.state)

    def name_for(self, operation: Operation) -> tuple[str, bool]:
        """Return the name of the record that a span repeats and True, or the first free one of ID, ID~2 and so on."""
        taken, free = self.state.versions(operation.id, operation.trace)
        for name in taken:
            if self.state.has_span(name, operation, self.mapper.clean):
                return name, True
        if len(taken) >= MAX_SPAN_VERSIONS:
            raise _too_many_versions(operation)
        return free, False

    def repeated(self, operation: Operation) -> str | None:
        """Return the name of the record that has all of a span or of a log record."""
        if operation.role != "log":
            name, is_repeat = self.name_for(operation)
            return name if is_repeat else None
        names = (operation.id, *self.state.children.get((operation.trace, operation.id), ()))
        found = next((name for name in names if name in self.state.names), None)
        return found if found and self.state.has_values(operation) else None

    def is_late(self, operation: Operation) -> bool:
        """Tell whether the run has a span of the same trace that may have used this new one's work."""
        return operation.end <= self.state.ends.get(operation.trace, -inf)

    def mark_late(self, counts: ImportCounts) -> None:
        """Have every answer about the run warn that links may be missing."""
        run = self.mapper.run
        if self.state.names.get(LATE_SPANS) != run:
            self.state.names.pop(LATE_SPANS, None)  # a continuation needs its own
            self.mapper.evidence(APPLICATION, _SOME_LATE, source="span", name=LATE_SPANS, mapped="late")
        counts.warnings.append(f"Run {run}: {_SOME_LATE}")


class DraftedRuns:
    """The runs that one commit adds to. `remembered` has those of earlier commits. With no view all are empty."""

    def __init__(
        self, view: LogView | None, redact: Redact | None, remembered: dict[str, RunDrafts] | None = None
    ) -> None:
        self.used: dict[str, RunDrafts] = {}
        self._touched: dict[str, RunDrafts] = {}  # since the last `take`
        self._view, self._redact, self._remembered = view, redact, {} if remembered is None else remembered

    def __getitem__(self, run: str) -> RunDrafts:
        if run not in self.used:
            self.used[run] = self._remembered.pop(run) if run in self._remembered else RunDrafts(run, self._redact)
            if self._view is not None:
                self.used[run].mapper.catch_up(self._view)
        return self._touched.setdefault(run, self.used[run])

    def take(self) -> list[Handle]:
        """Return what was drafted since the last call."""
        handles = []
        for drafts in self._touched.values():
            handles += drafts.handles
            drafts.handles.clear()
        self._touched.clear()
        return handles


def _too_many_versions(operation: Operation) -> InputError:
    return InputError(f"more than {MAX_SPAN_VERSIONS} different spans have the id {operation.id}")


def distinct(operations: Sequence[Operation]) -> list[Operation]:
    """Drop exact repeats of spans, and give the other spans of one id the ids ID~2, ID~3 and so on."""
    versions: dict[str, list[Operation]] = {}
    for operation in (each for each in operations if each.role != "log"):
        known = versions.setdefault(operation.id, [])
        if not any(each == operation or repr(each) == repr(operation) for each in known):  # NaN equals nothing
            known.append(operation)
            if len(known) > MAX_SPAN_VERSIONS:
                raise _too_many_versions(operation)
    return [
        replace(each, id=f"{each.id}~{number}") if number > 1 else each
        for known in versions.values()
        for number, each in enumerate(known, 1)
    ] + [each for each in operations if each.role == "log"]


def _may_be_a_call(operation: Operation) -> bool:
    attributes = operation.details.get("attributes", {})
    if not str(attributes.get(KIND)).startswith(UNKNOWN_KIND) and attributes.keys().isdisjoint(_NAMES_OF_A_MODEL):
        return False
    return "embed" not in f"{attributes.get(KIND)} {attributes.get('gen_ai.operation.name')} {operation.name}".lower()


class TraceDrafts:
    """Drafts those of a trace's spans that are new.

    With `is_file`, a span that a run has with other data is refused: a person can mend a file, and a sender cannot.
    """

    def __init__(self, runs: DraftedRuns, tree: Tree, operations: Sequence[Operation], *, is_file: bool) -> None:
        self.recording = Recording(tree, is_whole=True)
        self._runs, self._tree = runs, tree
        self._add_recorded_relatives(operations)
        self.new = self.planned = tree.plan(operations)
        self.late: list[Node] = []
        self._drafts = {run: runs[run] for run in dict.fromkeys([node.run for node in self.planned])}
        tree.resumes = tree.resumes or any(tree.trace in drafts.state.ends for drafts in self._drafts.values())
        if any(drafts.state.names for drafts in self._drafts.values()):
            self._compare(is_file)
        for node in self.planned:
            self.recording.add(self._drafts[node.run].mapper, node)

    def _compare(self, is_file: bool) -> None:
        """Tell the spans that their runs have from those that are new, and find the late ones."""
        tree = self._tree
        for node in self.planned:
            drafts = self._drafts[node.run]
            node.name, is_repeat = drafts.name_for(node.operation)
            own = node.operation.id
            if is_file and not is_repeat and node.name != own and not drafts.state.is_of_another_trace(own, tree.trace):
                raise ConflictError(
                    f"run {drafts.state.names[own]!r} already has span {own}, with other data or another redaction; "
                    "give this file another name (--name) to keep both"
                )
            node.is_kept = not is_repeat
            tree.resumes = tree.resumes or is_repeat
        self.new = [node for node in self.planned if node.is_kept]
        self.late = [node for node in self.new if self._drafts[node.run].is_late(node.operation)]
        for operation in (node.operation for node in self.late if node.operation.role != "other"):
            operation.missing = [*operation.missing, _LATE.format(operation.id)]

    def _add_recorded_relatives(self, operations: Sequence[Operation]) -> None:
        """Put the recorded parents and children of the spans into the tree."""
        tree, ids = self._tree, {each.id for each in operations}
        runs = [tree.run if tree.is_forced else each.run or tree.run for each in operations]
        states = {run: self._runs[run].state for run in dict.fromkeys(runs)}
        for operation, run in zip(operations, runs, strict=True):
            if not (state := states[run]).spans:
                continue
            parent = state.spans.get(operation.parent or "")
            if parent and operation.parent not in ids and parent.trace in (None, tree.trace):
                role = parent.said.get("role")
                stub = Operation(
                    tree.trace, str(operation.parent), None, "", 0, 0, "other", agent=parent.agent, run=run
                )
                stub.role = role if role in ("agent", "node") else "other"
                tree.know(stub)
            for name in state.children.get((tree.trace, operation.id), ()):
                if name not in ids:
                    tree.know(Operation(tree.trace, name, operation.id, "", 0, 0, "other"))
                    tree.know(operation).children[name] = state.spans[name].holds

    def count(self, counts: ImportCounts) -> None:
        """Say what was understood of all the spans, new or not."""
        for node in self.planned:
            counts.runs[self._drafts[node.run].mapper.state.names.get(node.name, node.run)] = None
            operation = node.operation
            if node.decides:
                counts.model_calls += 1
                if operation.role == "agent":
                    counts.guesses["what an agent was shown, where its model calls have no spans"] += 1
                if not node.named:
                    counts.guesses["the agent of a model call, from its service or its model"] += 1
            elif operation.role == "other":
                counts.unread["spans that are no call, tool or agent"] += 1
                if not node.holds and _may_be_a_call(operation):
                    counts.model_calls += 1
                    counts.unread["spans that may be model calls, of a kind or convention that is not read"] += 1
            if operation.context and (unknown := [each.role for each in operation.context].count("unknown")):
                counts.unread["messages whose speaker is not known"] += unknown
