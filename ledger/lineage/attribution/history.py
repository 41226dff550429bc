"""One step with all its revisions: its heads, a diff for each revision, and who wrote each line."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct, to_builtins

from ledger.errors import InputError, NotFoundError
from ledger.lineage.attribution import receipts
from ledger.lineage.attribution.faults import quarantined
from ledger.lineage.attribution.signed import Attributed, Signatures
from ledger.lineage.caveats import Answer, Caveat, Code
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source, require_links
from ledger.lineage.text.alignment import Comparison, WordChange, lines_of
from ledger.lineage.text.rewrites import Rewrites
from ledger.lineage.text.texts import answer_in, is_code
from ledger.records.graph import downstream, in_log_order, upstream
from ledger.records.kinds.reasoning import Edit
from ledger.records.kinds.signing import AgentSignature
from ledger.records.roots import STEP_KINDS, step_leaf
from ledger.records.view import Entry, LogView

_REVISES = frozenset({"revises"})


class Line(Struct, frozen=True, gc=False):
    """A line and the revision that brought it. Unless `certain`, it may come from an earlier, absent text."""

    text: str
    revision: str
    agent: str | None
    certain: bool = True


class Diff(Struct, frozen=True):
    """A unified diff from the revision `against`, or from nothing, and its `changes` word by word.

    Both are None if either text is absent. `inferred` says that no agent declared this revision: its text shows it.
    """

    revision: str
    against: str | None
    lines: list[str] | None
    changes: list[WordChange] | None
    agent: str | None
    inferred: bool = False


def _text(revision: Recorded) -> list[str] | None:
    is_text = revision.body == "present" and revision.kind != "gap"
    return lines_of(answer_in(revision.content, revision.details)) if is_text else None


def diff_of(revision: Recorded, against: Recorded | None) -> Diff:
    old, new, agent = [] if against is None else _text(against), _text(revision), revision.agent
    name, inferred = against.name if against else None, against is not None and revision.kind != "edit"
    if old is None or new is None:
        return Diff(revision.name, name, None, None, agent, inferred)
    comparison = Comparison(old, new)
    return Diff(revision.name, name, comparison.unified(), comparison.changes() if against else [], agent, inferred)


def heads_of(revisions: Sequence[Entry]) -> list[Entry]:
    revised = {link.name for entry in revisions for link in entry.record.links if link.relation == "revises"}
    return [entry for entry in revisions if entry.record.name not in revised]


def attributed(signatures: Signatures, view: LogView, entries: Sequence[Entry]) -> list[Attributed]:
    marks = quarantined(view, entries)
    return [Attributed(view, entry, signatures.assurance(entry), entry.hash in marks) for entry in entries]


class StepHistory(Answer):
    """One step with all its `revisions`, in log order. A decision or a message is a step with one revision.

    `heads` are those that no edit revises: several, until concurrent edits are merged. With `rewrites`, the diffs
    and the lines' authors also go back through the earlier texts that the step mostly repeats. The lines of
    a graph's result are those of the agents' answers that it holds.
    """

    def __init__(self, source: Source, entry: Entry, rewrites: Callable[[], Rewrites] | None = None) -> None:
        view, record = source.view, entry.record
        if record.kind not in STEP_KINDS and record.kind != "edit":
            raise InputError(f"only a step has a history, and this is {entry}")
        if view.seal(record.run) is None:  # a proof of a history has the seal; a receipt has no signature to show
            require_links(view)
        first = view.lookup(record.run, record.step) if isinstance(record, Edit) else entry
        entries = downstream(view, [first], _REVISES)
        self.run, self.name = record.run, first.record.name
        self._view = view
        self._rewrites = rewrites
        self._signatures = Signatures(source)
        self.revisions = attributed(self._signatures, view, entries)
        self._by_name = {revision.name: revision for revision in self.revisions}
        self.heads = [self._by_name[head.record.name] for head in heads_of(entries)]
        # A notice can bring a second step into the proof of a history, and the seal does not vouch for that one.
        is_listed = not view.closed and view.seal(self.run) is not None and source.proved(self.run) == first
        omissions = () if is_listed or record.kind in ("decision", "message") else (Code.MISSING_RECORDS,)
        self.warnings = source.warnings(self.run, Code.MISSING_NOTICES, *omissions)
        if first.record.kind == "gap":
            self.warnings.append(Caveat(Code.GAPS, "The step's first revisions were not recorded."))

    @cached_property
    def versions(self) -> dict[Recorded, list[Recorded]]:
        """Each version of the text, declared or inferred, in log order, with those that it revises."""
        view, revised = self._view, dict[bytes, list[Entry]]()
        waiting = [revision.entry for revision in self.revisions]
        for entry in waiting:
            if entry.hash not in revised:
                parents = [view.target(link) for link in entry.record.links if link.relation == "revises"]
                if not parents and self._rewrites and (earlier := self._rewrites().revised_by(entry)):
                    parents = [earlier]
                revised[entry.hash] = parents = parents or self._answers_in(entry)
                waiting += parents
        records: dict[bytes, Recorded] = {each.hash: Recorded(view, each) for each in in_log_order(waiting)}
        records.update({revision.entry.hash: revision for revision in self.revisions})
        return {record: [records[each.hash] for each in revised[key]] for key, record in records.items()}

    def _answers_in(self, entry: Entry) -> list[Entry]:
        return self._rewrites().answers_in.get(entry.hash, []) if self._rewrites and is_code(entry) else []

    def diffs(self) -> Iterator[Diff]:
        """Yield a diff for each version, and for a merge one against each revision that it merges."""
        for version, parents in self.versions.items():
            if not self._answers_in(version.entry):
                yield from (diff_of(version, parent) for parent in parents or (None,))

    def lines(self, revision: str | None = None) -> list[Line] | None:
        """Say who wrote each line of the present text, or of the named revision. None if that text is absent."""
        if revision is None and len(self.heads) > 1:
            raise InputError(f"step {self.name!r} has several heads; name one of {[head.name for head in self.heads]}")
        if revision is not None and revision not in self._by_name:
            raise NotFoundError(f"step {self.name!r} has no revision {revision!r:.300}")
        name = revision or self.heads[0].name
        return self._annotate({name})[name]

    @cached_property
    def present(self) -> dict[str, list[Line] | None]:
        """The lines of each head."""
        return self._annotate({head.name for head in self.heads})

    def _annotate(self, wanted: set[str]) -> dict[str, list[Line] | None]:
        """One pass, which holds only the texts that a later revision still needs."""
        last_use = {parent: version for version, parents in self.versions.items() for parent in parents}
        held: dict[Recorded, list[Line] | None] = {}
        found: dict[str, list[Line] | None] = {}
        for version, parents in self.versions.items():
            text, earlier = _text(version), [held[each] for each in parents]
            if not parents and self._rewrites and version.entry.hash in self._rewrites().doubtful:
                earlier.append(None)
            if self._answers_in(version.entry):
                held[version] = [line for lines in earlier for line in lines or ()]
            else:
                held[version] = None if text is None else _inherit(version, text, earlier)
            if version.name in wanted and version.run == self.run:
                found[version.name] = held[version]
            for parent in parents:
                if last_use[parent] is version:
                    held.pop(parent, None)
        return found

    @property
    def per_step_contribution_receipt(self) -> receipts.ContributionReceipt:
        first, *edits = (
            receipts.Act(each.name, each.id, each.agent, each.assurance, each.role, each.rejected)
            for each in self.revisions
        )
        proposal = None if first.action == "gap" else first
        return receipts.ContributionReceipt(self.run, self.name, proposal, edits).warning_of(self.warnings)

    @property
    def collaborative_edit_lineage_signature(self) -> receipts.EditLineage:
        root = step_leaf([revision.entry.hash for revision in self.revisions]).hex()
        signed = list(map(self._signed, self.revisions))
        heads = [head.name for head in self.heads]
        whole = not any(each.code in (Code.MISSING_RECORDS, Code.GAPS) for each in self.warnings)
        return receipts.EditLineage(self.run, self.name, signed, heads, root, whole).warning_of(self.warnings)

    def _signed(self, revision: Attributed) -> receipts.SignedRevision:
        covering = self._signatures.covering(revision.entry)
        assert isinstance(covering.record, AgentSignature)
        return receipts.SignedRevision(
            revision.name,
            revision.id,
            revision.agent,
            revision.assurance,
            revision.role,
            revises=[link.id.hex() for link in revision.entry.record.links if link.relation == "revises"],
            key=covering.record.key.hex(),
            signature=covering.record.signature.hex(),
            signature_index=covering.index,
        )

    @property
    def contribution_confidence_receipt(self) -> receipts.ConfidenceReceipt:
        contributions, final = self.revisions, None
        if contributions[0].kind == "decision":
            require_links(self._view)
            *basis, _ = upstream(self._view, [contributions[0].entry])
            believed = [entry for entry in basis if entry.record.kind in ("step", "edit", "decision")]
            contributions, final = attributed(self._signatures, self._view, believed), contributions[0].confidence
        beliefs = [
            receipts.Belief(each.run, each.name, each.agent, each.assurance, each.confidence) for each in contributions
        ]
        return receipts.ConfidenceReceipt(beliefs, final).warning_of(self.warnings)

    def as_json(self) -> dict[str, Any]:
        parts = {
            "step": self.name,
            "heads": [head.name for head in self.heads],
            "lines": self.present,
            "diffs": list(self.diffs()),
            "per_step_contribution_receipt": self.per_step_contribution_receipt,
            "collaborative_edit_lineage_signature": self.collaborative_edit_lineage_signature,
            "contribution_confidence_receipt": self.contribution_confidence_receipt,
        }
        return {**to_builtins(parts), **self.limits_json()}


def _inherit(revision: Recorded, text: list[str], parents: list[list[Line] | None]) -> list[Line]:
    """A line that a parent has keeps its author; of several such parents, the first counts."""
    kept: list[Line | None] = [None] * len(text)
    for parent in reversed(parents):
        if parent is not None:
            for old, new, size in Comparison([line.text for line in parent], text).get_matching_blocks():
                kept[new : new + size] = parent[old : old + size]
    certain = None not in parents
    return [line or Line(words, revision.name, revision.agent, certain) for line, words in zip(kept, text, strict=True)]
