"""The monitor, and the operator's end of the call. Every server here is the test's own."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from socket import create_connection

import pytest
from msgspec.structs import replace

from ledger import Ed25519Signer, InputError, Ledger, StorageError, VerificationError, verify_proof
from ledger.engine.anchors import clients
from ledger.limits import MAX_HEAD_BYTES, MAX_MONITOR_BYTES, MAX_MONITOR_CONNECTIONS
from ledger.records.kinds.log_key import LogKey
from ledger.records.kinds.run import Subjects
from ledger.server import monitor as module
from ledger.server.home import hash_of
from ledger.server.monitor import Monitor, MonitorServer
from ledger.tlog.keys import VerifierKey
from ledger.verify.annex import KeyChange
from ledger.verify.slots import Index
from ledger.verify.statement import AddLeaves, Statement
from tests.anchors.helpers import serving
from tests.forge import ORIGIN, Forge
from tests.monitor.helpers import anchor, complete, request, restated
from tests.monitor.test_cache import grow, twin_of
from tests.server import helpers as service
from tests.support import overwrite, record_loan
from tests.verify.test_forgeries import FORGERIES, evidence, forge  # noqa: F401


@pytest.fixture
def opened(forge, tmp_path):  # noqa: F811
    """Starts the forged log's monitor, and each further call starts it again."""
    monitors = []

    def start():
        for each in monitors:
            each.close()
        monitors.append(Monitor(tmp_path / "monitor", forge.key))
        return monitors[-1]

    start.folder = tmp_path / "monitor/logs" / hash_of(ORIGIN)
    yield start
    monitors[-1].close()


@pytest.mark.parametrize("cause", [each for each in FORGERIES if "commitment" not in each and each != "was erased"])
def test_a_log_that_breaks_a_rule_is_refused_for_good_and_the_evidence_is_kept(forge, opened, cause):  # noqa: F811
    monitor, honest, size = opened(), request(forge), forge.view.size
    assert monitor.add_leaves(honest)[0] == 200
    again = request(forge, size)
    FORGERIES[cause](forge)
    forge.sign()
    status, reason = monitor.add_leaves(request(forge, size))
    assert status == 410 and b"record " in reason
    assert (opened.folder / "refused.request").read_bytes() == request(forge, size)
    assert monitor.add_leaves(again) == opened().add_leaves(again) == (410, reason)


def test_a_checkpoint_before_a_records_signature_is_refused_but_a_request_may_end_there(forge, opened):  # noqa: F811
    monitor, size = opened(), forge.view.size
    assert [monitor.add_leaves(request(forge, *span))[0] for span in ((0, size - 1), (size - 1, size))] == [202, 200]
    evidence(forge)
    assert monitor.add_leaves(request(forge, size))[0] == 410


def test_a_stranger_cannot_have_a_log_refused(forge, opened):  # noqa: F811
    monitor, honest = opened(), AddLeaves.parse(request(forge))
    stranger, unknown = grow(Forge(), "x"), honest.checkpoint.replace(b"forged", b"other")
    for status, body in (
        (400, b"\xc1"),
        (404, bytes(replace(honest, checkpoint=unknown))),
        (403, request(stranger)),
        (422, bytes(replace(honest, leaves=[*honest.leaves[:-1], b"no record"]))),
        (422, bytes(replace(honest, leaves=[*honest.leaves, b"no record"]))),
        (422, bytes(replace(honest, leaves=[b"no record"]))),
        (409, request(forge, 1)),
        (200, bytes(honest)),
    ):
        assert monitor.add_leaves(body)[0] == status


def test_it_vouches_for_no_fork_and_no_earlier_state_even_after_a_restart(forge, opened):  # noqa: F811
    earlier, size = AddLeaves.parse(request(forge)), grow(forge, "x").view.size
    assert opened().add_leaves(request(forge))[0] == 200
    monitor = opened()
    assert monitor.add_leaves(bytes(replace(earlier, start=size, leaves=[]))) == (409, b"%d\n" % size)
    assert monitor.add_leaves(request(grow(twin_of(forge), *"abcdefgh"), size))[0] == 422
    assert monitor.add_leaves(request(forge, size))[0] == 200


