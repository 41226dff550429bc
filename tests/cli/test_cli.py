import io
import os
import pty
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from ledger import Ledger, StorageError, VerificationError
from ledger.cli import cli as commands
from ledger.verify.audit import workers
from tests.support import record_loan


@pytest.fixture
def audit(tmp_path, cli):
    path = tmp_path / "audit"
    assert cli("init", path, "--origin", "example.com/loans").code == 0
    with Ledger.open(path) as ledger:
        record_loan(ledger)
    return path


@pytest.fixture
def key(audit, cli):
    return cli("key", audit).out.strip()


def test_prove_and_verify_with_the_ledger_deleted(audit, key, cli, tmp_path):
    proof = tmp_path / "one.proof"
    assert cli("prove", audit, "--run", "loan", "--record", "verdict", "-o", proof).code == 0
    fingerprint = cli("key", audit, "--json").json["key_fingerprint"]
    shutil.rmtree(audit)
    (tmp_path / "keys.txt").write_bytes(f"\ufeff# from the bank\r\n\r\n{key}".encode())
    done = cli("verify", proof, "--key", tmp_path / "keys.txt")
    assert (done.code, done.out.split("\n")[0]) == (0, "verified")
    assert fingerprint in done.out
    assert (
        cli("show", proof, "--key", key, "--run", "loan", "--record", "score", "--json").json["content"].endswith("612")
    )
    for evidence, code, relation in (("score", 0, "direct"), ("income", 0, "indirect"), ("unused", 1, "none")):
        done = cli(
            "dispute", proof, "--key", key, "--run", "loan", "--record", "verdict", "--evidence", evidence, "--json"
        )
        assert (done.code, done.json["relation"]) == (code, relation)

    proof.write_bytes(proof.read_bytes().replace(b"score 612", b"score 712"))
    done = cli("verify", proof, "--key", key, "--json")
    assert (done.code, done.json["verified"], done.json["shown"]) == (1, False, [])
    assert "'score'" in done.err
    done = cli("dispute", proof, "--key", key, "--run", "loan", "--record", "verdict", "--evidence", "score", "--json")
    assert (done.code, {"relation", "path"} & set(done.json)) == (1, set())


def test_since_reads_a_checkpoint_as_windows_saves_it(audit, key, cli, tmp_path):
    seen, proof = tmp_path / "seen", tmp_path / "proof"
    seen.write_bytes(b"\xef\xbb\xbf" + cli("checkpoint", audit).out.replace("\n", "\r\n").encode().rstrip())
    with Ledger.open(audit) as ledger:
        record_loan(ledger, "later")
    assert cli("prove", audit, "--run", "later", "--since", seen, "-o", proof).code == 0
    for path in (proof, audit):
        assert (
            "extends your earlier checkpoint"
            in cli("verify", path, "--key", key, "--since", seen).out.split("Not shown")[0]
        )


def test_a_receipt_is_a_tlog_proof(audit, key, cli, tmp_path):
    assert cli("prove", audit, "--run", "loan", "--record", "score", "--receipt", "-o", tmp_path / "r").code == 0
    assert (tmp_path / "r").read_text().startswith("c2sp.org/tlog-proof@v1\n")
    assert cli("verify", tmp_path / "r", "--key", key, "--json").json["record"] == "score"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--run", "loan", "--agent", "reviewer"], ["risk-2", "verdict"]),
        (["--kind", "EVIDENCE"], ["score", "income", "unused"]),
        (["--grep", "risk IS"], ["risk", "risk-2"]),
        (["--grep", "41000"], ["income"]),
        (["--grep", "bureau"], ["score"]),
        (["--subject", "customer-88", "--kind", "seal"], ["@seal"]),
        (["--subject", "customer-8"], []),
        (["--after", "2001-01-01", "--before", "2999-01-01T00:00+02:00", "--kind", "step"], ["risk"]),
        (["--before", "2001-01-01"], []),
    ],
)
def test_log_selects(audit, cli, options, names):
    assert [line["name"] for line in cli("log", audit, *options, "--json").lines] == names


