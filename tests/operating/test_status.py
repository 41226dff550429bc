import time

import pytest

from ledger import StorageError
from ledger.engine import backup
from ledger.engine.retention import destroy
from tests.anchors.conftest import authority, make_authority, witness  # noqa: F401
from tests.anchors.helpers import serving
from tests.monitor.conftest import monitor  # noqa: F401
from tests.support import record_loan


def fail(*_):
    raise StorageError("the disk is full")


def test_the_status_and_its_limits(ledger, address, cli, monkeypatch):
    assert cli("status", address, "--max-open-age", "1s", "--max-gaps", 0).code == 0
    record_loan(ledger)
    with ledger.batch():
        ledger.run("stuck").agent("a").gap("Lost").draft.time = int((time.time() - 7200) * 1e6)
    record_loan(ledger, "busy", seal=False)
    monkeypatch.setattr(destroy, "_destroy", fail)
    with pytest.raises(StorageError):
        ledger.erase(run="loan", reason="asked")
    status = cli("status", address, "--json").json
    expected = {"size": ledger.size, "runs": 3, "open_runs": 2, "oldest_open_run": "stuck", "gaps": 1}
    assert (expected | {"unfinished_erasures": 1, "backup_age": None, "healthy": True}).items() <= status.items()
    assert 7200 <= status["oldest_open_age"] < 7500 and 10_000 < status["disk_bytes"] < 10**8
    for option, passed, kept in [
        ("--max-size", 3, ledger.size),
        ("--max-disk", "1.5kB", "1 GiB"),
        ("--max-open-runs", 1, 2),
        ("--max-open-age", "1h", "3h"),
        ("--max-gaps", 0, 1),
        ("--max-unfinished-erasures", 0, 1),
        *([("--min-free-disk", "999999TB", "1")] if status["free_disk_bytes"] else []),
    ]:
        assert (cli("status", address, option, passed).code, cli("status", address, option, kept).code) == (1, 0)
    for task in ("anchor", "monitor", "backup"):
        late = cli("status", address, f"--max-{task}-age", "1y")
        assert late.code == 1 and "never, past the limit of 1y" in late.out
    assert cli("status", address, "--max-disk", "much").code == cli("status", address, "--max-open-age", "6m").code == 2


def test_only_a_backup_that_finished_counts(ledger, tmp_path, monkeypatch):
    record_loan(ledger)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(backup, "_fill", fail)
        ledger.backup(tmp_path / "copy")
    assert ledger.status().backup_age is None
    ledger.backup(tmp_path / "copy")
    assert ledger.status().problems(max_backup_age="5min") == []


def test_a_cosignature_is_an_anchor(ledger, witness):  # noqa: F811
    record_loan(ledger)
    assert ledger.anchor(witness.policy).complete and ledger.status().anchor_age < 300


def test_a_monitors_statement_has_an_age_of_its_own(ledger, monitor):  # noqa: F811
    record_loan(ledger)
    assert ledger.anchor(monitor=monitor.url).complete
    record_loan(ledger, "later")
    assert ledger.status().monitor_age < 300 and ledger.status().anchor_age is None


def test_a_time_stamp_is_an_anchor(ledger, authority):  # noqa: F811
    record_loan(ledger)
    with serving(authority.answer) as url:
        assert ledger.anchor(tsa=url).complete and ledger.status().anchor_age < 300