def test_a_retired_key_is_turned_away_and_harms_nothing(forge, opened):  # noqa: F811
    monitor, size, new = opened(), forge.view.size, Ed25519Signer.generate()
    change = LogKey(1, size, forge.signer.public_key, new.public_key, b"", v=1, name=LogKey.name_of(1))
    entry = forge.add(replace(change, endorsement=forge.signer.sign(change.endorsed_text(ORIGIN))))
    assert monitor.add_leaves(request(forge))[0] == 403
    retired = forge.signer, forge.key
    forge.signer, forge.key = new, VerifierKey.ed25519(ORIGIN, new.public_key)
    path = tuple(forge.proof(entry, "record", without=forge.view.added[:-1]).path)
    keys = (KeyChange(entry.leaf.decode(), path),)
    assert monitor.add_leaves(bytes(replace(AddLeaves.parse(request(forge)), keys=keys)))[0] == 200
    forge.signer, forge.key = retired
    evidence(forge, "e1")
    assert monitor.add_leaves(request(forge, size + 1))[0] == 403
    assert not (opened.folder / "refused").exists()


def test_nothing_is_vouched_for_unless_it_is_stored(forge, opened, monkeypatch):  # noqa: F811
    def full(*_):
        raise OSError(28, "No space left on device")

    monitor = opened()
    assert monitor.add_leaves(request(forge, 0, 1))[0] == 202
    with monkeypatch.context() as patched, pytest.raises(StorageError, match="No space"):
        patched.setattr(module, "write_atomic", full)
        monitor.add_leaves(request(forge, 1))
    assert monitor.add_leaves(request(forge, forge.view.size)) == (409, b"0\n")
    assert monitor.add_leaves(request(forge))[0] == 200


@pytest.mark.parametrize("audit", ["kept", "damaged"])
def test_a_restart_gives_the_same_statement_from_the_kept_audit_or_the_leaves(forge, opened, monkeypatch, audit):  # noqa: F811
    monkeypatch.setattr(module, "_KEEP_EVERY", 4)
    monitor, size = opened(), forge.view.size
    monitor.add_leaves(request(forge))
    first = monitor.add_leaves(request(grow(forge, "x"), size))[1]
    size = forge.view.size
    same = request(forge, size)
    assert monitor.add_leaves(request(grow(forge, "y"), size, size + 1))[0] == 202
    if audit == "damaged":
        (opened.folder / "audit").write_bytes(b"damage")
    again = opened().add_leaves(same)[1]
    assert replace(Statement.open(again)[0], seconds=0) == replace(Statement.open(first)[0], seconds=0)


