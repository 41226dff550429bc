"""Who had the insight behind a decision. Links cannot tell an inference from a summary, so this reads the texts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct, to_builtins

from ledger.errors import InputError
from ledger.lineage.attribution.wording import Wording
from ledger.lineage.caveats import Caveat, Code, Result, link_doubts
from ledger.lineage.source import Source, require_links
from ledger.lineage.text.rewrites import Rewrites
from ledger.lineage.text.texts import answer_in
from ledger.records.graph import upstream
from ledger.records.kinds.reasoning import Decision
from ledger.records.view import Entry, LogView

METHOD = (
    "All that the decision rests on is read in log order. A word is new unless it occurred earlier beside the same "
    "neighbour; connectives, words such as 'summary' and agents' names are passed over. "
    "A step originates if it rests on nothing, or if at least a quarter of one of its sentences is new; "
    "otherwise it aggregates, and earns nothing. A text that mostly repeats an earlier agent's is taken as an edit of "
    "it. Each step is worth at most one point, shared between its proposer and its editors by their new words in the "
    "revisions that were cited. Evidence earns nothing, nor does the decision itself unless it is such an edit. "
    "This measures wording, not merit: a paraphrase counts as new."
)

_NO_WORDS = frozenset[str]()

Role = Literal["originated", "edited", "undetermined", "supplied", "aggregated"]  # an agent has the first that applies


class Share(Struct, frozen=True):
    """`inferred` says that the record is taken as an edit because of its text, and was not declared as one."""

    run: str
    name: str
    agent: str | None
    role: Role
    points: float
    inferred: bool = False


class AgentCredit(Struct, frozen=True):
    """`share` is the agent's part of all points. It is None if a step's text is absent."""

    agent: str | None
    role: Role
    share: float | None
    roles: dict[Role, int]
    inferred: bool = False  # its role is "edited", and none of its edits was declared


class Credit(Result):
    """Who had the insight behind a decision, by agent and by record."""

    agents: list[AgentCredit]
    records: list[Share]
    method: str = METHOD

    def agents_who(self, role: Role) -> list[str | None]:
        """Return the agents who have this role."""
        return [each.agent for each in self.agents if each.role == role]

    def as_json(self) -> dict[str, Any]:
        """Return what `ledger credit --json` prints."""
        roles = {role: self.agents_who(role) for role in get_args(Role)}
        return {**to_builtins(self), **roles, **self.limits_json()}


class _Step:
    """A text through all its revisions, declared or inferred."""

    def __init__(self) -> None:
        self.introduced: dict[str, int] = {}  # each new word, and the index of the revision that brought it
        self.cited: dict[bytes, frozenset[str]] = {}  # the words of each revision that something else derives from

    def points(self) -> dict[int, float]:
        words = _NO_WORDS.union(*self.cited.values())
        counts = Counter(map(self.introduced.get, words))
        return {index: count / len(words) for index, count in counts.items() if index is not None}


def credit(source: Source, decision: Entry) -> Credit:
    view = source.view
    require_links(view)
    if not isinstance(decision.record, Decision):
        raise InputError(f"credit is given for a decision, and this is {decision}")
    chain = upstream(view, [decision])
    rewrites = Rewrites(view, chain)
    cited = {link.id for entry in chain for link in entry.record.links if link.relation != "revises"} | {decision.hash}
    wording = Wording(entry.record.agent for entry in chain)
    steps: dict[bytes, _Step] = {}  # by the id of each revision
    roles: list[tuple[Entry, Role]] = []
    absent: Counter[bool] = Counter()  # by whether it is evidence
    for entry in view.reading(chain if decision.hash in rewrites.found else chain[:-1]):
        record, body = entry.record, view.body(entry)
        if body is None:
            continue
        revised = [link.id for link in record.links if link.relation == "revises"]
        if original := rewrites.copies.get(entry.hash):
            revised = [original.hash]
        step = steps[entry.hash] = steps[revised[0]] if revised else _Step()
        if body.state != "present" or record.kind == "gap":
            absent[record.kind in ("evidence", "gap")] += 1
            if record.kind != "gap":
                roles.append((entry, _role(entry, None)))
            continue
        sentences = wording.sentences(answer_in(body.content, body.details))
        new, substantial = wording.read(sentences)
        adds = (bool(new) or _rewrites(view, entry, body.content)) if record.kind == "edit" else substantial
        role = _role(entry, None if adds and absent[False] else adds)
        replaced = [rewrites.copies[each] for each in revised if each in rewrites.copies]
        if rewrite := rewrites.found.get(entry.hash):
            role = "edited" if new or rewrite.drops else "aggregated"
            if role == "edited":
                step, replaced = steps[rewrite.of.hash], [rewrite.of]
                steps[entry.hash] = step
        for each in replaced:  # the link to it is how the revision came about, and no citation
            step.cited.pop(each.hash, None)
        roles.append((entry, role))
        if entry.hash in cited and not original:
            step.cited[entry.hash] = _NO_WORDS.union(*sentences)
        if role in ("originated", "edited"):
            step.introduced.update(dict.fromkeys(new.difference(step.introduced), entry.index))
    roles += [] if decision.hash in steps else [(decision, "aggregated")]
    points = {index: earned for step in set(steps.values()) for index, earned in step.points().items()}
    shares = [_share(entry, role, points, rewrites) for entry, role in roles]
    warnings = [*source.warnings(decision.record.run), *_unread(absent[False], absent[True]), *link_doubts(chain)]
    if any(share.inferred for share in shares):
        warnings += [each for each in rewrites.warnings if each.code is Code.INFERRED_REVISIONS]
    return Credit(_by_agent(shares, known=not absent[False]), shares).warning_of(warnings)


def _share(entry: Entry, role: Role, points: dict[int, float], rewrites: Rewrites) -> Share:
    record, inferred = entry.record, role == "edited" and entry.hash in rewrites.found
    return Share(record.run, record.name, record.agent, role, points.get(entry.index, 0.0), inferred)


def _rewrites(view: LogView, edit: Entry, content: Any) -> bool:
    """Deleting and restoring are editing too, though they bring no new word. Merging and pasting inputs are not."""
    revised = view.cited(edit.record, "revises")
    body = view.body(revised[0])
    return len(edit.record.links) == 1 and (body is None or body.content != content)


def _role(entry: Entry, adds: bool | None) -> Role:
    """`adds` is None if that cannot be told, because this text or an earlier one is absent."""
    if entry.record.kind == "evidence":
        return "supplied"
    if entry.record.kind == "edit":
        return "aggregated" if adds is False else "edited"
    if adds or not entry.record.links:
        return "originated"
    return "undetermined" if adds is None else "aggregated"


def _by_agent(shares: Sequence[Share], known: bool) -> list[AgentCredit]:
    roles = defaultdict[str | None, Counter[Role]](Counter)
    points = defaultdict[str | None, float](float)
    for share in shares:
        roles[share.agent][share.role] += 1
        points[share.agent] += share.points
    total, rank = sum(points.values()) or 1.0, get_args(Role).index
    declared = {share.agent for share in shares if share.role == "edited" and not share.inferred}
    agents = []
    for agent, counts in roles.items():
        role, part = min(counts, key=rank), points[agent] / total if known else None
        agents.append(AgentCredit(agent, role, part, dict(counts), role == "edited" and agent not in declared))
    return sorted(agents, key=lambda each: (-(each.share or 0), rank(each.role)))


def _unread(steps: int, inputs: int) -> Iterator[Caveat]:
    if steps:
        yield Caveat(Code.UNREAD_TEXTS, f"The shares are not known. Steps whose text is absent: {steps:,}.")
    if inputs:
        yield Caveat(Code.UNREAD_TEXTS, f"A step may only repeat an input. Evidence or gaps without text: {inputs:,}.")
