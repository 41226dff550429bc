"""The operator's side: asking witnesses, keeping their answers, and handing them on."""

import json
import queue
import re
import subprocess
import sys
import threading
import time

import pytest

from ledger import InputError, Ledger, StorageError, VerificationError, verify_path, verify_proof
from ledger.engine.anchors import stored as annex
from ledger.engine.anchors.anchor import Anchorer
from ledger.server.witness import WitnessServer
from ledger.tlog.policy import Policy
from ledger.tlog.witness import AddCheckpoint
from tests.anchors.helpers import Cosigner, nobody_listening, note, policy_of, said, serving, twin
from tests.support import record_loan
from tests.tlog.readers import open_under


def clockwork(cosigner, times):
    """A witness that checks nothing, and takes each cosignature's time from `times`."""
    times = iter(times)
    return serving(lambda body, _: (200, cosigner.line(AddCheckpoint.parse(body).checkpoint, next(times))))


def test_proofs_receipts_exports_and_the_ledger_carry_cosignatures(ledger, witness, tmp_path, address):
    loan = record_loan(ledger)
    with pytest.raises(VerificationError, match="not met"):
        verify_proof(ledger.prove(loan.decision), policy=witness.policy)
    done = ledger.anchor(witness.policy)
    assert (done.size, done.complete, done.conflict) == (ledger.size, True, False)
    ledger.prove(loan.decision).save(tmp_path / "proof")
    ledger.receipt(loan.decision).save(tmp_path / "receipt")
    ledger.export(tmp_path / "export")
    for path in (tmp_path / "proof", tmp_path / "receipt", tmp_path / "export", address):
        verified = verify_path(path, policy=witness.policy, max_age="1h")
        assert verified.witnessed.size == done.size
        assert said(verified.shown, "witness quorum", "audit.example.com/w")
        assert said(verified.not_shown, "Anything after", f"{verified.witnessed.time:%Y-%m-%d %H:%M:%S} UTC")
        assert verified.existed_by(loan.decision).time == verified.witnessed.time
        unasked = verify_path(path, ledger.verifier_key)
        assert unasked.existed_by(loan.decision) is None
        assert said(unasked.not_shown, "you named none")
    assert open_under(Policy.parse(witness.policy.encode()), (tmp_path / "export/checkpoint").read_bytes()).time


def test_records_after_the_last_anchor(ledger, witness):
    first = note(ledger, "first", run="one")
    size = ledger.anchor(witness.policy).size
    late = note(ledger, "late", run="two")
    assert verify_proof(ledger.prove(first), policy=witness.policy).witnessed.size == size
    assert verify_proof(ledger.receipt(first), policy=witness.policy).witnessed.size == size
    for check in (ledger.verify, lambda **trust: verify_proof(ledger.prove(late), **trust)):
        with pytest.raises(VerificationError, match=f"covers only the first {size} records"):
            check(policy=witness.policy)
        verified = check(policy=witness.policy, allow_unwitnessed=True)
        assert "NOT witnessed" in verified.summary
        assert verified.existed_by(late) is None


def test_an_empty_log_can_be_anchored(ledger, witness):
    assert ledger.anchor(witness.policy).complete
    assert ledger.verify(policy=witness.policy, max_age=60).witnessed.size == 0
    record = note(ledger, "first")
    assert ledger.anchor(witness.policy).complete
    assert verify_proof(ledger.prove(record), policy=witness.policy).witnessed.size == ledger.size