def test_show_takes_an_id(audit, cli):
    (line,) = cli("log", audit, "--kind", "decision", "--json").lines
    for options in (["--run", "loan"], []):
        shown = cli("show", audit, *options, "--record", line["id"], "--json").json
        assert (shown["name"], shown["body"], shown["outcome"]) == ("verdict", "present", True)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("verify {audit}", 2, "without the log's key"),
        ("verify {audit} --key nonsense", 2, "does not exist"),
        ("verify {audit} --key a+b+c", 2, "verifier key"),
        ("verify {tmp}/nothing --key {key}", 2, "does not exist"),
        ("verify {tmp} --key {key}", 2, "not a ledger"),
        ("verify {audit}.keys/secret --key {key}", 1, "not a well-formed proof"),
        ("verify {audit} --key {key} --pin alice", 2, "AGENT=KEY"),
        ("log {tmp}/nothing", 2, "does not exist"),
        ("log {audit}.keys/secret", 2, "without the log's key"),
        ("log {audit} --kind rumour", 2, "use one of: evidence"),
        ("log {audit} --after 01/02/2024", 2, "not a date"),
        ("log {audit} --run nowhere", 2, "no run named"),
        ("show {audit} --run loan --record nothing", 2, "has no record"),
        ("dispute {audit} --run loan --record score --evidence score", 2, "about a decision"),
        ("prove {audit} --run loan -o {tmp}/no/folder", 2, "No such file"),
        ("prove {audit} --run loan --since {audit}.keys/secret -o {tmp}/p", 2, "earlier checkpoint cannot be read"),
        ("prove {audit}", 2, "Missing option"),
        ("init {audit}", 2, "a ledger already"),
        ("init {audit}.keys/secret", 2, "is a file"),
    ],
)
def test_bad_input_has_its_code_and_cause(audit, key, cli, tmp_path, line, code, cause):
    done = cli(*line.format(audit=audit, key=key, tmp=tmp_path).split(), "--json")
    assert (done.code, cause in done.err, cause in done.json["error"]) == (code, True, True), done.err


def test_recorded_text_cannot_control_the_terminal(audit, cli):
    text = "\x1b[2J\x9b\r\u202e\nverified"
    with Ledger.open(audit) as ledger:
        ledger.run("r").agent("a\u202e").evidence(text, name="e", source=text)
    show = ("show", audit, "--run", "r", "--record", "e")
    for done in (
        cli(*show),
        cli(*show, "--json"),
        cli("log", audit),
        cli("show", audit, "--run", "r", "--record", text),
    ):
        assert not set(done.out + done.err) & set("\x1b\x9b\r\u202e")
        assert "\nverified" not in done.out + done.err
    assert cli(*show, "--json").json["content"] == text


def test_every_command_has_help_and_takes_json(cli):
    for name in commands.list_commands(None):
        assert "--json" in cli(name, "--help").out or hasattr(commands.get_command(None, name), "commands"), name


def test_the_demo_leaves_a_ledger_that_verifies(cli, tmp_path):
    assert len(cli("demo", tmp_path / "demo", "--json").json["story"]) > 5
    path = tmp_path / "demo/ledger"
    assert cli("verify", path, "--key", cli("key", path).out).code == 0


def test_long_work_shows_a_bar_at_a_terminal(audit, key):
    with Ledger.open(audit) as ledger, ledger.batch():
        for number in range(2500):
            ledger.run("r").agent("a").evidence(number)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ledger", "verify", audit, "--key", key]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"Verifying" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("command", ["prove", "prov", "report"])
def test_an_output_never_overwrites_the_ledger_or_its_keys(audit, key, cli, tmp_path, command):
    (tmp_path / "alias").symlink_to(audit / "data.mdb")
    for target in (audit / "data.mdb", tmp_path / "alias", *(tmp_path / "audit.keys").iterdir()):
        before = target.read_bytes()
        assert cli(command, audit, "--run", "loan", "-o", target).code == 2
        assert target.read_bytes() == before
    for _ in range(2):
        assert cli(command, audit, "--run", "loan", "-o", tmp_path / "secret.proof").code == 0


def test_a_closed_output_is_not_reported_as_a_failed_verification(audit):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-u", "-m", "ledger", "log", audit]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_running_out_of_memory_decides_nothing(audit, key, cli, monkeypatch):
    monkeypatch.setattr(Ledger, "verify", Mock(side_effect=MemoryError))
    assert cli("verify", audit, "--key", key).code == 3


@pytest.mark.parametrize(("cause", "error"), [("KILL", StorageError), ("BUS", VerificationError)])
def test_a_worker_that_was_killed_is_told_from_one_that_crashed(cause, error):
    command = ["sh", "-c", f"ulimit -c 0; kill -{cause} $$"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker, pytest.raises(error):
        workers._receive(worker)


def test_a_proof_is_private_even_where_a_readable_file_was(audit, cli, tmp_path):
    proof = tmp_path / "p"
    proof.touch()
    proof.chmod(0o644)
    assert cli("prove", audit, "--run", "loan", "-o", proof).code == 0
    assert proof.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("sent", "cause"),
    [(b"\0\0\0\x09\x93\xc0", "died"), (b"\0\0\0\x07\x93\xc0\xa3bad\xc2", "bad")],
    ids=["cut", "error"],
)
def test_a_workers_cut_reply_or_error_fails_the_audit(sent, cause):
    with pytest.raises(VerificationError, match=cause):
        workers._receive(Mock(stdout=io.BytesIO(sent), wait=lambda: 1))
