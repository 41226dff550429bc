"""A run's outcome, on whose word it is that, and what it replaced."""

from collections.abc import Iterator, Sequence
from typing import Any

from ledger.errors import InputError
from ledger.lineage.caveats import Answer, Caveat, Code, rules_out
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.lineage.walk import require_links
from ledger.records.outcomes import outcomes_in
from ledger.records.view import Assurance, Entry

Outcomes = Sequence[tuple[Entry, Entry]]  # as `outcomes_in` yields them


class RunOutcome(Recorded, Answer):
    """The decision that was last made its run's outcome.

    Attributes:
        mark: The operator's record that made it so, or None if its agent signed it as the outcome.
        word: On whose word it is the outcome: "pinned", "operator" or "importer".
        replaced: The decisions that were the outcome before it, oldest first.
    """

    def __init__(self, source: Source, outcomes: Outcomes) -> None:
        view, (decision, made_by) = source.view, outcomes[-1]
        super().__init__(view, decision)
        is_marked = not _is_signed(outcomes)
        self.mark = Recorded(view, made_by) if is_marked else None
        self.word: Assurance = "operator" if is_marked else source.assurance(decision)
        earlier = {each.hash: each for each, _ in outcomes if each.hash != decision.hash}
        self.replaced = [Recorded(view, each) for each in earlier.values()]
        self.warnings = [*source.warnings(self.run, Code.MISSING_RECORDS), *replacement(outcomes)]
        if is_marked:
            words = f"That {self.name!r} is the outcome is the operator's word: no agent signed it as such."
            self.warnings.append(Caveat(Code.MARKED_OUTCOME, words, [self.run]))

    def as_json(self) -> dict[str, Any]:
        replaced = [each.brief() for each in self.replaced]
        return {**super().as_json(), "word": self.word, "replaced": replaced, **self.limits_json()}


def _is_signed(outcomes: Outcomes) -> bool:
    """Tell whether the last outcome is also the last that an agent declared."""
    declared = [decision.hash for decision, made_by in outcomes if made_by is decision]
    return declared[-1:] == [outcomes[-1][0].hash]


def replacement(outcomes: Outcomes) -> Iterator[Caveat]:
    """Warn if the operator has put another outcome in the place of an agent's own."""
    declared = [decision.record for decision, made_by in outcomes if made_by is decision]
    if declared and not _is_signed(outcomes):
        words = (
            f"The operator marked {outcomes[-1][0].record.name!r} as the outcome, and so replaced "
            f"{declared[-1].name!r}, which agent {declared[-1].agent!r} recorded as the outcome."
        )
        yield Caveat(Code.REPLACED_OUTCOME, words, [declared[-1].run])


def outcome_of(source: Source, run: str) -> RunOutcome | None:
    view = source.view
    view.require_run(run)
    require_links(view)
    if outcomes := list(outcomes_in(view, view.run_entries(run))):
        return RunOutcome(source, outcomes)
    if not rules_out(view, Code.MISSING_RECORDS, run):  # None could carry no warning
        raise InputError(f"this proof shows no outcome of run {run!r}; ask for a proof of the whole run with its seal")
    return None
