"""`Ledger`, with every call that a program can make on one, and its awaitable twin.

Each call is its documentation and a line or two. The work is in `engine/`, which mostly loads on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Self, Unpack

from ledger.api.awaitable import AsyncTwin, awaitable, awaitable_function, off_loop, opening
from ledger.engine.create import create
from ledger.engine.engine import Engine
from ledger.engine.keys.keyring import log_key_series
from ledger.engine.keys.signers import choose_signer
from ledger.errors import ConflictError, InputError
from ledger.lineage.caveats import Listing
from ledger.lineage.queries import Queries
from ledger.lineage.reading import Criteria, RunRef
from ledger.lineage.runs import RunCriteria, RunSummary
from ledger.lineage.source import Source
from ledger.recording.batch import Batch, Destination
from ledger.recording.run import Run
from ledger.store.backend import UNFINISHED_KEY
from ledger.store.scan import ScanView

if TYPE_CHECKING:
    from ledger.engine.anchors.anchor import Anchored, Anchoring
    from ledger.engine.backup import Copied
    from ledger.engine.export import Exported
    from ledger.engine.keys.recovery import Recovered
    from ledger.engine.keys.rotation import Rotated
    from ledger.engine.retention.compress import Compressed
    from ledger.engine.retention.erase import ErasureReceipt
    from ledger.engine.retention.prune import Summariser
    from ledger.engine.seal import Sealed
    from ledger.engine.status import Status
    from ledger.errors import LedgerError
    from ledger.lineage.preservation.attestation import Attestation
    from ledger.lineage.recorded import Recorded
    from ledger.lineage.selection import Moment
    from ledger.recording.handle import Handle
    from ledger.recording.proof import Proof
    from ledger.recording.receipt import Receipt
    from ledger.records.refs import Ref
    from ledger.store.address import Address
    from ledger.tlog.keys import Signer, VerifierKey
    from ledger.tlog.policy import Policy
    from ledger.util.durations import Duration
    from ledger.verified.result import Verified
    from ledger.verify.audit.audit import Progress
    from ledger.verify.trust import Files, Keys, Trust, TrustOptions

DEFAULT_LEVEL = 12  # the last of zstd's levels before its speed drops to a third


class Ledger(Queries, Destination):
    """An open ledger: an append-only log of what agents saw and decided, in a folder or in PostgreSQL.

    Get one from `create` or `open`. Threads can share it, a forked child can use it, and several processes can have
    the same ledger open. Any call raises StorageError if the disk or the database fails, and InputError if the ledger
    is closed, or is read-only and the call writes. Its questions are those of `Queries`.

    Attributes:
        origin: The log's permanent, public name.
    """

    # Opening and closing

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise InputError("get a ledger from `Ledger.open(address)` or `Ledger.create(address)`")
        self._engine = self._sink = engine
        self.origin = engine.origin

    @classmethod
    def create(
        cls,
        address: Address,
        *,
        origin: str | None = None,
        exist_ok: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
    ) -> Self:
        """Create a ledger, and its secret if there is none, and open it.

        Args:
            address: A folder, or a postgresql:// address.
            origin: The log's permanent, public name. By default it gets a random one.
            exist_ok: Open the ledger if it is there already. Any number of workers may then call this at once.
            keys: As for `open`.
            state: As for `open`.
            signer: As for `open`.

        Raises:
            ConflictError: Something is there already, or the ledger that is there has another origin.
        """
        signer = choose_signer(signer)
        create(address, origin, exist_ok, keys, signer)
        ledger = cls.open(address, keys=keys, state=state, signer=signer)
        if origin not in (None, ledger.origin):
            ledger.close()
            raise ConflictError(f"the ledger that is there has the origin {ledger.origin!r}, not {origin!r}")
        return ledger

    @classmethod
    def open(
        cls,
        address: Address,
        *,
        readonly: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
        signing: bool = True,
    ) -> Self:
        """Open a ledger. To write, it first finishes any erasure or compression that was cut short.

        Args:
            address: A folder, or a postgresql:// address.
            readonly: Only read, which needs no secret.
            keys: The secret's folder or file. By default `LEDGER_KEYS`, or the folder's name with ".keys" added.
            state: The folder for the rollback guard's note. By default `LEDGER_STATE`, or beside the secret.
            signer: What holds the log's key, if the secret does not. By default, what `LEDGER_SIGNER` names.
            signing: False does not reach for the signer until a record is added. Backups, exports and anchors add none.

        Raises:
            NotFoundError: There is no ledger.
            InputError: The secret or the signer is missing or wrong.
            RollbackError: The store lacks records that this host has committed.
        """
        engine = Engine(address, readonly=readonly, keys=keys, state=state, signer=signer, signing=signing)
        if not readonly and engine.backend.get(UNFINISHED_KEY):
            from ledger.engine.retention.destroy import finish_if_idle

            finish_if_idle(engine)
        return cls(engine)

    def close(self) -> None:
        """Let go of the store, once adapters have committed what they owe and the writes under way have ended."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ledger {self.origin!r}>"

    @property
    def aio(self) -> AsyncLedger:
        """The same ledger, with calls to await."""
        return AsyncLedger(self)

    # The log as it is now

    @property
    def size(self) -> int:
        """The number of leaves in the log, signatures and notices included."""
        return self._engine.view().size

    @property
    def checkpoint(self) -> str:
        """The latest signed checkpoint, without cosignatures."""
        return self._engine.view().snapshot.checkpoint.decode()

    @property
    def verifier_key(self) -> str:
        """The log's public key as a C2SP vkey. Auditors must get it by another route than the proofs."""
        return self.verifier_keys[-1]

    @property
    def verifier_keys(self) -> list[str]:
        """All keys that the log has had, oldest first. A proof made before a rotation needs a key of its time."""
        return list(map(str, log_key_series(self._engine.identity, self._engine.view())))

    def status(self) -> Status:
        """Return what an operator watches: sizes, open runs, gaps, unfinished erasures, and how long ago tasks ran."""
        from ledger.engine.status import status

        return status(self._engine)

    def _source(self) -> Source:
        return Source(self._engine.view(), run_of=self._engine.pseudonym_if_known)

    def _view_for_one_pass(self) -> ScanView:
        return ScanView(self.origin, self._engine.view().snapshot)

    # Recording

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> Run:
        """Begin a run, or go on with it.

        Args:
            name: Its permanent, public name. By default it gets an opaque one.
            subjects: The people whom it concerns, by which it can be found and erased.
            continues: The sealed run that it follows on from.

        Raises:
            ConflictError: The run began with other subjects, or is sealed.
        """
        return Run(self._engine, name, subjects=subjects, continues=continues)

    def batch(self) -> Batch:
        """Make all records in a `with` block, of any run, one atomic commit."""
        return Batch(self._engine, None)

    def seal(
        self,
        run: RunRef | Iterable[RunRef] | None = None,
        *,
        idle: timedelta | str | None = None,
        mark_outcome: bool = False,
        dry_run: bool = False,
    ) -> Sealed:
        """Close runs that their programs left open, with a gap for each call that an adapter never saw finish.

        It commits at once, even inside a batch. Writers may go on meanwhile.

        Args:
            run: These runs. One that is sealed already is left out of the result.
            idle: Every open run that has gained nothing for so long, such as "7d".
            mark_outcome: Where an adapter's run has no outcome and ended in an answer, make that its outcome.
            dry_run: Say what would be sealed, and change nothing.

        Raises:
            NotFoundError: There is no such run.
        """
        from ledger.engine.seal import seal

        return seal(self._engine, run, idle, mark_outcome, dry_run)

    # Proving and verifying

    def receipt(self, record: Ref, *, run: RunRef | None = None) -> Receipt:
        """Return a record's receipt, at the latest checkpoint that witnesses cosigned if that holds the record.

        Args:
            record: The record.
            run: Its run, if `record` is a name.

        Raises:
            NotFoundError: There is no such record.
        """
        from ledger.engine.prove import receipt

        return receipt(self._engine.view(), record, run)

    def prove(
        self,
        record: Ref | RunRef | None = None,
        *,
        run: RunRef | None = None,
        history: bool = False,
        withhold: bool = False,
        other_runs: bool = False,
        since: bytes | Address | None = None,
    ) -> Proof:
        """Return a self-contained proof of a record with all that it rests on, or of a whole run.

        Once a monitor has seen all its records, it also shows that nothing was left out: see `anchor`.

        Args:
            record: The record, or a `Run`.
            run: The record's run, or with no record the run to prove.
            history: Prove all revisions of the record's step against the seal, and show no other step.
            withhold: Leave all bodies out.
            other_runs: Include the bodies of other runs that it rests on.
            since: An earlier checkpoint, or its file. The proof then also shows that the log extends it.

        Raises:
            NotFoundError: There is no such run or record.
        """
        from ledger.engine.anchors.monitored import retry_if_outdated
        from ledger.engine.assemble_proof import ProofRequest
        from ledger.engine.prove import prove

        request = ProofRequest.of(record, run, history)
        return retry_if_outdated(lambda: prove(self._engine.view(), request, withhold, other_runs, since))

    def verify(
        self,
        key: Keys | Trust | None = None,
        *,
        progress: Progress | None = None,
        cores: int | None = None,
        **options: Unpack[TrustOptions],
    ) -> Verified:
        """Audit the whole ledger, and check its index.

        Args:
            key: The log's vkey, which the caller must bring; or a `Trust`, which then holds all options.
            progress: Called with the number of records done and their total.
            cores: How many to use. By default, all.
            options: Those of `Trust`.

        Raises:
            VerificationError: It does not verify.
        """
        from ledger.engine.audit import audit_store
        from ledger.verified.result import verify_with
        from ledger.verify.trust import Trust

        return verify_with(Trust.of(key, **options), lambda trust: audit_store(self._engine, trust, progress, cores))

    # Quarantines and exemptions. Each call commits at once, even inside a batch.

    def quarantine(
        self,
        record: Ref | None = None,
        *,
        run: RunRef | None = None,
        agent: str | None = None,
        source: str | None = None,
        grep: str | None = None,
        reason: str,
        by: str | None = None,
    ) -> Handle:
        """Mark contributions as faulty, so that what rests on them gets HALT.

        Args:
            record: One contribution.
            run: The record's run. With `agent`, mark only what it did in this run.
            agent: All that this agent has made and will make.
            source: All evidence, later too, that has exactly this source or document id, also as a field in it.
            grep: All contributions, later too, that have this text in any letter case.
            reason: Why. It goes into the notice's erasable body, with `by`.
            by: Who decided it.

        Raises:
            NotFoundError: Nothing that has been recorded matches.
        """
        from ledger.engine.quarantine import Target, place

        return place(self._engine, Target(record, run, agent, source, grep), reason, by)

    def lift_quarantine(
        self,
        record: Ref | None = None,
        *,
        run: RunRef | None = None,
        agent: str | None = None,
        source: str | None = None,
        grep: str | None = None,
        reason: str,
        by: str | None = None,
    ) -> list[Handle]:
        """End the quarantines that were placed with the same arguments, or the one whose notice is `record`.

        Its arguments are those of `quarantine`.

        Raises:
            NotFoundError: No such quarantine is in force.
        """
        from ledger.engine.quarantine import Target, lift

        return lift(self._engine, Target(record, run, agent, source, grep), reason, by)

    def declare_informational(self, run: RunRef, *, reason: str, by: str | None = None) -> Handle:
        """Declare that no action depends on a run. The declaration is void once a decision derives from the run.

        Args:
            run: The run.
            reason: Why. It goes into the notice's erasable body, with `by`.
            by: Who decided it.

        Raises:
            ConflictError: A decision derives from it already.
        """
        from ledger.engine.quarantine import declare_informational

        return declare_informational(self._engine, run, reason, by)

    def declare_rederived(
        self, original: Ref, again: Ref, *, reason: str = "Re-derived independently", by: str | None = None
    ) -> Handle:
        """Declare that agents who had no part in `original` reached the same conclusion, `again`, in another run.

        Args:
            original: The conclusion whose attribution is incomplete.
            again: The same conclusion, reached independently.
            reason: Why. It goes into the notice's erasable body, with `by`.
            by: Who decided it.

        Raises:
            InputError: The two differ, or are not independent.
        """
        from ledger.engine.quarantine import declare_rederived

        return declare_rederived(self._engine, original, again, reason, by)

    # Compression, erasure and holds

    def compress(
        self,
        *,
        older_than: timedelta | str | None = None,
        level: int = DEFAULT_LEVEL,
        summary: Summariser = None,
        run: RunRef | None = None,
        drop: Ref | Iterable[Ref] | None = None,
        skip_held: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Compressed:
        """Compress bodies without loss, and judge the lineage of those records afterwards.

        Args:
            older_than: Only records of this age, such as "90d".
            level: zstd's level.
            summary: Text, or a function of a run's name and records that returns it. With this, the bodies that no
                disputable decision rests on are first pruned, and the summary is recorded in their place.
            run: The sealed run to prune. By default, every run that was sealed `older_than` ago.
            drop: Prune only these records.
            skip_held: Leave out what is on hold, and do not refuse.
            dry_run: Return the plan, and change nothing.
            progress: Called with the work done and its total.

        Raises:
            LineageLostError: A decision needs one of the records in `drop`.
            ConflictError: A run to prune is on hold.
        """
        from ledger.engine.retention.compress import CompressionRequest, compress

        return compress(
            self._engine, CompressionRequest.of(older_than, level, summary, run, drop, skip_held), dry_run, progress
        )

    def add_attestations(self, attestations: Iterable[Attestation]) -> list[Handle]:
        """Log the signatures that a second party made with `attest`. Each is checked, and a repeat is harmless.

        Raises:
            InputError: A signature is not valid, or is for no compression of this log.
        """
        from ledger.engine.retention.compress import add_attestations

        return add_attestations(self._engine, attestations)

    def erase(
        self,
        record: Ref | Iterable[Ref] | None = None,
        *,
        reason: str,
        by: str | None = None,
        run: RunRef | None = None,
        subject: str | None = None,
        grep: str | None = None,
        after: Moment | None = None,
        before: Moment | None = None,
        older_than: timedelta | str | None = None,
        skip_held: bool = False,
        dry_run: bool = False,
    ) -> ErasureReceipt:
        """Log who erases what and why, then destroy those bodies for good. Read the receipt's `warnings`.

        Name the records, or give criteria, which must all hold.

        Args:
            record: The records to erase.
            reason: Why. It goes into the notice's erasable body, with `by`.
            by: Who does it. By default, this process's user.
            run: The records' run, or the run to erase.
            subject: The runs that concern this person.
            grep: The bodies that hold this text, in any letter case.
            after: Records from this time on.
            before: Records before this time.
            older_than: Records of this age, such as "7y".
            skip_held: Leave out what is on hold, and do not refuse.
            dry_run: Return the receipt, and change nothing.

        Raises:
            ConflictError: Some of it is on hold.
            VerificationError: The index is damaged; see `reindex`.
        """
        from ledger.engine.retention.erase import erase

        return erase(
            self._engine,
            record,
            reason=reason,
            by=by,
            run=run,
            subject=subject,
            grep=grep,
            after=after,
            before=before,
            older_than=older_than,
            skip_held=skip_held,
            dry_run=dry_run,
        )

    def scrub(self) -> None:
        """Destroy again all that was ever erased or pruned, as is needed after a file was restored from a backup.

        Raises:
            StorageError: A database's server still holds some of the text. The message says what to do.
        """
        from ledger.engine.retention.destroy import scrub

        scrub(self._engine)

    def hold(self, run: RunRef, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Place a legal hold: nothing that the run holds or rests on can be erased or pruned until `release`.

        Args:
            run: The run to hold.
            reason: Why. It goes into the notice's erasable body, with `by`.
            by: Who decided it.

        Raises:
            NotFoundError: There is no such run.
        """
        from ledger.engine.retention.hold import log_hold

        return log_hold(self._engine, run, reason, by, release=False)

    def release(self, run: RunRef, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Lift every hold on the run.

        Its arguments are those of `hold`.

        Raises:
            ConflictError: The run is not on hold.
        """
        from ledger.engine.retention.hold import log_hold

        return log_hold(self._engine, run, reason, by, release=True)

    # Exports and copies

    def export(
        self,
        folder: Address,
        *,
        withhold: bool = False,
        all_texts: bool = False,
        run: RunRef | Iterable[RunRef] | None = None,
        subject: str | Iterable[str] | None = None,
        after: Moment | None = None,
        before: Moment | None = None,
        anchor: Policy | bytes | Address | None = None,
        monitor: str | Iterable[str] = (),
        progress: Progress | None = None,
    ) -> Exported:
        """Write the whole log to a folder for an auditor, or bring an earlier export there up to date.

        Every leaf is written. A body is written if its record meets all the criteria.

        Args:
            folder: Where to.
            withhold: Write no bodies.
            all_texts: Write all bodies, although the earlier export withheld some.
            run: Only the bodies of these runs.
            subject: Only those of the runs that concern these people.
            after: Only those from this time on.
            before: Only those before this time.
            anchor: A policy whose witnesses must first cosign the very checkpoint that is exported.
            monitor: The addresses of monitors, which must first vouch for it.
            progress: Called with the number of records done and their total.

        Raises:
            ConflictError: The folder holds something else, or an export that withheld bodies and no choice is given.
        """
        from ledger.engine.disclosure import Disclosure
        from ledger.engine.export import export

        disclosure = Disclosure(withhold, all_texts, run, subject, after, before)
        return export(self._engine, folder, disclosure, anchor, monitor, progress)

    def backup(self, to: Address, *, progress: Progress | None = None) -> Copied:
        """Copy the ledger, without its secret, to a new folder or database, and audit the copy. Writers go on.

        Args:
            to: A folder, or a postgresql:// address.
            progress: Called with the work done and its total.

        Raises:
            ConflictError: There is a ledger at `to` already.
        """
        from ledger.engine.backup import backup

        return backup(self._engine, to, progress)

    @staticmethod
    def move(
        address: Address,
        to: Address,
        *,
        progress: Progress | None = None,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
    ) -> Copied:
        """Copy a ledger to a new folder or database, and close the old one to writers for good.

        Writers wait, and then get a ConflictError. `to`, `progress` and the errors are as for `backup`, and the
        other arguments as for `open`.
        """
        from ledger.engine.backup import move

        return move(address, to, progress, {"keys": keys, "state": state, "signer": signer})

    def reindex(self) -> int:
        """Rebuild the index from the log, and return the number of keys that were missing, extra or changed.

        Writers wait meanwhile. No record changes, and nothing is logged.
        """
        from ledger.engine.reindex import reindex

        return reindex(self._engine)

    # Witnesses and time stamps

    def anchor(
        self,
        policy: Policy | bytes | Address | None = None,
        *,
        tsa: str | Iterable[str] = (),
        time_roots: Files | None = None,
        monitor: str | Iterable[str] = (),
        timeout: Duration = 10,
    ) -> Anchored:
        """Ask witnesses to cosign the log, authorities to stamp it and monitors to read it. The result names failures.

        Args:
            policy: A tlog-policy, or its file, that gives the witnesses' addresses.
            tsa: The addresses of RFC 3161 authorities.
            time_roots: Certificates. A token that they do not vouch for is dropped.
            monitor: The addresses of monitors. They get the new leaves, and later proofs carry their statements.
            timeout: How long to wait for each answer. No write waits for them.

        Raises:
            InputError: There is nobody to ask, or the policy or an address cannot be read.
        """
        from ledger.engine.anchors.anchor import Anchorer

        return Anchorer(self._engine, policy, tsa, time_roots, timeout, monitor).round()

    def keep_anchored(
        self,
        policy: Policy | bytes | Address | None = None,
        *,
        every: Duration,
        tsa: str | Iterable[str] = (),
        time_roots: Files | None = None,
        monitor: str | Iterable[str] = (),
        timeout: Duration = 10,
        report: Callable[[Anchored | LedgerError], None] | None = None,
    ) -> Anchoring:
        """Do as `anchor` on a thread: now, `every` so long, and a last time when the result or the ledger is closed.

        `report` is told of each round. By default failures go to the logger "ledger".
        """
        from ledger.engine.anchors.anchor import Anchorer, Anchoring

        return Anchoring(Anchorer(self._engine, policy, tsa, time_roots, timeout, monitor), every, report)

    # Keys

    def rotate_key(self, signer: Signer | None = None, *, secret: Address | None = None) -> Rotated:
        """Hand the log over to a new key: `signer`'s, or that of the file `secret`, or of a secret that is made now.

        Raises:
            InputError: The new key is one that the log has had, or cannot be read.
        """
        from ledger.engine.keys.rotation import hand_over

        return hand_over(self._engine, signer, secret)

    def agent_key(self, agent: str) -> str:
        """Return, as a vkey, the key that the log has for an agent. Raises NotFoundError if it has none."""
        from ledger.engine.keys.rotation import agent_vkey

        return agent_vkey(self._engine.view(), agent)

    def rotate_agent_key(
        self, agent: str, key: Signer | VerifierKey | str | None = None, *, old: Signer | None = None
    ) -> Handle:
        """Give an agent a new key. Its present key signs the change.

        Args:
            agent: The agent's name.
            key: The new key. By default one is derived from the secret.
            old: The present key, if it is the agent's own.

        Raises:
            ConflictError: The present key is not at hand.
        """
        from ledger.engine.keys.rotation import rotate_agent

        return rotate_agent(self._engine, agent, key, old)

    def revoke_agent_key(self, agent: str) -> Handle:
        """End an agent's key. What it has signed stands, and the agent records nothing until it gets another.

        Raises:
            NotFoundError: The log has no key for that agent.
            ConflictError: The key is revoked already.
        """
        from ledger.engine.keys.rotation import revoke_agent

        return revoke_agent(self._engine, agent)

    @staticmethod
    def recover(
        address: Address,
        *,
        lost: bytes | Address | None = None,
        dry_run: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
        new_signer: Signer | None = None,
        secret: Address | None = None,
    ) -> Recovered:
        """Go on from an old copy, for good: log what was lost, and hand the log over to a new key.

        Args:
            address: The restored ledger.
            lost: A checkpoint from the lost part, for when the rollback guard knows of none or of an earlier one.
            dry_run: Say what was lost, and change nothing.
            keys: As for `open`.
            state: As for `open`.
            signer: As for `open`.
            new_signer: As `signer` for `rotate_key`.
            secret: As for `rotate_key`.
        """
        from ledger.engine.keys.recovery import recover

        engine = Engine(address, keys=keys, state=state, signer=signer, signing=not dry_run, recovering=True)
        return recover(engine, lost, dry_run, new_signer, secret)


def engine_of(ledger: Ledger) -> Engine:
    """Return what is behind a ledger, for the importers and the service. Raises InputError for anything else."""
    if not isinstance(ledger, Ledger):
        raise InputError(f"this needs an open Ledger, not {ledger!r:.80}")
    return ledger._engine


def _twin(ledger: Ledger) -> AsyncLedger:
    return AsyncLedger(ledger)


class AsyncLedger(AsyncTwin[Ledger]):
    """A ledger whose calls are awaited. It has those of `Ledger`, and none waits for the store on the event loop."""

    create = staticmethod(opening(Ledger.create, _twin))
    open = staticmethod(opening(Ledger.open, _twin))
    move = staticmethod(awaitable_function(Ledger.move))
    recover = staticmethod(awaitable_function(Ledger.recover))

    async def records(self, *, run: RunRef | None = None, **criteria: Unpack[Criteria]) -> Listing[Recorded]:
        """Return as a list what `Ledger.records` iterates over."""

        def listed() -> Listing[Recorded]:
            found = self.blocking.records(run=run, **criteria)
            return Listing(list(found), found.warnings)

        return await off_loop(listed)

    async def find_runs(self, *, limit: int | None = None, **criteria: Unpack[RunCriteria]) -> Listing[RunSummary]:
        """Return as a list what `Ledger.find_runs` iterates over, or its first `limit`."""

        def listed() -> Listing[RunSummary]:
            found = self.blocking.find_runs(**criteria)
            return Listing(list(islice(found, limit)), found.warnings)

        return await off_loop(listed)

    @property
    def verifier_keys(self) -> list[str]:
        """All keys that the log has had, oldest first, as of the last write or `refresh`."""
        return list(self._sink.last_seen().keys)

    add_attestations = awaitable(Ledger.add_attestations)
    agent_key = awaitable(Ledger.agent_key)
    anchor = awaitable(Ledger.anchor)
    argument = awaitable(Ledger.argument)
    attest = awaitable(Ledger.attest)
    attribution = awaitable(Ledger.attribution)
    attribution_dag_hash = awaitable(Ledger.attribution_dag_hash)
    backup = awaitable(Ledger.backup)
    blame = awaitable(Ledger.blame)
    collaborative_edit_lineage_signature = awaitable(Ledger.collaborative_edit_lineage_signature)
    compress = awaitable(Ledger.compress)
    compression_transformation_receipts = awaitable(Ledger.compression_transformation_receipts)
    contribution_confidence_receipt = awaitable(Ledger.contribution_confidence_receipt)
    credit = awaitable(Ledger.credit)
    declare_informational = awaitable(Ledger.declare_informational)
    declare_rederived = awaitable(Ledger.declare_rederived)
    dispute = awaitable(Ledger.dispute)
    erase = awaitable(Ledger.erase)
    erasures = awaitable(Ledger.erasures)
    export = awaitable(Ledger.export)
    find_contradictions = awaitable(Ledger.find_contradictions)
    get = awaitable(Ledger.get)
    get_argument_chain = awaitable(Ledger.get_argument_chain)
    hold = awaitable(Ledger.hold)
    holds = awaitable(Ledger.holds)
    impact = awaitable(Ledger.impact)
    impact_analysis = awaitable(Ledger.impact_analysis)
    keep_anchored = awaitable(Ledger.keep_anchored)
    lift_quarantine = awaitable(Ledger.lift_quarantine)
    lineage = awaitable(Ledger.lineage)
    outcome = awaitable(Ledger.outcome)
    per_step_contribution_receipt = awaitable(Ledger.per_step_contribution_receipt)
    prove = awaitable(Ledger.prove)
    quarantine = awaitable(Ledger.quarantine)
    quarantines = awaitable(Ledger.quarantines)
    receipt = awaitable(Ledger.receipt)
    reindex = awaitable(Ledger.reindex)
    release = awaitable(Ledger.release)
    revoke_agent_key = awaitable(Ledger.revoke_agent_key)
    rotate_agent_key = awaitable(Ledger.rotate_agent_key)
    rotate_key = awaitable(Ledger.rotate_key)
    runs = awaitable(Ledger.runs)
    scrub = awaitable(Ledger.scrub)
    seal = awaitable(Ledger.seal)
    status = awaitable(Ledger.status)
    step_history = awaitable(Ledger.step_history)
    trace = awaitable(Ledger.trace)
    trace_lineage = awaitable(Ledger.trace_lineage)
    verify = awaitable(Ledger.verify)
