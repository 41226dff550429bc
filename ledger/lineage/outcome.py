"""A run's outcome, on whose word it is that, and what it replaced."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ledger.errors import InputError
from ledger.lineage.caveats import Answer, Caveat, Code, rules_out
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source, require_links, unpinned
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
        self.warnings = [*source.warnings(self.run, Code.MISSING_RECORDS), *replacement(outcomes, source.assurance)]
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


def _can_withdraw(new: Entry, old: Entry, assurance: Callable[[Entry], Assurance]) -> bool:
    """Tell whether one declared outcome may take the place of another that is before it in the log.

    The operator chooses the log's order, and can record under any name. So a pinned agent's outcome gives way only
    to one that a pinned agent signed, with a time that is no earlier.
    """
    return assurance(old) != "pinned" or (assurance(new) == "pinned" and new.record.time >= old.record.time)


def overruled(outcomes: Outcomes, assurance: Callable[[Entry], Assurance] = unpinned) -> list[Entry]:
    """Return the decisions that an agent declared as its run's outcome, and did not itself withdraw, but the last."""
    final = {decision.record.run: decision.hash for decision, _ in outcomes}
    declared: dict[tuple[str, str | None], list[Entry]] = {}
    for decision, made_by in outcomes:
        if made_by is decision:
            own = declared.setdefault((decision.record.run, decision.record.agent), [])
            while own and _can_withdraw(decision, own[-1], assurance):
                own.pop()
            own.append(decision)
    return [each for own in declared.values() for each in own if each.hash != final[each.record.run]]


def not_withdrawn(outcomes: Outcomes, assurance: Callable[[Entry], Assurance]) -> list[Entry]:
    """Return the replaced outcomes of pinned agents that still count. A mark of the operator's withdraws none."""
    pinned = [each for each in overruled(outcomes, assurance) if assurance(each) == "pinned"]
    if pinned and _is_signed(outcomes):
        return [each for each in pinned if not _can_withdraw(outcomes[-1][0], each, assurance)]
    return pinned


def replacement(outcomes: Outcomes, assurance: Callable[[Entry], Assurance] = unpinned) -> Iterator[Caveat]:
    """Warn of each outcome that the operator or another agent has put in the place of an agent's own."""
    final = {decision.record.run: (decision, made_by) for decision, made_by in outcomes}
    for entry in overruled(outcomes, assurance):
        old, (new, made_by) = entry.record, final[entry.record.run]
        who = f"Agent {new.record.agent!r} recorded" if made_by is new else "The operator marked"
        key = " with its pinned key" if assurance(entry) == "pinned" else ""
        words = (
            f"{who} {new.record.name!r} as the outcome, and so replaced {old.name!r}, which agent {old.agent!r} "
            f"recorded as the outcome{key}."
        )
        if key and made_by is new and new.record.time < old.time:
            words += f" By the times that they were signed with, {old.name!r} is the later of the two."
        yield Caveat(Code.REPLACED_OUTCOME, words, [old.run])


def outcome_of(source: Source, run: str) -> RunOutcome | None:
    view = source.view
    view.require_run(run)
    require_links(view)
    if outcomes := list(outcomes_in(view, view.run_entries(run))):
        return RunOutcome(source, outcomes)
    if not rules_out(view, Code.MISSING_RECORDS, run):  # None could carry no warning
        raise InputError(f"this proof shows no outcome of run {run!r}; ask for a proof of the whole run with its seal")
    return None
