"""PostgreSQL as people run it: published, pooled, replicated, far away, and with its own settings."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ledger import ConflictError, Ledger, RollbackError, StorageError
from ledger.engine.keys import rollback
from tests.faults.scenarios import check_prefixes
from tests.postgres import Relay, Server, pgbouncer, pooler
from tests.server.helpers import until
from tests.store.test_postgres import files_holding
from tests.support import needs, record_loan


@pytest.fixture(autouse=True)
def _keys(tmp_path, monkeypatch, _no_outside_keys, postgres):
    monkeypatch.setenv("LEDGER_KEYS", str(tmp_path / "keys"))


def live_a_life(ledger):
    loan = record_loan(ledger)
    ledger.compress()
    gone = ledger.run("gone").agent("a").evidence("Zoë")
    ledger.erase(run="gone", reason="asked")
    verified = ledger.verify(ledger.verifier_key, cores=1)
    assert (verified.get(loan.decision).content, verified.get(gone).content) == ("Decline", None)


@pytest.mark.parametrize("old", [False, True], ids=["new tables", "those of version 0.1"])
def test_a_publication_of_all_tables(postgres, old):
    postgres.run(f"CREATE DATABASE {(name := f'published_{old:d}')}")
    Ledger.create(postgres.address(name)).close()
    if old:
        postgres.run("ALTER TABLE ledger_head REPLICA IDENTITY DEFAULT", name)
    with Ledger.open(postgres.address(name)) as ledger:
        postgres.run("CREATE PUBLICATION everything FOR ALL TABLES", name)
        live_a_life(ledger)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_is_not_in_utf8(postgres, encoding):
    postgres.run(f"CREATE DATABASE {encoding} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    with Ledger.create(postgres.address(encoding.lower())) as ledger:
        live_a_life(ledger)


def test_pgbouncer_keeps_ledgers_in_their_schemas(postgres):
    needs(pgbouncer(), "install PgBouncer")
    addresses = [postgres.new_address() + "%20--lock-timeout%3D20s" for _ in range(2)]
    with pooler(postgres, "session") as port:
        for number, address in enumerate(addresses):
            with Ledger.create(address.replace(f":{postgres.port}/", f":{port}/"), origin=f"log{number}") as ledger:
                live_a_life(ledger)
    for number, address in enumerate(addresses):
        with Ledger.open(address) as ledger:
            assert (ledger.origin, ledger.runs()) == (f"log{number}", ["loan", "gone"])


def test_a_transaction_pooler_cannot_send_a_write_to_another_ledger(postgres):
    needs(pgbouncer(), "install PgBouncer")
    addresses = [postgres.new_address() for _ in range(2)]
    for address in addresses:
        Ledger.create(address).close()
    with pooler(postgres, "transaction") as port:
        pooled = [address.replace(f":{postgres.port}/", f":{port}/") for address in addresses]
        with pytest.raises(StorageError), Ledger.open(pooled[0]) as first, Ledger.open(pooled[1]):
            first.run("r").agent("a").evidence("text")
    for address in addresses:
        with Ledger.open(address) as ledger:
            assert ledger.size == 0


def test_no_receipt_until_the_synchronous_standby_has_the_commit(own_postgres):
    primary, waiting = own_postgres, "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with (
        Ledger.create(primary.address()) as ledger,
        Ledger.open(primary.address()) as other,
        closing(Server(standby_of=primary)) as standby,
        ThreadPoolExecutor() as pool,
    ):
        primary.run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.run("ALTER SYSTEM SET client_min_messages = error")
        primary.run("SELECT pg_reload_conf()")
        until(lambda: primary.run("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        ledger.run("r").agent("a").evidence("first")
        standby.kill()
        for host in (ledger, ledger, other):  # the repeats find the record, which the standby still lacks
            call = pool.submit(host.run("r").agent("a").evidence, "text", name="e")
            until(lambda call=call: call.done() or primary.run(f"SELECT pg_cancel_backend(pid) {waiting}"))
            with pytest.raises(StorageError, match="synchronous standby"):
                call.result()
        standby.start()
        handle = ledger.run("r").agent("a").evidence("text", name="e")
        primary.kill()
        standby.run("SELECT pg_promote()")
        with Ledger.open(standby.address(), readonly=True) as promoted:
            assert promoted.verify(promoted.verifier_key, cores=1).get(handle).content == "text"


def test_a_cut_connection_is_not_taken_for_a_rollback(postgres, monkeypatch):
    address, read_note = postgres.new_address(), rollback._read_note
    with Ledger.create(address) as first, Ledger.open(address) as second:
        second.run("r").agent("b").evidence("before")

        def overtaken(path):  # `first` has the lock, and has read the checkpoint
            monkeypatch.setattr(rollback, "_read_note", read_note)
            postgres.run("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")
            second.run("r").agent("b").evidence("meanwhile")
            return read_note(path)

        monkeypatch.setattr(rollback, "_read_note", overtaken)
        with pytest.raises(StorageError, match="was lost") as failure:
            first.run("r").agent("a").evidence("text", name="e")
        assert not isinstance(failure.value, RollbackError)
        first.run("r").agent("a").evidence("text", name="e")
        assert len(list(first.verify(first.verifier_key, cores=1).records(kind="evidence"))) == 3


def test_a_call_takes_three_round_trips_and_sends_text_only_by_copy(postgres):
    with closing(Relay(postgres)) as relay, Ledger.create(relay.new_address()) as ledger:
        agents = [ledger.run(run).agent(name) for run in "rs" for name in "ab"]
        agents[0].propose("under the first key")
        ledger.rotate_agent_key("a")
        steps, trips = [each.propose("first") for each in agents * 3], []
        for number in range(80):  # through the ends of blocks
            before = relay.round_trips
            steps.append(agents[number % 4].propose("PRIVATE", derived_from=[steps[-4]]))
            trips.append(relay.round_trips - before)
        assert trips == [3] * 80
        holding = [data for data in relay.sent if b"PRIVATE" in data or b"PRIVATE".hex().encode() in data]
        assert len(holding) == 80 and all(data[5:11] == b"PGCOPY" for data in holding)


def test_a_plan_made_for_a_new_ledger_does_not_go_on_scanning_all_keys(postgres):
    address = postgres.new_address()
    schema = address.rpartition("%3D")[2]
    with Ledger.create(f"{address}&application_name={schema}") as ledger:
        agent = ledger.run("r").agent("a")
        for _ in range(16):  # the driver keeps a query after five uses, and the server its plan after five more
            with ledger.batch():
                for _ in range(100):
                    agent.evidence("text")
    until(lambda: not postgres.run(f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{schema}'"))
    [(inserted, read)] = postgres.run(f"""SELECT n_tup_ins, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
        WHERE schemaname = '{schema}' AND relname = 'ledger_keys'""")
    assert read < 1_600 < inserted


def test_what_a_writer_remembers_goes_when_another_commits(postgres):
    address = postgres.new_address()
    with Ledger.create(address) as first, Ledger.open(address) as second:
        agent = first.run("r").agent("a")
        agent.evidence("one")
        second.rotate_agent_key("a")
        agent.evidence("two")
        second.erase(run="r", reason="asked")  # which gives the open pack another table
        kept = agent.evidence("three")
        second.run("r").seal()
        with pytest.raises(ConflictError, match="sealed"):
            agent.evidence("four")
        assert second.verify(second.verifier_key, cores=1).get(kept).content == "three"


def test_several_writers_make_one_log(postgres):
    address, start = postgres.new_address(), threading.Barrier(4)

    def write(host):
        with Ledger.open(address) as ledger:
            agent = ledger.run("r").agent("a")
            start.wait(30)
            return [agent.evidence(name, name=name) for n in range(30) for name in (f"shared-{n}", f"{host}-{n}")]

    with Ledger.create(address) as ledger, ThreadPoolExecutor(4) as pool:
        handles = [handle for written in pool.map(write, range(4)) for handle in written]
        records = list(ledger.verify(ledger.verifier_key, cores=1).records(kind="evidence"))
        assert len(records) == 150 and {(r.id, r.content) for r in records} == {(h.id, h.name) for h in handles}
        check_prefixes(ledger, [each.receipt.checkpoint for each in handles])


def test_erased_text_leaves_recycled_wal_files_or_the_receipt_says_why_not(cli):
    secret = os.urandom(24).hex()
    with closing(Server("wal_recycle=on")) as server:
        server.run("CREATE ROLE writer LOGIN; GRANT CREATE ON SCHEMA public TO writer")
        address = server.address().replace("ledger@", "writer@")
        with Ledger.create(address) as ledger:
            for _ in range(3):  # some files are recycled before the erasure, and some by it
                server.run("CHECKPOINT")
                ledger.run("gone").agent("a").evidence(secret * 50_000)

        def erase():
            return cli("erase", address, "--run", "gone", "--reason", "asked", "--yes").out.splitlines()[0]

        first_line = erase()
        assert "not finished" in first_line and files_holding(server, secret.encode())
        assert cli("status", address, "--json").json["unfinished_erasures"] == 1
        scrubbed = cli("scrub", address)
        assert scrubbed.code == 3 and "GRANT" in scrubbed.err
        server.run(first_line[first_line.index("GRANT") :])
        server.run("SELECT pg_create_physical_replication_slot('behind', true)")
        first_line = erase()
        assert "not finished" in first_line and "replication slot" in first_line
        server.run("SELECT pg_drop_replication_slot('behind')")
        assert cli("scrub", address).code == 0 and files_holding(server, secret.encode()) == []
        assert cli("status", address, "--max-unfinished-erasures", 0).code == 0
        assert "not finished" not in erase()