def test_each_record_keeps_its_earliest_time_and_a_quiet_log_stays_fresh(ledger, tmp_path, monkeypatch):
    cosigner, now, records = Cosigner("w"), int(time.time()), []
    with clockwork(cosigner, [*range(1000, 1006), now]) as url:
        policy = policy_of(ledger.verifier_key, [cosigner], urls=[url])
        for number in range(6):
            records.append(note(ledger, f"n{number}"))
            ledger.anchor(policy)
        with pytest.raises(VerificationError, match="could have been cut off"):
            ledger.verify(policy=policy, max_age="1d")
        ledger.anchor(policy)
    ledger.export(tmp_path / "export")
    whole = verify_path(tmp_path / "export", policy=policy, max_age="1d")
    for when, record in enumerate(records, 1000):
        proof = ledger.prove(record)
        assert len(proof.annex.anchors) <= 4
        for verified in (whole, verify_proof(proof, policy=policy, max_age="1d")):
            assert verified.existed_by(record).time.timestamp() == when
            assert verified.witnessed.time.timestamp() == now
    monkeypatch.setattr(annex, "_CARRIED", 1)
    sampled = ledger.verify(policy=policy)
    times = [sampled.existed_by(record).time.timestamp() for record in records]
    assert len(set(times)) < 6
    assert all(found >= true for true, found in enumerate(times, 1000))


@pytest.mark.parametrize(("own_records", "message"), [(0, "more than this ledger"), (2, "another"), (5, "another")])
@pytest.mark.folder
def test_rollback_and_split_view(tmp_path, address, cli, own_records, message):
    with Ledger.create(address) as ledger:
        key = ledger.verifier_key
        note(ledger, "common")
    with WitnessServer(tmp_path / "w", key, name="w") as witness:
        (tmp_path / "policy").write_text(witness.policy)
        with Ledger.open(address) as ledger:
            ledger.anchor(witness.policy)
        with twin(tmp_path, address) as fork, Ledger.open(address) as ledger:
            for number in range(2):
                note(ledger, f"true-{number}")
            for number in range(own_records):
                note(fork, f"false-{number}")
            assert ledger.anchor(witness.policy).complete
            refused = fork.anchor(witness.policy)
            assert (refused.complete, refused.conflict) == (False, True)
            assert message in refused.answers[0].error
            assert fork.verify(key).count == fork.size
            if own_records:
                with pytest.raises(VerificationError, match="covers only"):
                    fork.verify(policy=witness.policy)
            assert ledger.anchor(witness.policy).complete
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LEDGER_KEYS", f"{address}.keys")
            patch.setenv("LEDGER_STATE", str(tmp_path / "twin-state"))
            done = cli("anchor", tmp_path / "twin", "--policy", tmp_path / "policy")
        assert (done.code, done.out.split()[0]) == (1, "CONFLICT")


def test_a_lost_answer_is_made_up_for(ledger, witness):
    note(ledger, "first")
    witness.witness.add_checkpoint(b"old 0\n\n" + ledger.checkpoint.encode())
    note(ledger, "second")
    assert ledger.anchor(witness.policy).complete


def test_a_witness_that_hangs_holds_up_no_write_and_no_other_witness(ledger):
    good, slow, asked, release = Cosigner("good"), Cosigner("slow"), threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        release.wait(60)
        return 503, b"busy"

    note(ledger, "first")
    rounds = queue.Queue()
    with clockwork(good, range(1, 99)) as good_url, serving(hang) as slow_url:
        policy = policy_of(ledger.verifier_key, [good, slow], "any", [good_url, slow_url])
        with ledger.keep_anchored(policy, every="1h", timeout=60, report=rounds.put):
            assert asked.wait(60)
            note(ledger, "meanwhile")
            assert rounds.empty()
            release.set()
        assert [rounds.get().complete for _ in range(2)] == [True, True]
        assert ledger.verify(policy=policy).witnessed.size == ledger.size
        release.clear()
        assert ledger.anchor(policy, timeout=0.05).answers[1].error.startswith("no answer")
        release.set()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, b"<html>"), "signature line|newline"),
        ((200, "— other AAAAAAAA\n".encode()), "no cosignature by its key"),
        ((200, b"x" * 100_000), "longer than"),
        ((403, b"no"), "after a rotation"),
        ((500, b"\x1b[2J\xff"), r"HTTP 500: '\\x1b"),
    ],
    ids=["page", "stranger", "long", "key", "control"],
)
def test_bad_answers_are_named_and_not_kept(ledger, answer, message):
    record = note(ledger, "first")
    with serving(lambda *_: answer) as url:
        done = ledger.anchor(policy_of(ledger.verifier_key, [Cosigner("w")], urls=[url]))
    assert (done.complete, done.conflict, ledger.prove(record).annex) == (False, False, None)
    assert re.search(message, done.answers[0].error)


