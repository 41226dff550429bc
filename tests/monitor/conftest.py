import pytest

from ledger.server.monitor import MonitorServer


@pytest.fixture
def monitor(ledger, tmp_path):
    with MonitorServer(tmp_path / "monitor", ledger.verifier_key, name="audit.example.com/monitor") as server:
        yield server
