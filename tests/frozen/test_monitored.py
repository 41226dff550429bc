"""Complete proofs, and the state of a monitor and of its ledger, stay valid in every later version."""

import json
import tarfile
from pathlib import Path

import pytest

from ledger import Ledger, verify_path, verify_proof
from ledger.server.monitor import MonitorServer
from tests.format.second_monitor import verify_complete
from tests.frozen.make_monitored import ARCHIVE, verdicts

TRUST = {"key": "first.vkey", "monitor": "monitor/monitor.vkey"}


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_each_proof_is_complete_answers_as_it_did_and_has_a_true_statement():
    expected = json.loads(Path("answers.json").read_text())
    assert len(expected) > 5
    for name, then in expected.items():
        assert verdicts(verify_path(name, **TRUST)) == then, name
        assert verify_complete(Path(name).read_bytes(), *(Path(file).read_text() for file in TRUST.values()))
    assert verify_path("export", statements_in=expected, **TRUST).monitored.size == then["size"]


def test_the_ledger_and_its_monitor_go_on():
    with Ledger.open("ledger") as ledger, MonitorServer("monitor", "first.vkey") as monitor:
        assert verify_proof(ledger.prove(run="loan"), **TRUST).monitored.size < ledger.size
        assert ledger.anchor(monitor=monitor.url).complete
        assert verify_proof(ledger.prove(run="later"), **TRUST).monitored.size == ledger.size