def test_a_redirect_is_not_followed(ledger):
    visits = []
    with (
        serving(lambda *_: visits.append(1) or (200, b"")) as elsewhere,
        serving(lambda *_: (307, b"", {"Location": elsewhere})) as url,
    ):
        done = ledger.anchor(policy_of(ledger.verifier_key, [Cosigner("w")], urls=[url]))
    assert ("HTTP 307" in done.answers[0].error, visits) == (True, [])


def test_failures_in_the_background_are_logged(ledger, caplog):
    with nobody_listening() as url:
        ledger.keep_anchored(policy_of(ledger.verifier_key, [Cosigner("w")], urls=[url]), every=60).close()
    assert "not anchored by witness w: no answer from" in caplog.text


def test_closing_the_ledger_anchors_its_last_records(ledger, witness, address):
    with Ledger.open(address) as writer:
        writer.keep_anchored(witness.policy, every="1h")
        note(writer, "last")
    assert ledger.verify(policy=witness.policy).witnessed.size == ledger.size > 0


def test_a_snapshot_that_the_log_has_outgrown(ledger, witness):
    note(ledger, "first")
    snapshot, anchorer = ledger._engine.view().snapshot, Anchorer(ledger._engine, witness.policy)
    note(ledger, "second")
    anchorer.require(snapshot)
    assert ledger.verify(policy=witness.policy, allow_unwitnessed=True).witnessed.size == snapshot.size
    ledger.anchor(witness.policy)
    assert not anchorer.round(snapshot).conflict
    with pytest.raises(StorageError, match="later checkpoint meanwhile"):
        anchorer.require(snapshot)


def test_bad_requests(ledger, address):
    for policy, message in [
        (None, "whom to ask"),
        (policy_of(ledger.verifier_key, [Cosigner("w")]), "no witness's address"),
        (policy_of(ledger.verifier_key, [Cosigner("w")], urls=["witness.example.com"]), "not an http"),
    ]:
        with pytest.raises(InputError, match=message):
            ledger.anchor(policy)
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match="read-only"):
        reader.anchor(policy)


def test_the_commands(ledger, witness, address, tmp_path, cli):
    record_loan(ledger)
    policy = tmp_path / "policy"
    with nobody_listening() as url:
        policy.write_text(witness.policy.replace(witness.url, url))
        assert cli("anchor", address, "--policy", policy).code == 3
    assert cli("verify", address, "--policy", policy).code == 1
    policy.write_bytes(b"\xef\xbb\xbf" + witness.policy.replace("\n", "\r\n").encode())
    done = cli("anchor", address, "--policy", policy, "--json")
    assert (done.code, done.json["complete"], done.json["size"]) == (0, True, ledger.size)
    verified = cli("verify", address, "--policy", policy, "--max-age", "15m", "--json").json
    shown = cli("show", address, "--policy", policy, "--run", "loan", "--record", "score", "--json").json
    assert shown["existed_by"]["time"] == verified["witnessed"]["time"]
    assert "existed by: " in cli("show", address, "--policy", policy, "--run", "loan", "--record", "score").out
    assert cli("verify", address, "--policy", policy, "--max-age", "soon").code == 2
    assert cli("verify", address, "--key", ledger.verifier_key, "--max-age", "1h").code == 2
    assert cli("anchor", address, "--policy", policy, "--every", "0").code == 2


def test_the_command_on_an_interval_anchors_once_more_when_stopped(ledger, witness, address, tmp_path):
    (tmp_path / "policy").write_text(witness.policy)
    command = [sys.executable, "-m", "ledger", "anchor", address, "--policy", tmp_path / "policy", "--json"]
    with subprocess.Popen([*command, "--every", "1h"], stdout=subprocess.PIPE) as process:
        try:
            first = json.loads(process.stdout.readline())
            note(ledger, "late")
        finally:
            process.terminate()
        last = json.loads(process.stdout.read())
    assert (first["size"], last["size"], process.returncode) == (0, ledger.size, 0)
