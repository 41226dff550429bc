"""Notices that judge contributions: quarantines, and declarations about a chain."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Self

from ledger.errors import InputError
from ledger.records.graph import downstream, upstream
from ledger.records.kinds.base import Contribution, Entry, Notice, Relation, RuleView
from ledger.records.kinds.reasoning import CITABLE
from ledger.records.names import NO_RUN, check_name

REASONING = frozenset({"step", "edit", "decision", "message"})

# A quarantine of a document is one of this agent, who makes no records. Its body names the document.
DOCUMENTS = "(copies of a document)"


class Review(Notice):
    """The operator's word about contributions. Its body says why, and who asked for it."""

    of_run: str = ""
    of_agent: str = ""

    BODY = "always"

    @property
    def about(self) -> str:
        return self.of_run or self.of_agent

    def check(self, view: RuleView) -> None:
        super().check(view)
        if not self.about:
            raise InputError(f"a {self.kind} record must name what it is about")
        if self.of_agent:
            check_name(self.of_agent, "agent's name")


class Quarantine(Review, tag="quarantine"):
    """Marks as faulty the record that it links to, or else all of an agent's, earlier and later, in one run or all."""

    RELATIONS: ClassVar = {"faulty": Relation(CITABLE, most=1)}

    def check(self, view: RuleView) -> None:
        super().check(view)
        if bool(self.links) == bool(self.of_agent):
            raise InputError("a quarantine is of either one record or one agent")
        if self.links and self.links[0].run != self.of_run:
            raise InputError("a quarantine must name the run of the record that it marks")

    @property
    def placing(self) -> str:
        """What the name of a document's quarantine shares with those of the copies that were marked with it."""
        return self.name.removeprefix(self.prefix(self.about)).partition("/")[0]

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        return [notice for notice, _ in quarantines_on(view, entries)]


class Lift(Review, tag="lift"):
    """Ends one quarantine. Its name follows from the quarantine's id, so there is at most one."""

    RELATIONS: ClassVar = {"lifts": Relation(frozenset({"quarantine"}), least=1, most=1)}

    @classmethod
    def of(cls, quarantine: Entry) -> Self:
        lifted = quarantine.record
        assert isinstance(lifted, Quarantine)
        return cls(lifted.of_run, lifted.of_agent, v=1, name=cls.prefix(lifted.about) + quarantine.id)

    def check(self, view: RuleView) -> None:
        due = self.of(view.target(self.links[0]))
        if (self.name, self.of_run, self.of_agent) != (due.name, due.of_run, due.of_agent):
            raise InputError("a lift must be named after the quarantine that it ends, and have the same run and agent")

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        return [lift for entry in entries if type(entry.record) is Quarantine and (lift := lift_of(view, entry))]


def lift_of(view: RuleView, quarantine: Entry) -> Entry | None:
    return view.find(NO_RUN, Lift.of(quarantine).name)


def quarantines_on(view: RuleView, entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
    """Yield each quarantine, lifted or not, that marks some of `entries`, and those that it marks."""
    records = [entry.record for entry in entries]
    topics = {record.run for record in records} | {record.agent for record in records}
    notices = [notice for about in topics if about for notice in view.notices(Quarantine, about)]
    if not notices:
        return
    groups: dict[bytes | tuple[str, str | None], list[Entry]] = {}
    for entry, record in zip(entries, records, strict=True):
        if record.kind in CITABLE:
            for key in (entry.hash, (record.run, record.agent), (NO_RUN, record.agent)):
                groups.setdefault(key, []).append(entry)
    for notice in sorted(notices, key=lambda entry: entry.index):
        mark = notice.record
        assert isinstance(mark, Quarantine)
        if marked := groups.get(mark.links[0].id if mark.links else (mark.of_run, mark.of_agent)):
            yield notice, marked


class Informational(Review, tag="informational"):
    """Declares that no action depends on a run. It is void once a decision derives from the run."""

    def check(self, view: RuleView) -> None:
        super().check(view)
        if self.of_agent:
            raise InputError("only a run can be declared informational")

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        """A void one stays behind, since the proof need not hold the decision that would show it to be void."""
        declared = {run: view.notices(cls, run) for run in {entry.record.run for entry in entries} if run}
        return [notices[0] for run, notices in declared.items() if notices and decision_from(view, run) is None]


def decision_from(view: RuleView, run: str) -> Entry | None:
    """Return the first decision that is in `run` or rests on any of its records."""
    return next((entry for entry in downstream(view, view.run_entries(run)) if entry.record.kind == "decision"), None)


class Rederivation(Review, tag="rederivation"):
    """Declares that other agents reached a conclusion again. No rule reads text, so the guard compares the two."""

    RELATIONS: ClassVar = {
        "original": Relation(REASONING, least=1, most=1),
        "rederived": Relation(REASONING, least=1, most=1),
    }

    def conclusions(self, view: RuleView) -> tuple[Entry, Entry]:
        found = {link.relation: view.target(link) for link in self.links}
        return found["original"], found["rederived"]

    def check(self, view: RuleView) -> None:
        super().check(view)
        original, again = self.conclusions(view)
        if self.of_agent or self.of_run != original.record.run:
            raise InputError("a rederivation must name the run of the original, and no agent")
        if again.record.run == self.of_run:
            raise InputError("a conclusion must be re-derived in another run")
        if flaw := dependence(upstream(view, [original]), upstream(view, [again])):
            raise InputError(f"the second chain is not independent: {flaw}")

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        ids = {entry.hash for entry in entries}
        return [
            notice
            for run in {entry.record.run for entry in entries} - {NO_RUN}
            for notice in view.notices(cls, run)
            if any(link.relation == "original" and link.id in ids for link in notice.record.links)
        ]


def dependence(first: Sequence[Entry], second: Sequence[Entry]) -> str | None:
    """Say why the chain `second` is no independent check of `first`. They may share evidence and tools."""
    shared = {entry.hash for entry in first}
    involved = {entry.record.agent for entry in first if entry.record.kind in CITABLE}
    for entry in second:
        record = entry.record
        if not isinstance(record, Contribution) or record.kind == "set":
            continue
        if record.kind == "gap" or record.agent is None:
            return f"{record.kind} {record.name!r} is not attributed"
        if record.kind == "evidence" and (entry.hash in shared or record.actor == "tool"):
            continue
        if record.agent in involved:
            return f"agent {record.agent!r}, who made {record.name!r}, had a part in the first"
    return None
