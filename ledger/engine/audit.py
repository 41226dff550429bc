"""Audits a stored ledger: the log as any auditor would, and then what only its store has."""

from msgspec.structs import replace

from ledger.engine.anchors.stored import AnnexedSource
from ledger.engine.engine import Engine
from ledger.engine.retention.destroy import check_destroyed
from ledger.store.index import IndexCheck
from ledger.store.source import retry_if_erased
from ledger.store.view import StoredView
from ledger.verify.audit.audit import Progress, audit
from ledger.verify.findings import Findings
from ledger.verify.trust import Trust


def audit_store(engine: Engine, trust: Trust, progress: Progress | None, cores: int | None) -> Findings:
    def audit_view(view: StoredView) -> Findings:
        source, index = AnnexedSource(engine.backend.address, view), IndexCheck(view.snapshot)
        findings = audit(source, trust, progress=progress, cores=cores, observe=index.take)
        if not findings.resumed_at:  # no answer from the findings rests on the store's index
            if trust.earlier_audit:
                engine.backend.check_structure()
            index.finish()
        return findings

    engine.require_open()
    if not trust.earlier_audit:
        engine.backend.check_structure()
    findings = retry_if_erased(engine.backend, engine.view, audit_view)
    return replace(findings, is_destroying=not check_destroyed(engine, findings.view, findings.resumed_at))
