import os
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent


def needs(condition, reason):
    """Skip on a user's machine, saying why. In CI everything must run."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def record_loan(ledger, name="loan", seal=True):
    """A small run with two agents, one edit, and evidence that was used directly, indirectly and not at all."""
    run = ledger.run(name, subjects=["customer-88"])
    analyst, reviewer = run.agent("analyst"), run.agent("reviewer")
    score = analyst.evidence("Credit score 612", name="score", source="bureau")
    with run.batch():
        income = analyst.evidence({"income": 41000}, name="income")
        unused = analyst.evidence(b"\xff\x00 a scan", name="unused")
        step = analyst.propose("Risk is moderate", name="risk", derived_from=[income], rejected=["Low"], confidence=0.7)
        edit = reviewer.edit(step, "Risk is high", name="risk-2", action="correct", confidence=0.9)
        decision = reviewer.decide("Decline", name="verdict", evidence=[score], derived_from=[edit], outcome=True)
    if seal:
        run.seal()
    return SimpleNamespace(run=run, score=score, income=income, unused=unused, step=step, edit=edit, decision=decision)


def overwrite(ledger, items):
    """Put values straight into the store, as damage or a dishonest operator would."""

    def put(txn, _):
        txn.put_many(items)
        txn.commit()

    ledger._engine.writer.update(put)
