"""What an import understood of its input."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ledger.records.kinds.base import Contribution, Record


class Imported(NamedTuple):
    """The result of an import: what it added, and what it understood."""

    format: str
    """What the input held: "events", "transcript" or "trace"."""
    records: int
    """The number of leaves added, signatures and keys included."""
    runs: list[str]
    """The runs that the input names, whether or not they gained a record."""
    notes: tuple[str, ...] = ()
    """What was left out, or left open."""
    agents: tuple[str, ...] = ()
    """The agents of its records."""
    model_calls: int = 0
    """The number of model calls. Events do not say which of them are such calls."""
    decisions: int = 0
    """The number of decisions, new or not."""
    gaps: int = 0
    """The number of gaps, new or not."""
    guesses: Mapping[str, int] = {}
    """What was guessed, and how often."""
    unread: Mapping[str, int] = {}
    """What was stored without being understood, and how often."""
    warnings: tuple[str, ...] = ()
    """Why answers about these runs may mislead."""


def sum_of(results: Sequence[Imported]) -> Imported:
    """Return the result of several imports together."""
    return Imported(
        ", ".join(dict.fromkeys(result.format for result in results)),
        sum(result.records for result in results),
        list(dict.fromkeys(run for result in results for run in result.runs)),
        tuple(note for result in results for note in result.notes),
        tuple(dict.fromkeys(agent for result in results for agent in result.agents)),
        sum(result.model_calls for result in results),
        sum(result.decisions for result in results),
        sum(result.gaps for result in results),
        dict(sum((Counter(result.guesses) for result in results), Counter())),
        dict(sum((Counter(result.unread) for result in results), Counter())),
        tuple(warning for result in results for warning in result.warnings),
    )


class ImportCounts:
    """What an importer finds while it drafts. The keys of `guesses` and `unread` are phrases for the user."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start over, as a commit may."""
        self.agents: dict[str, None] = {}
        self.model_calls = self.decisions = self.gaps = 0
        self.guesses: Counter[str] = Counter()
        self.unread: Counter[str] = Counter()
        self.runs: dict[str, None] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def count(self, records: Iterable[Record]) -> None:
        """Count the records' agents, decisions and gaps. The importer counts the rest."""
        for record in records:
            if isinstance(record, Contribution):
                if record.agent is not None:
                    self.agents[record.agent] = None
                self.decisions += record.kind == "decision"
                self.gaps += record.kind == "gap"

    def result(self, format: str, records: int) -> Imported:
        warnings = list(self.warnings)
        if self.model_calls and not self.decisions:
            warnings.append("It has model calls, but no decision was recorded, so no run has an outcome to question.")
        found = self.model_calls, self.decisions, self.gaps, dict(self.guesses), dict(self.unread)
        return Imported(
            format, records, list(self.runs), tuple(self.notes), tuple(self.agents), *found, tuple(warnings)
        )
