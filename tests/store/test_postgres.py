"""What is particular to PostgreSQL. `pytest --store postgres` runs the rest of the suite on it."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ledger import InputError, Ledger, StorageError
from ledger.recording.marks import draft_subjects
from tests.faults.scenarios import check_prefixes
from tests.postgres import Relay
from tests.support import ROOT, record_loan


@pytest.fixture(autouse=True)
def _keys(tmp_path, monkeypatch, _no_outside_keys):
    monkeypatch.setenv("LEDGER_KEYS", str(tmp_path / "keys"))


def test_the_secret_needs_a_place(postgres, monkeypatch):
    monkeypatch.delenv("LEDGER_KEYS")
    with pytest.raises(InputError, match="LEDGER_KEYS"):
        Ledger.create(postgres.new_address())


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        (lambda address: address, 2, "holds no ledger"),
        (lambda address: address.replace("/postgres?", "/absent?"), 3, "does not exist"),
        (lambda address: address + "&hunter2=1", 2, "not of the form"),
        (lambda address: address.replace("postgresql", "mysql"), 2, "not mysql://"),
    ],
)
def test_errors_name_the_cause_and_not_the_password(postgres, cli, change, code, cause):
    address = change(postgres.new_address().replace("ledger@", "ledger:hunter2@"))
    for command in ("key", "log"):
        done = cli(command, address)
        assert (done.code, cause in done.err, "hunter2" in done.err) == (code, True, False), done.err


@pytest.mark.parametrize("password", ["a@hunter2", "a/hunter2", "1/hunter2", "a@b:hunter2", "a@b/hunter2"])
def test_a_password_that_is_not_escaped_is_refused_before_it_is_looked_up(postgres, monkeypatch, password):
    monkeypatch.setattr("psycopg.connect", lambda **_: pytest.fail("it tried to connect"))
    with pytest.raises(InputError, match="%40") as refusal:
        Ledger.open(postgres.address().replace("ledger@", f"ledger:{password}@"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("misplaced", ["postgresql://u:hunter2@127.0.0.1/db", "postgres:///db?password=hunter2"])
@pytest.mark.parametrize(
    "command", ["key audit", "import audit", "verify audit --key", "demo", "witness --key k --name ex.com/w --port 0"]
)
def test_an_address_in_the_wrong_place_keeps_its_password(cli, tmp_path, monkeypatch, command, misplaced):
    monkeypatch.chdir(tmp_path)
    with Ledger.create("audit") as ledger:
        Path("k").write_text(ledger.verifier_key)
    done = cli(*command.split(), misplaced, "--json")
    assert done.code == 2 and "hunter2" not in done.out + done.err and not list(tmp_path.glob("postgres*"))


def test_a_list_of_settings_does_not_become_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("init", "log"):
        done = cli(command, "host=127.0.0.1 password=hunter2")
        assert done.code == 2 and "hunter2" not in done.err and not list(tmp_path.glob("host*"))


def test_acknowledged_records_survive_the_server_being_killed(own_postgres):
    acknowledged, stop = [], threading.Event()

    def write(host):
        with Ledger.open(own_postgres.address()) as ledger:
            number = 0
            while not stop.is_set():
                with contextlib.suppress(StorageError):  # and then the same name again
                    acknowledged.append(ledger.run("r").agent(host).evidence(str(number), name=f"{host}-{number}"))
                    number += 1
                time.sleep(0.001)

    def await_progress():
        goal = len(acknowledged) + 30
        while len(acknowledged) < goal:
            assert all(writer.is_alive() for writer in writers)
            time.sleep(0.005)

    with Ledger.create(own_postgres.address()) as ledger:
        writers = [threading.Thread(target=write, args=(host,)) for host in "abc"]
        for writer in writers:
            writer.start()
        try:
            for _ in range(4):
                await_progress()
                own_postgres.kill()
                own_postgres.start()
            await_progress()
        finally:
            stop.set()
            for writer in writers:
                writer.join()
        verified = ledger.verify(ledger.verifier_key)
        assert sorted(each.id for each in verified.records(kind="evidence")) == sorted(each.id for each in acknowledged)
        check_prefixes(ledger, [each.receipt.checkpoint for each in acknowledged])


@pytest.mark.parametrize("delivered", [True, False])
def test_a_connection_cut_after_commit_was_sent(postgres, delivered):
    with contextlib.closing(Relay(postgres, delivers=delivered)) as relay:  # noqa: SIM117
        with Ledger.create(relay.new_address()) as ledger:
            agent = ledger.run("r").agent("a")
            first = agent.evidence("first")
            relay.cut_at = b"PGCOPY"  # the text is the last that is sent
            with pytest.raises(StorageError):
                agent.evidence("once", name="e")
            assert ledger._engine.writer.update(lambda _, view: view.find("r", "e") is not None) == delivered
            again = agent.evidence("once", name="e")
            assert [each.id for each in ledger.verify(ledger.verifier_key).records(kind="evidence")] == [
                first.id,
                again.id,
            ]


def test_a_writer_whose_lock_was_broken_cannot_fork_the_log(postgres):
    address = postgres.new_address()
    with Ledger.create(address) as first, Ledger.open(address) as second:

        def work(builder):
            builder.view.txn._connection.run("SELECT pg_advisory_unlock_all()")
            second.run("second").agent("b").evidence("wins")
            return [builder.add(draft_subjects("first", "loses"))]

        with pytest.raises(StorageError):
            first._engine.writer.commit(work)
        assert first.verify(first.verifier_key).runs() == ["second"]


def test_a_forked_child_does_not_keep_its_dead_parents_lock(postgres):
    address = postgres.new_address()
    Ledger.create(address).close()
    reading, writing = os.pipe()
    if not (parent := os.fork()):

        def fork_and_die(*_):
            if not os.fork():
                os.close(writing)
                os.read(reading, 1)
            os._exit(0)

        Ledger.open(address)._engine.writer.update(fork_and_die)
    os.waitpid(parent, 0)
    with Ledger.open(address + "%20-clock_timeout%3D20s") as ledger:
        assert record_loan(ledger).decision.index
    os.close(writing)


def test_a_long_run_is_read_and_erased_in_bulk(postgres, monkeypatch):
    from ledger.store.postgres.connection import Connection

    with Ledger.create(postgres.new_address()) as ledger:
        agent, steps = ledger.run("r").agent("a"), []
        with ledger.batch():
            for number in range(2_000):
                steps.append(agent.propose(f"step {number}", derived_from=steps[-1:]))
        trips, run = [], Connection.run
        monkeypatch.setattr(Connection, "run", lambda *arguments: trips.append(1) or run(*arguments))
        assert [each.content for each in ledger.records(run="r", kind="step")] == [f"step {n}" for n in range(2_000)]
        assert ledger.prove(steps[-1])
        assert len(ledger.erase(run="r", reason="asked").erased) == 2_000
        assert ledger.verify(ledger.verifier_key, cores=1).get(steps[7]).content is None
        assert len(trips) < 1_000


def test_text_that_was_read_ahead_goes_with_an_erasure(postgres):
    address = postgres.new_address()
    with Ledger.create(address) as ledger, Ledger.open(address, readonly=True) as reader:
        with ledger.batch():
            for number in range(20):
                ledger.run("r").agent("a").evidence(str(number))
        records = list(reader.records(kind="evidence"))
        assert [each.content for each in records[:10]] == [str(number) for number in range(10)]
        ledger.erase(run="r", reason="asked")
        assert [each.content for each in records[10:]] == [None] * 10


def test_the_manuals_example(postgres, tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/postgresql.md").read_text(), re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {**os.environ, "DATABASE": postgres.new_address(), "PATH": path, "PYTHONPATH": str(ROOT)}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=settings, check=True)
    with Ledger.open(tmp_path / "audit", readonly=True) as moved:
        assert moved.runs() == ["r"]


def files_holding(server, *texts):
    found = []
    for path in server.folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            data = path.read_bytes()
            found += [path.name for text in texts if text in data]
    return found


@pytest.mark.parametrize("compressed", [False, True])
def test_no_file_of_the_server_holds_erased_text(own_postgres, compressed):
    secret, undone = os.urandom(300_000), os.urandom(64).hex()  # zstd keeps random bytes as they are
    samples = [secret[at : at + 16] for at in range(150_000, 151_000, 100)]  # a row's or page's end may cut one
    with Ledger.create(own_postgres.address()) as ledger:
        ledger.run("gone").agent("a").evidence(secret)
        kept = ledger.run("kept").agent("a").evidence("stays")
        ledger._engine.backend.write(lambda txn: txn.append_bodies(undone.encode()))
        if compressed:
            ledger.compress()
        own_postgres.run("ANALYZE; CHECKPOINT")
        assert files_holding(own_postgres, *samples)
        assert "WAL" in ledger.erase(run="gone", reason="asked").as_json()["beyond_reach"]
        assert files_holding(own_postgres, *samples, undone.encode()) == []
        assert ledger.verify(ledger.verifier_key).get(kept).content == "stays"
