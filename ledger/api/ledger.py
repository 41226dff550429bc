"""The ledger as a runtime sees it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, Unpack

import msgspec

from ledger.api.verified import Verified, verify_with
from ledger.engine import prove as prover
from ledger.engine.anchors.stored import AnnexedSource, cosigned_checkpoint
from ledger.engine.backup import CopyCalls
from ledger.engine.custody import CustodyCalls
from ledger.engine.exporting import ExportCalls
from ledger.engine.keys.keyring import derive_log_key, keys_place, load_secret, log_key, sign_checkpoint
from ledger.engine.quarantine import ReviewCalls
from ledger.engine.retention.calls import RetentionCalls
from ledger.errors import ConflictError, InputError
from ledger.lineage.reading import find_record
from ledger.recording.batch import Batch
from ledger.recording.run import Run
from ledger.records.handle import Ref
from ledger.records.names import check_name
from ledger.store.address import (
    FORMAT,
    IDENTITY_KEY,
    Address,
    Identity,
    create_backend,
    exists,
    local_folder,
    public_name,
)
from ledger.store.index import check_index
from ledger.store.log import CHECKPOINT_KEY
from ledger.store.source import retry_if_erased
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Signer, VerifierKey, check_key_name
from ledger.tlog.merkle import EMPTY_ROOT
from ledger.verify.findings import Findings
from ledger.verify.proof_file import Proof
from ledger.verify.receipt import Receipt
from ledger.verify.trust import Keys, Trust, TrustOptions, load_checkpoint

if TYPE_CHECKING:
    from ledger.api.aio import AsyncLedger
    from ledger.verify.audit.audit import Progress


def _create(address: Address, origin: str | None, keys: Address | None, signer: Signer | None) -> bool:
    ledger_id = os.urandom(16).hex()
    origin = f"ledger.invalid/{ledger_id[:16]}" if origin is None else check_name(origin, "origin")
    check_key_name(origin)
    secret = load_secret(keys_place(local_folder(address), keys), create=True)
    signer = signer or derive_log_key(secret, ledger_id)
    key = VerifierKey.ed25519(origin, signer.public_key)
    items = {
        IDENTITY_KEY: msgspec.json.encode(Identity(FORMAT, origin, ledger_id, key.public_key)),
        CHECKPOINT_KEY: sign_checkpoint(Checkpoint(origin, 0, EMPTY_ROOT), key, signer),
    }
    return create_backend(address, items)


class Ledger(ReviewCalls, RetentionCalls, CustodyCalls, ExportCalls, CopyCalls):
    """Safe to share between threads, to use after a fork, and to open in several processes at once."""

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
        """Create a ledger, and its secret if there is none, and open it. `origin` is its permanent, public name."""
        created = not exists(address) and _create(address, origin, keys, signer)
        if not created and not exist_ok:
            raise ConflictError(f"{public_name(address)} is a ledger already")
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
    ) -> Self:
        """Open a ledger. Reading needs no secret. `signer` holds the log's key, if the secret does not."""
        return cls(address, readonly=readonly, keys=keys, state=state, signer=signer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def aio(self) -> AsyncLedger:
        """The same ledger, with calls to await."""
        from ledger.api.aio import AsyncLedger

        return AsyncLedger(self)

    @property
    def verifier_key(self) -> str:
        """The log's public key as a C2SP vkey. Auditors must get it by another route than the proofs."""
        return str(log_key(self.identity, self.view()))

    @property
    def checkpoint(self) -> str:
        """The latest signed checkpoint, without cosignatures."""
        return self.view().snapshot.checkpoint.decode()

    @property
    def size(self) -> int:
        return self.view().size

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> Run:
        """Begin a run, or go on with it. `subjects` are the people whom it concerns; `continues` names a sealed run."""
        return Run(self, name, subjects=subjects, continues=continues)

    def batch(self) -> Batch:
        """Make all records in a `with` block, of any run, one atomic commit."""
        return Batch(self, None)

    def receipt(self, record: Ref, *, run: str | None = None) -> Receipt:
        """Return a record's receipt, at the latest checkpoint that witnesses cosigned if that holds the record."""
        view = self.view()
        entry = find_record(view, record, run)
        return Receipt.of(entry, cosigned_checkpoint(view, entry.index), view.snapshot.read_node)

    def prove(
        self,
        record: Ref | Run | None = None,
        *,
        run: str | None = None,
        history: bool = False,
        withhold: bool = False,
        other_runs: bool = False,
        since: bytes | Address | None = None,
    ) -> Proof:
        """Prove a record with all that it rests on, or with `history` all revisions of its step, or a whole run.

        `withhold` leaves all bodies out; those of other runs are left out unless `other_runs` is set. `since` adds the
        proof that the log extends that checkpoint.
        """
        view = self.view()
        scope: prover.Scope = "history" if history else "record"
        if record is None or isinstance(record, Run) or hasattr(record, "sink"):
            run = run if record is None else getattr(record, "name", None)
            if run is None or history:
                raise InputError("say which record or which run to prove; a history needs a record")
            view.require_run(run)
            scope, entry = "run", next(iter(view.run_entries(run)))
        else:
            entry = find_record(view, record, run)
        return prover.prove(view, scope, entry, withhold, other_runs, None if since is None else load_checkpoint(since))

    def verify(
        self,
        key: Keys | Trust | None = None,
        *,
        progress: Progress | None = None,
        cores: int | None = None,
        **options: Unpack[TrustOptions],
    ) -> Verified:
        """Audit the whole ledger against `key`, which the caller must bring. Raises VerificationError."""
        from ledger.engine.retention.destroy import check_destroyed
        from ledger.verify.audit.audit import audit

        def check(trust: Trust) -> Findings:
            def audit_view(view: StoredView) -> Findings:
                audited = audit(AnnexedSource(self.backend.address, view), trust, progress=progress, cores=cores)
                check_index(view.snapshot)
                return audited

            self._require_open()
            self.backend.check_structure()
            findings = retry_if_erased(self.backend, self.view, audit_view)
            return msgspec.structs.replace(findings, is_destroying=not check_destroyed(self, findings.view))

        return verify_with(Trust.of(key, **options), check)

    def __repr__(self) -> str:
        return f"<ledger {self.origin!r}>"