DAMAGE = {
    "cut": (lambda leaves: leaves[:-1], "leaves is damaged"),
    "emptied": (lambda leaves: b"", "leaves is damaged"),
    "garbled": (lambda leaves: leaves[:8] + b"\xff" + leaves[9:], "leaves is damaged"),
    "changed": (lambda leaves: leaves.replace(b'"name":"e2"', b'"name":"e3"'), "own copy .* is damaged"),
    "changed within the rules": (lambda leaves: leaves.replace(b'"name":"@s"', b'"name":"@t"'), "not those that it"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_leaves_are_never_reset_and_never_blamed_on_the_log(forge, opened, damage):  # noqa: F811
    forge.add(Subjects(v=1, run="r", name="@s"), [])
    opened().add_leaves(request(forge))
    change, cause = DAMAGE[damage]
    (opened.folder / "leaves").write_bytes(changed := change((opened.folder / "leaves").read_bytes()))
    with pytest.raises(StorageError, match=cause):
        opened().add_leaves(request(forge))
    assert (opened.folder / "leaves").read_bytes() == changed and not (opened.folder / "refused").exists()


def test_a_monitor_that_lost_its_checkpoint_does_not_start_afresh(forge, opened):  # noqa: F811
    opened().add_leaves(request(forge))
    (opened.folder / "checkpoint").unlink()
    with pytest.raises(StorageError, match="would vouch for a rollback"):
        opened().add_leaves(request(forge))


def test_a_damaged_checkpoint_or_a_lost_secret_is_named_as_the_monitors_own(forge, opened):  # noqa: F811
    opened().add_leaves(request(forge))
    (opened.folder / "checkpoint").write_bytes(b"")
    with pytest.raises(StorageError, match="own copy"):
        opened().add_leaves(request(forge))
    (opened.folder.parents[1] / "secret").unlink()
    with pytest.raises(InputError, match="the monitor's secret is missing"):
        opened()


def test_leaves_go_in_pieces_without_bodies_and_only_once(ledger, monitor, monkeypatch):
    monkeypatch.setattr(clients, "MAX_MONITOR_LEAVES", 3)
    sent, add = [], monitor.monitor.add_leaves
    monkeypatch.setattr(monitor.monitor, "add_leaves", lambda body: sent.append(body) or add(body))
    anchor(ledger, monitor)
    for name in ("first", "second"):
        record_loan(ledger, name)
        ledger.rotate_key(Ed25519Signer.generate())
        assert complete(ledger, monitor, run=name).complete
    assert sum(len(AddLeaves.parse(body).leaves) for body in sent) == ledger.size
    assert b"Credit score" not in b"".join(sent)


def test_anchoring_on_an_interval_ends_with_all_vouched_for(ledger, monitor):
    with ledger.keep_anchored(monitor=monitor.url, every="1h"):
        loan = record_loan(ledger)
    assert verify_proof(ledger.prove(loan.run), ledger.verifier_key, monitor=monitor.key).monitored.size == ledger.size


def test_proofs_stay_complete_while_writers_and_anchoring_go_on(ledger, monitor):
    loan = record_loan(ledger)
    anchor(ledger, monitor)
    with ledger.keep_anchored(monitor=monitor.url, every=0.001):
        for number in range(30):
            ledger.run(f"citing{number}").agent("a").propose("text", derived_from=[loan.score])
            assert verify_proof(ledger.prove(loan.run), ledger.verifier_key, monitor=monitor.key).complete


def test_two_monitors_vouch_in_one_proof(ledger, monitor, tmp_path):
    loan = record_loan(ledger)
    with MonitorServer(tmp_path / "second", ledger.verifier_key) as second:
        for each in (monitor, second):
            anchor(ledger, each)
    for each in (monitor, second):
        assert verify_proof(ledger.prove(loan.run), ledger.verifier_key, monitor=each.key).complete


def test_a_false_or_foreign_statement_is_not_stored(ledger, monitor):
    loan = record_loan(ledger)
    true = complete(ledger, monitor, loan.run)._findings.checkpoint.statements[0]
    signed = ledger.prove(loan.run).annex.statements[0].statement
    for changes, cause in (({"index_root": bytes(32)}, "FALSE"), ({"log": replace(true.log, size=1)}, "another")):
        with serving(lambda *_, changes=changes: (200, restated(monitor, signed, **changes).encode())) as url:
            done = ledger.anchor(monitor=url)
        assert not done.complete and cause in done.answers[0].error
    assert [each.statement for each in ledger.prove(loan.run).annex.statements] == [signed]


def test_an_index_that_lacks_a_node_says_so():
    with pytest.raises(VerificationError, match="is missing"):
        Index(lambda keys: {key: b"\1" for key in keys if key == b"c"}).root()


@pytest.mark.parametrize("table", [b"Ii", b"If"])
def test_the_operators_damaged_index_is_named_and_mended(ledger, monitor, table):
    loan = record_loan(ledger)
    anchor(ledger, monitor)
    overwrite(ledger, dict.fromkeys(ledger._engine.backend.scan(table), b"\x90"))
    with pytest.raises(VerificationError, match="ledger reindex"):
        ledger.prove(loan.run)
    ledger.reindex()
    assert complete(ledger, monitor, loan.run).complete


@pytest.mark.folder
def test_a_ledger_that_was_rolled_back_meets_a_conflict(ledger, address, monitor, tmp_path, cli):
    record_loan(ledger, "first")
    ledger.backup(tmp_path / "old")
    record_loan(ledger, "second")
    anchor(ledger, monitor)
    shutil.copytree(f"{address}.keys", tmp_path / "keys")
    with Ledger.open(tmp_path / "old", keys=tmp_path / "keys", state=tmp_path / "state") as old:
        for cause in ("more than this ledger has", "another history", "another history"):
            done = old.anchor(monitor=monitor.url)
            assert done.conflict and cause in done.answers[0].error
            record_loan(old, f"fork{old.size}")


def test_the_commands_from_the_monitor_to_the_auditor(ledger, address, tmp_path, cli):
    key, proof = ledger.verifier_key, tmp_path / "proof"
    record_loan(ledger)
    command = [sys.executable, "-m", "ledger", "monitor", tmp_path / "m", "--key", key, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            assert not cli("prove", address, "--run", "loan", "-o", proof, "--json").json["complete"]
            assert cli("verify", proof, "--key", key, "--monitor", tmp_path / "m/monitor.vkey").code == 1
            assert cli("anchor", address, "--monitor", url).code == 0
        finally:
            process.terminate()
    assert process.returncode == 0 and cli("anchor", address, "--monitor", url).code == 3
    assert cli("prove", address, "--run", "loan", "-o", proof, "--json").json["complete"]
    trust = "--key", key, "--monitor", tmp_path / "m/monitor.vkey", "--max-age", "1h"
    for question in (["verify"], ["attribution", "--run", "loan"], ["lineage", "--run", "loan"]):
        answer = cli(*question, proof, *trust, "--json")
        assert (answer.code, answer.json["complete"]) == (0, True)
        assert not any(code.startswith(("missing", "unchecked")) for code in answer.json["warning_codes"])
    assert (
        f"complete up to the log's first {ledger.size} records, as monitored at 20" in cli("verify", proof, *trust).out
    )
    assert cli("verify", proof, "--key", key, "--json").json["complete"] is False


def test_a_monitors_folder_is_its_own(monitor, ledger, tmp_path):
    with pytest.raises(StorageError, match="another monitor is running"):
        Monitor(tmp_path / "monitor", ledger.verifier_key)
    with pytest.raises(InputError, match="holds no monitor"):
        Monitor(tmp_path, ledger.verifier_key)
    monitor.monitor.close()
    assert "cannot use its state" in ledger.anchor(monitor=monitor.url).answers[0].error


def test_the_service_hands_out_complete_proofs_when_it_is_anchored_from_beside(ledger, address, monitor, tmp_path, cli):
    with service.serving(ledger, tmp_path) as site, site.client() as client:
        record_loan(client)
        assert cli("anchor", address, "--monitor", monitor.url).code == 0
        assert verify_proof(client.prove(run="loan"), ledger.verifier_key, monitor=monitor.key).complete


def test_it_has_the_witnesss_limits_and_its_own(monitor):
    def status(*headers):
        with closing(HTTPConnection(*monitor.server_address, timeout=10)) as connection:
            connection.request("POST", "/add-leaves", headers=dict(headers))
            return connection.getresponse().status

    assert status(("Content-Length", MAX_MONITOR_BYTES + 1)) == 413
    assert status(("Padding", "p" * MAX_HEAD_BYTES)) == 431
    with ExitStack() as stack:
        idle = [
            stack.enter_context(create_connection(monitor.server_address, 10)) for _ in range(MAX_MONITOR_CONNECTIONS)
        ]
        assert status() == 400 and idle[0].recv(1) == b""
