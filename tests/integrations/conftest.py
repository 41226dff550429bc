import pytest

from tests.integrations.helpers import Disk


@pytest.fixture
def disk(ledger, monkeypatch):
    return Disk(ledger, monkeypatch)


@pytest.fixture(autouse=True)
def _no_uploads(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def ledger(ledger):
    """Whatever an adapter wrote must pass an audit."""
    yield ledger
    if not ledger._engine.closed:
        ledger.verify(ledger.verifier_key)
