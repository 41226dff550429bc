"""What an answer warns of. Text, JSON, CSV, the page and Python all give the same `Caveat` values.

"No", "none", "complete" and PROCEED hold only if the source has all that could say otherwise. So each question names
the omissions that could change its answer, and `could_be_missing` alone decides which of them the source rules out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct

from ledger.lineage.phrases import listed
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.reasoning import Decision
from ledger.records.view import Entry, LogView

Item = TypeVar("Item")


class Code(StrEnum):
    """The kind of a warning. docs/warnings.md says what each means and what removes it."""

    # What a proof could leave out.
    MISSING_RECORDS = auto()
    MISSING_NOTICES = auto()
    MISSING_DEPENDANTS = auto()
    MISSING_RUNS = auto()
    UNCHECKED_RULES = auto()
    # The first line of a verification.
    ABSENT_TEXTS = auto()
    MALFORMED_TEXTS = auto()
    NO_SEAL = auto()
    NEWER_THAN_CHECKPOINT = auto()
    UNPINNED = auto()
    UNWITNESSED = auto()
    LATER_RECORDS = auto()
    UNSTAMPED = auto()
    RESTORED = auto()
    UNDESTROYED = auto()
    NOT_READ_AGAIN = auto()
    REPLACED_LOG = auto()
    # What the records themselves leave open.
    CONTINUED = auto()
    ANSWERED_ELSEWHERE = auto()
    MARKED_OUTCOME = auto()
    REPLACED_OUTCOME = auto()
    NO_DISCOURSE = auto()
    UNREAD_TEXTS = auto()
    MENTIONED_SOURCE = auto()
    GAPS = auto()
    INFERRED_LINKS = auto()
    INFERRED_REVISIONS = auto()
    SHOWN_EVIDENCE = auto()
    OPERATORS_WORD = auto()
    NOT_JUDGED = auto()


_FIRST_LINE = frozenset(
    {Code.ABSENT_TEXTS, Code.MALFORMED_TEXTS, Code.NO_SEAL, Code.NEWER_THAN_CHECKPOINT, Code.UNPINNED}
    | {Code.UNWITNESSED, Code.UNSTAMPED, Code.RESTORED, Code.UNDESTROYED, Code.NOT_READ_AGAIN}
    | {Code.LATER_RECORDS, Code.REPLACED_LOG}
)


class Caveat(str):
    """One warning: its words, with its `code` and the `runs` that it is about."""

    code: Code
    runs: tuple[str, ...]

    def __new__(cls, code: Code, words: str, runs: Iterable[str] = ()) -> Self:
        caveat = super().__new__(cls, words)
        caveat.code, caveat.runs = code, tuple(runs)
        return caveat

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, str(self), self.runs


def rules_out(view: LogView, omission: Code, run: str | None) -> bool:
    """Tell whether the view shows that nothing of this kind was left out about `run`."""
    if view.complete:
        return True
    vouched, is_whole = view.vouched, view.holds_whole(run or "")
    if omission is Code.MISSING_RECORDS:
        return is_whole and bool(vouched or view.seal(run or ""))
    if vouched is None:
        return False
    if omission is Code.MISSING_DEPENDANTS:
        return is_whole and not vouched.resting
    return omission is Code.UNCHECKED_RULES or (omission is Code.MISSING_NOTICES and run is not None)


def could_be_missing(view: LogView, run: str | None, *omissions: Code) -> list[Caveat]:
    """Return a warning for each of `omissions` that the view does not rule out, about `run` or about any run."""
    about = [] if run is None else [run]
    return [Caveat(each, _words(view, each, run), about) for each in omissions if not rules_out(view, each, run)]


def _words(view: LogView, omission: Code, run: str | None) -> str:
    the_run = "a run" if run is None else f"run {run!r}"
    if omission is Code.MISSING_RECORDS and run is None and view.vouched and view.holds_whole(view.vouched.run):
        return f"This proof has all of run {view.vouched.run!r}, and of other runs only what bears on it."
    if omission is Code.MISSING_RECORDS:
        no_seal = "" if run is None or view.seal(run) else ", and there is no seal in it"
        return (
            f"This proof may lack the rest of {the_run}{no_seal}. An edit, a later outcome or a dissent may be "
            "missing: ask for a proof of the whole run with its seal."
        )
    if view.vouched and omission is Code.MISSING_NOTICES:
        return "This proof has every notice that bears on its records. It takes an audit to list those about others."
    if view.vouched and run is not None and view.holds_whole(run):
        return (
            f"Records in {listed(view.vouched.resting)} rest on {the_run}. This proof has those that link to it, "
            "and not what rests on them in turn: ask there too."
        )
    claim = {
        Code.MISSING_NOTICES: "that no quarantine was left out, nor a legal hold, revocation, erasure or compression",
        Code.MISSING_DEPENDANTS: f"that no other run continues {the_run}, answers it or rests on it",
        Code.MISSING_RUNS: "which other runs the log has",
        Code.UNCHECKED_RULES: f"that each name is unique in {the_run}, or that the run has one seal, which matches it",
    }[omission]
    if view.vouched or omission is Code.MISSING_RUNS:
        return f"This proof cannot show {claim}: that takes an audit of the whole log."
    return f"A proof cannot show {claim}: that takes an audit of the whole log, or a monitor."


def link_doubts(entries: Sequence[Entry]) -> Iterator[Caveat]:
    """Say where the links of `entries` mean less than that their agents relied on the targets."""
    records = [entry.record for entry in entries]
    if any(isinstance(record, Contribution) and record.inferred for record in records):
        yield Caveat(Code.INFERRED_LINKS, "An adapter or an importer inferred links that the agents did not declare.")
    if any(type(record) is Decision and record.shown for record in records):
        yield Caveat(
            Code.SHOWN_EVIDENCE, "A decision bound all that its agent was shown, which may be more than it relied on."
        )


def warnings_json(warnings: Sequence[Caveat]) -> dict[str, Any]:
    return {"warnings": list(map(str, warnings)), "warning_codes": [each.code.value for each in warnings]}


class Answer:
    """What every answer has: `warnings`, which say what could be missing and on whose word it stands."""

    __slots__ = ()
    warnings: list[Caveat]

    @property
    def not_shown(self) -> list[Caveat]:
        """The warnings, but for those that the first line of the verification gave."""
        return [each for each in self.warnings if each.code not in _FIRST_LINE]

    @property
    def continued_in(self) -> list[str]:
        """The runs that are known to continue the one that was asked about."""
        return [run for each in self.warnings if each.code is Code.CONTINUED for run in each.runs]

    def limits_json(self) -> dict[str, Any]:
        """Return the keys that the JSON of every answer has."""
        not_shown = list(map(str, self.not_shown))
        return {**warnings_json(self.warnings), "not_shown": not_shown, "continued_in": self.continued_in}


class Result(Struct, Answer, dict=True):
    """An answer with fields. Its `warnings` are not among them, so it is equal from every source that agrees."""

    def warning_of(self, warnings: list[Caveat]) -> Self:
        self.warnings = warnings
        return self


class Listing(list[Item], Answer, Generic[Item]):
    """An answer that is a list. Warnings that cost more than the list are given as a function, and found on demand."""

    def __init__(self, items: Iterable[Item], warnings: list[Caveat] | Callable[[], list[Caveat]]) -> None:
        super().__init__(items)
        self._warnings = warnings

    @cached_property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        return self._warnings() if callable(self._warnings) else self._warnings
