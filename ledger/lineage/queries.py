"""The questions that a ledger, a verified proof and a verified export all answer in the same way.

The three views load on first use, so that verifying a proof starts fast.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from msgspec.structs import replace

from ledger.errors import InputError
from ledger.lineage.caveats import Code, Listing, could_be_missing
from ledger.lineage.dispute import Dispute, settle
from ledger.lineage.outcome import RunOutcome, outcome_of
from ledger.lineage.reading import Criteria, Found, Records, RunLike, RunRef, find_record, run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.runs import RunCriteria, Runs
from ledger.lineage.source import Source
from ledger.records.graph import in_log_order
from ledger.records.kinds.compression import Compression
from ledger.records.kinds.retention import Erasure, Summary, holds_in_force
from ledger.records.refs import Ref
from ledger.records.view import Entry, LogView

if TYPE_CHECKING:
    from ledger.lineage.argument.contradictions import Contradiction
    from ledger.lineage.argument.toulmin import Move
    from ledger.lineage.argument.trace import SwarmTrace
    from ledger.lineage.attribution.blame_impact import Blame, Impact
    from ledger.lineage.attribution.credit import Credit
    from ledger.lineage.attribution.guard import AttributionManifest, AttributionPolicy
    from ledger.lineage.attribution.history import StepHistory
    from ledger.lineage.attribution.receipts import ConfidenceReceipt, ContributionReceipt, EditLineage
    from ledger.lineage.preservation.attestation import Attestation
    from ledger.lineage.preservation.manifest import LineageManifest, LineagePolicy
    from ledger.lineage.text.trace import Trace
    from ledger.tlog.keys import Signer


class Queries(ABC):
    """The questions that can be put to a ledger, or to what a verification returned.

    A `run` is a run or its name. A `record` is a handle, a (run, name) pair, an id, or a name together with `run=`.
    Any query raises NotFoundError if the source has no such run or record. Each answer has `warnings`.
    """

    @abstractmethod
    def _source(self) -> Source:
        """Return the log as it is now, with what its verification found. One query uses one source."""

    def _view_for_one_pass(self) -> LogView:
        return self._source().view

    # Records

    def runs(self) -> Listing[str]:
        """Return the names of the runs."""
        source = self._source()
        return Listing(source.view.runs(), source.warnings(None, Code.MISSING_RUNS))

    def find_runs(self, **criteria: Unpack[RunCriteria]) -> Runs:
        """Iterate over the runs that meet all criteria, each with its time, agents, size, seal and outcome.

        Args:
            criteria: `sealed`, `subject`, `agent`, `where` (keys and values of metadata), `thread`, `grep`, `name` (a
                part of it), `after` and `before`. For paging, `newest_first`, and `start`, the first run's `number`.

        Raises:
            InputError: A date or a condition cannot be read.
        """
        return Runs(self._source(), criteria)

    def records(self, *, run: RunRef | None = None, **criteria: Unpack[Criteria]) -> Records:
        """Iterate, in log order, over the records that meet all criteria.

        Args:
            run: Only this run's.
            criteria: `agent`, `kind`, `subject`, `grep` (text in any letter case), `body` (its state), `after`
                (inclusive) and `before`.

        Raises:
            InputError: A kind or a date cannot be read.
        """
        return Records(self._source(), None if run is None else run_name(run), criteria)

    def get(self, record: Ref, *, run: RunRef | None = None) -> Found:
        """Return one record. Raises InputError for a name without its run."""
        source = self._source()
        return Found(source, find_record(source.view, record, run))

    def outcome(self, run: RunRef) -> RunOutcome | None:
        """Return the decision that was last made the outcome of `run`, or None if it has none.

        Raises:
            InputError: The source is a proof that shows no outcome, and may lack records of the run.
        """
        return outcome_of(self._source(), run_name(run))

    def dispute(self, decision: Ref, evidence: Ref, *, run: RunRef | None = None) -> Dispute:
        """Say whether a decision rested on a record directly, through other records, or not at all.

        Args:
            decision: The decision.
            evidence: Any record. A bare name is looked for in the decision's run and in all that it rests on.
            run: The decision's run.

        Raises:
            InputError: `decision` is no decision, the name could mean two records, or the proof lacks the links.
        """
        source = self._source()
        return settle(source, find_record(source.view, decision, run), evidence)

    def trace(self, run: RunRef | Ref, record: Ref | None = None, *, value: str | float | None = None) -> Trace:
        """Say where each identifier, number, date, address and passage came from, and who passed it on.

        Args:
            run: The run. A handle in its place is taken as `record`.
            record: Trace only this record. By default, all that the run's agents said.
            value: Follow only this value, however it is written, or these words.

        Raises:
            InputError: The record is no contribution, the value has no letter or digit, or the proof lacks the links.
        """
        from ledger.lineage.text.trace import trace

        source = self._source()
        if record is not None:
            entry = find_record(source.view, record, run_name(run))
        elif isinstance(run, str | RunLike):
            return trace(source, run_name(run), None, value)
        else:
            entry = find_record(source.view, run, None)
        return trace(source, entry.record.run, entry, value)

    # Attribution

    def attribution(
        self, run: RunRef | None = None, *, record: Ref | None = None, policy: AttributionPolicy | None = None
    ) -> AttributionManifest:
        """Judge whether every contribution is attributed, and none in quarantine.

        Args:
            run: The run to judge, open or sealed. From the proof of one record, only that record is judged.
            record: Judge only this record and what it rests on.
            policy: What may proceed. By default, only full attribution.

        Raises:
            InputError: Neither a run nor a record is given, or the proof holds too little.
        """
        from ledger.lineage.attribution.guard import AttributionPolicy, judge

        source = self._source()
        policy = AttributionPolicy() if policy is None else policy
        if not isinstance(policy, AttributionPolicy):
            raise InputError(f"the policy is an AttributionPolicy, not {policy!r:.80}")
        if record is not None:
            entry = find_record(source.view, record, run)
            return judge(source, entry.record.run, entry, policy)
        if run is None:
            raise InputError("say which run or which record to judge")
        return judge(source, run_name(run), source.proved(run_name(run)), policy)

    def attribution_dag_hash(self, run: RunRef) -> str:
        """Return, in hex, the hash over all steps, revisions, contributors and edges of `run` as it is now.

        Raises:
            InputError: The proof holds neither the whole run nor its seal.
        """
        from ledger.lineage.attribution.guard import dag_hash

        view, name = self._source().view, run_name(run)
        view.require_run(name)
        found = dag_hash(view, name, view.run_entries(name) if view.holds_whole(name) else None)
        if found is None:
            raise InputError(f"this proof holds neither all of run {name!r} nor its seal")
        return found

    def step_history(self, record: Ref, *, run: RunRef | None = None) -> StepHistory:
        """Return all revisions of the step that `record` is or edits, with its heads, diffs and lines' authors.

        Raises:
            InputError: The record is evidence or the operator's, or the source is a receipt.
        """
        from ledger.lineage.attribution.history import StepHistory

        source = self._source()
        return StepHistory(source, find_record(source.view, record, run))

    def per_step_contribution_receipt(self, record: Ref, *, run: RunRef | None = None) -> ContributionReceipt:
        """Return who proposed a step, what was rejected and which edits were applied. See `step_history`."""
        return self.step_history(record, run=run).per_step_contribution_receipt

    def collaborative_edit_lineage_signature(self, record: Ref, *, run: RunRef | None = None) -> EditLineage:
        """Return a step's revisions, each with its editor's signature and what it revises. See `step_history`."""
        return self.step_history(record, run=run).collaborative_edit_lineage_signature

    def contribution_confidence_receipt(self, record: Ref, *, run: RunRef | None = None) -> ConfidenceReceipt:
        """Return each contributor's confidence, in a step or in all that a decision rests on. See `step_history`."""
        return self.step_history(record, run=run).contribution_confidence_receipt

    def blame(self, record: Ref, *, run: RunRef | None = None) -> Blame:
        """Return `record` with all contributions upstream of it, the history of its text, and the rewrites on the way.

        Raises:
            InputError: The record is no contribution, or the source is a receipt.
        """
        from ledger.lineage.attribution.blame_impact import Blame

        source = self._source()
        return Blame(source, find_record(source.view, record, run))

    def impact(
        self,
        record: Ref | None = None,
        *,
        run: RunRef | None = None,
        agent: str | None = None,
        source: str | None = None,
        grep: str | None = None,
    ) -> Impact:
        """Return all that is downstream of a record, of an agent or of every copy of a document, in any run.

        Args:
            record: Start from this contribution.
            run: The record's run. Otherwise, start from this run only.
            agent: Start from this agent's contributions.
            source: Start from the evidence that has exactly this source or document id, also as a field of its content.
            grep: Start from the contributions that have this text, in any letter case.

        Raises:
            InputError: Not exactly one of a record, an agent and a document is given, or the proof lacks the links.
        """
        from ledger.lineage.attribution.blame_impact import impact, impact_of_copies
        from ledger.lineage.text.copies import Document

        if document := Document.of(source, grep, record, agent):
            scanned = self._view_for_one_pass()  # taken first, so that the source has all that is found in it
            return impact_of_copies(self._source(), document, None if run is None else run_name(run), scanned)
        return impact(self._source(), record, run, agent)

    def credit(self, decision: Ref, *, run: RunRef | None = None) -> Credit:
        """Say which agents originated, edited and merely aggregated what `decision` rests on.

        Raises:
            InputError: It is no decision, or the proof lacks the links.
        """
        from ledger.lineage.attribution.credit import credit

        source = self._source()
        return credit(source, find_record(source.view, decision, run))

    def quarantines(self, *, run: RunRef | None = None, agent: str | None = None) -> Listing[Recorded]:
        """Return the quarantines in force: all, or those that can mark a record of `run`, or one by `agent`."""
        from ledger.lineage.attribution.faults import in_force

        source, name = self._source(), None if run is None else run_name(run)
        if name is not None:
            source.view.require_run(name)
        return _notices(source, in_force(source.view, name, agent), name)

    # Evidence lineage

    def lineage(self, run: RunRef | None = None, *, policy: LineagePolicy | None = None) -> LineageManifest:
        """Judge whether each disputable decision still has its evidence.

        Args:
            run: Judge only this run, with all that it rests on. By default, all that is here.
            policy: What may proceed, and who must have attested each compression.

        Raises:
            InputError: The proof lacks the links, or a verifier's key cannot be read.
        """
        from ledger.lineage.preservation.guard import judge

        source = self._source()
        view, name = (self._view_for_one_pass(), None) if run is None else (source.view, run_name(run))
        manifest = judge(view, name, policy)
        return replace(manifest, warnings=[*source.first_line, *manifest.warnings])

    def compression_transformation_receipts(self) -> Listing[Recorded]:
        """Return the receipts of all compressions, lossless and summarising."""
        source = self._source()
        return _notices(source, in_log_order(source.view.notices(Compression) + source.view.notices(Summary)))

    def erasures(self) -> Listing[Recorded]:
        """Return the notices of all erasures. The content of each says who erased and why."""
        source = self._source()
        return _notices(source, source.view.notices(Erasure))

    def holds(self) -> Listing[Recorded]:
        """Return the legal holds that are in force. `of_run` names the run. A proof of a run carries none."""
        source = self._source()
        return _notices(source, (entry for entries in holds_in_force(source.view).values() for entry in entries))

    def attest(self, signer: Signer) -> list[Attestation]:
        """As a second party, recompute every finished compression and sign for it with `signer`.

        Raises:
            VerificationError: Something does not recompute, or a body is malformed.
            InputError: The source is a proof, or bodies are withheld.
        """
        from ledger.lineage.preservation.attestation import attest

        return attest(self._view_for_one_pass(), signer)

    # Argument lineage. Each call loads the run; to ask several questions, keep what `argument` returns.

    def argument(self, run: RunRef) -> SwarmTrace:
        """Return the messages and turns of `run`, and every question about them.

        Raises:
            InputError: The proof lacks the links.
        """
        from ledger.lineage.argument.trace import SwarmTrace

        return SwarmTrace(self._source(), run_name(run))

    def trace_lineage(self, record: Ref, *, run: RunRef | None = None) -> Listing[Recorded]:
        """Return a message and all its ancestors in causal order, the seed first. See `argument`."""
        return self._argument_around(record, run).trace_lineage(record)

    def get_argument_chain(self, record: Ref, *, run: RunRef | None = None) -> Listing[Move]:
        """Return those of a record's lineage that carry discourse, each with its Toulmin role. See `argument`."""
        return self._argument_around(record, run).get_argument_chain(record)

    def impact_analysis(self, message: Ref, *, run: RunRef | None = None) -> Listing[Recorded]:
        """Return the messages of its run that descend from `message`. Raises InputError if it is no message."""
        return self._argument_around(message, run).impact_analysis(message)

    def find_contradictions(self, run: RunRef) -> Listing[Contradiction]:
        """Return each contradiction in `run`, with the synthesis that resolved it, if any. See `argument`."""
        return self.argument(run).find_contradictions()

    def _argument_around(self, record: Ref, run: RunRef | None) -> SwarmTrace:
        return self.argument(run or find_record(self._source().view, record, None).record.run)


def source_of(queries: Queries) -> Source:
    """Return what a ledger or a verification answers from, for the reports and the commands."""
    return queries._source()


def _notices(source: Source, entries: Iterable[Entry], run: str | None = None) -> Listing[Recorded]:
    """Even a list for one run has the quarantines of agents that have no part in it, which no proof of it carries."""
    warnings = source.warnings(run, Code.MISSING_NOTICES)
    if run and source.view.vouched:
        warnings += could_be_missing(source.view, None, Code.MISSING_NOTICES)
    return Listing((Recorded(source.view, entry) for entry in entries), warnings)
