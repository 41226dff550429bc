"""What an import understood of its input."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ledger.records.kinds.base import Contribution, Record


class Imported(NamedTuple):
    """The result of an import: what it added, and what it understood."""

    format: str  # "events", "transcript" or "trace"
    records: int  # leaves added, with signatures and keys
    runs: list[str]  # all that the input names, whether or not they gained a record
    notes: tuple[str, ...] = ()  # what the user should be told
    agents: tuple[str, ...] = ()
    model_calls: int = 0
    decisions: int = 0
    gaps: int = 0
    guesses: Mapping[str, int] = {}  # what was guessed, and how often
    unread: Mapping[str, int] = {}  # what was kept as it came, and how often
    warnings: tuple[str, ...] = ()  # why answers about these runs may mislead


def sum_of(results: Sequence[Imported]) -> Imported:
    """Return the result of several imports together."""
    guesses: Counter[str] = Counter()
    unread: Counter[str] = Counter()
    for result in results:
        guesses.update(result.guesses)
        unread.update(result.unread)
    return Imported(
        ", ".join(dict.fromkeys(result.format for result in results)),
        sum(result.records for result in results),
        list(dict.fromkeys(run for result in results for run in result.runs)),
        tuple(note for result in results for note in result.notes),
        tuple(dict.fromkeys(agent for result in results for agent in result.agents)),
        sum(result.model_calls for result in results),
        sum(result.decisions for result in results),
        sum(result.gaps for result in results),
        dict(guesses),
        dict(unread),
        tuple(warning for result in results for warning in result.warnings),
    )


class Tally:
    """Counts while an importer drafts. The keys of `guesses` and `unread` are phrases for the user."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start over, as a commit may."""
        self.agents: dict[str, None] = {}
        self.model_calls = self.decisions = self.gaps = 0
        self.guesses: Counter[str] = Counter()
        self.unread: Counter[str] = Counter()
        self.warnings: list[str] = []

    def count(self, record: Record) -> None:
        """Count a record's agent, and the record if it is a decision or a gap. The importer counts the rest."""
        if isinstance(record, Contribution):
            if record.agent is not None:
                self.agents[record.agent] = None
            self.decisions += record.kind == "decision"
            self.gaps += record.kind == "gap"

    def result(self, format: str, records: int, runs: list[str], notes: Iterable[str] = ()) -> Imported:
        warnings = list(self.warnings)
        if self.model_calls and not self.decisions:
            warnings.append("It has model calls, but no decision was recorded, so no run has an outcome to question.")
        counts = self.model_calls, self.decisions, self.gaps, dict(self.guesses), dict(self.unread)
        return Imported(format, records, runs, tuple(notes), tuple(self.agents), *counts, tuple(warnings))
