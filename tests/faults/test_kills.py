import json
import os
import subprocess
import sys

import pytest

from ledger import Ledger
from tests.faults.kills import text_of
from tests.faults.scenarios import check_prefixes
from tests.support import ROOT


def test_kills_lose_nothing_that_was_acknowledged(address, exhaustive):
    Ledger.create(address).close()
    command = [sys.executable, "-m", "tests.faults.kills", address, "1000" if exhaustive else "100"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stderr) == (0, "")
    acknowledged = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(acknowledged) > 10
    with Ledger.open(address) as ledger:
        verified = ledger.verify(ledger.verifier_key)
        for run, name, record_id, _ in acknowledged:
            record = verified.get(name, run=run)
            assert (record.id, record.content) == (record_id, text_of(name))
        check_prefixes(ledger, [checkpoint.encode() for *_, checkpoint in acknowledged])
        kinds = [record.kind for record in verified.records()]
        assert kinds.count("evidence") == kinds.count("decision")  # no batch landed in part
        assert "verification" in kinds
        assert ledger.compress(level=1).lineage.verdict == "LINEAGE_PRESERVED"
        assert {each.form for each in ledger._engine.backend.blobs.containers()} == {"segment"}
        stream = ledger._engine.backend.read_bodies(
            0, sum(each.plain_bytes for each in ledger.compression_transformation_receipts())
        )
        for record in verified.records(kind="step"):
            assert (f"doomed text {record.name}.".encode() in stream) == (record.body == "present")


# LMDB writes a commit's meta page, and then tells readers its number through the lock file. This dies in between.
DIES_UNANNOUNCED = """
import os, signal, sys
from ledger import Ledger
ledger = Ledger.open(sys.argv[1])
lock = os.open(sys.argv[1] + "/lock.mdb", os.O_RDWR)
before = ledger._engine.backend.database._env.info()["last_txnid"]
ledger.run("r").agent("a").evidence("large " * 60_000, name="unacknowledged")
ledger._engine.backend.database.write.begin()
at = os.pread(lock, 64, 0).index((before + 1).to_bytes(8, sys.byteorder))
os.pwrite(lock, before.to_bytes(8, sys.byteorder), at)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.folder
@pytest.mark.skipif(sys.platform != "linux", reason="it edits LMDB's lock file as that is on Linux")
def test_a_writer_killed_inside_lmdbs_commit_does_not_cost_the_next_its_record(ledger, address, tmp_path):
    environment = {**os.environ, "LEDGER_STATE": str(tmp_path / "state")}  # it would not live to note the commit
    subprocess.run([sys.executable, "-c", DIES_UNANNOUNCED, address], cwd=ROOT, env=environment, timeout=120)
    assert ledger.size == 0
    ledger.run("r").agent("a").evidence("small", name="acknowledged")
    ledger._engine.backend.database.settle()  # as any later opening does
    verified = ledger.verify(ledger.verifier_key)
    assert [each.name for each in verified.records(kind="evidence")] == ["unacknowledged", "acknowledged"]
