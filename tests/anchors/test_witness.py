"""The witness, over HTTP, as any log's client meets it."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from ledger import ConflictError, InputError, StorageError
from ledger.server import witness as module
from ledger.server.witness import Witness, WitnessServer, hash_of
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Ed25519Signer, VerifierKey
from ledger.tlog.merkle import leaf_hash, memory_reader, prove_consistency, root_of
from ledger.tlog.note import sign_note
from ledger.tlog.policy import Policy
from ledger.tlog.witness import AddCheckpoint
from tests.tlog.readers import open_under

ORIGIN = "example.com/log"
SIGNER = Ed25519Signer.generate()
KEY = VerifierKey.ed25519(ORIGIN, SIGNER.public_key)


def offer(old, size, history=b"", origin=ORIGIN, signer=SIGNER):
    hashes = [leaf_hash(b"%b%d" % (history, number)) for number in range(size)]
    key = VerifierKey.ed25519(origin, signer.public_key)
    signed = sign_note(Checkpoint(origin, size, root_of(hashes)).text, key, signer)
    return bytes(AddCheckpoint(old, prove_consistency(min(old, size), size, memory_reader(hashes)), signed))


def call(url, body=None, path="/add-checkpoint", headers=None):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read(), response.headers["Content-Type"]


@pytest.fixture
def server(tmp_path):
    with WitnessServer(tmp_path / "w", KEY, name="w.example.com") as running:
        yield running


def test_a_cosignature_meets_the_policy_and_is_served_to_monitors(server):
    path = f"/{hash_of(ORIGIN)}/checkpoint"
    assert server.url.startswith("http://127.0.0.1:")
    assert call(server.url, path=path)[0] == 404
    stranger = "— someone AAAAAAAA\n".encode()
    status, line, _ = call(server.url, offer(0, 5) + stranger)
    signed = AddCheckpoint.parse(offer(0, 5)).checkpoint + line
    assert status == 200
    assert open_under(Policy.parse(server.policy.encode()), signed).checkpoint.size == 5
    assert call(server.url, path=path)[:2] == (200, signed)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (offer(5, 9), 200),
        (offer(5, 5), 200),
        (offer(5, 9, origin="example.com/other"), 404),
        (offer(5, 9, signer=Ed25519Signer.generate()), 403),
        (offer(5, 3), 400),
        (offer(3, 3), 409),
        (offer(5, 5, b"fork"), 422),
        (offer(5, 9, b"fork"), 422),
        (b"\xff nonsense", 400),
        (b"", 400),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_statuses(server, body, status):
    call(server.url, offer(0, 5))
    assert call(server.url, body)[0] == status
    size = 9 if body == offer(5, 9) else 5
    assert call(server.url, offer(0, 9)) == (409, b"%d\n" % size, "text/x.tlog.size")


def test_requests_that_are_not_read(server):
    assert call(server.url, b"", headers={"Content-Length": str(10**9)})[0] == 413
    assert call(server.url, b"", headers={"Content-Length": "-1"})[0] == 411
    assert call(server.url, b"", path="/sign-subtree")[0] == 404
    assert call(server.url, path="/secret")[0] == 404


def test_of_racing_forks_only_one_is_cosigned(server):
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda number: call(server.url, offer(0, 4, b"%d-" % number))[0], range(8)))
    assert sorted(statuses) == [200] + [409] * 7


def test_nothing_is_cosigned_unless_it_is_stored(server, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(module, "write_atomic", full)
    assert call(server.url, offer(0, 5))[:2] == (500, b"the witness cannot use its state\n")


@pytest.mark.parametrize("damage", [b"", b"example.com/log\n5\n"])
def test_a_damaged_state_is_not_a_fresh_start(server, damage):
    call(server.url, offer(0, 5))
    (server.witness.folder / "logs" / hash_of(ORIGIN)).write_bytes(damage)
    assert call(server.url, offer(0, 2, b"fork"))[0] == 500


def test_it_cosigns_another_implementations_log(tmp_path, data):
    log = data / "vectors/tiles-300-witnessed"
    with WitnessServer(tmp_path / "w", log / "log.vkey", name="w") as server:
        signed = (log / "checkpoint").read_bytes()
        line = call(server.url, b"old 0\n\n" + signed)[1]
        assert open_under(Policy.parse(server.policy.encode()), signed + line).checkpoint.size == 300


def test_folders_that_are_refused(tmp_path, server, ledger):
    with pytest.raises(StorageError, match="another witness is running"):
        Witness(server.witness.folder, KEY)
    with pytest.raises(InputError, match="needs a name"):
        Witness(tmp_path / "new", KEY)
    with pytest.raises(ConflictError, match="holds no witness"):
        Witness(ledger._engine.keys_place, KEY, "w")
    with pytest.raises(InputError, match="not a log's"):
        Witness(tmp_path / "new", server.witness.key, "w")
    with pytest.raises(StorageError, match="could not listen"):
        WitnessServer(tmp_path / "new", KEY, name="first", port=server.server_address[1])
    with pytest.raises(ConflictError, match="is named 'first'"):
        Witness(tmp_path / "new", KEY, "second")
    (tmp_path / "new/logs").rmdir()
    with pytest.raises(StorageError, match="would cosign a rollback"):
        Witness(tmp_path / "new", KEY)


def test_the_command_remembers_after_a_kill(tmp_path):
    command = [sys.executable, "-m", "ledger", "witness", tmp_path / "w", "--key", str(KEY), "--port", "0", "--json"]
    seen = []
    for name, body, end in [(["--name", "w"], offer(0, 5), signal.SIGKILL), ([], offer(0, 3), signal.SIGTERM)]:
        with subprocess.Popen([*command, *name], stdout=subprocess.PIPE) as process:
            try:
                started = json.loads(process.stdout.readline())
                status = call(started["url"], body)[0]
            finally:
                process.send_signal(end)
        seen.append((status, process.returncode, started["key"]))
    assert seen == [(200, -9, started["key"]), (409, 0, started["key"])]
    assert started["url"] in (tmp_path / "w/policy").read_text()
    assert (tmp_path / "w/secret").stat().st_mode & 0o077 == 0


def test_the_checkpoint_of_a_fork_is_logged_as_evidence(server, caplog):
    call(server.url, offer(0, 5))
    fork = offer(5, 5, b"other")
    assert call(server.url, fork)[0] == 422
    assert repr(AddCheckpoint.parse(fork).checkpoint.decode()) in caplog.text


def test_closing_twice_closes_nobody_elses_file(tmp_path):
    witness = Witness(tmp_path / "w", KEY, "w")
    witness.close()
    with (tmp_path / "other").open("wb", buffering=0) as other:
        witness.close()
        assert other.write(b"x") == 1
