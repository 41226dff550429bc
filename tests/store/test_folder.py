"""The local store: its files, its keys and its guard."""

import os
import shutil
import stat
import subprocess
import sys

import lmdb
import pytest

from ledger import (
    ConflictError,
    Ed25519Signer,
    InputError,
    Ledger,
    NotFoundError,
    RollbackError,
    StorageError,
    VerificationError,
    verify_path,
)
from ledger.store.local import mounts as safety
from tests.support import record_loan


@pytest.fixture
def path(tmp_path):
    with Ledger.create(tmp_path / "audit", origin="example.com/test") as ledger:
        record_loan(ledger)
    return tmp_path / "audit"


def key_of(path):
    with Ledger.open(path, readonly=True) as ledger:
        return ledger.verifier_key


def write(path, count=1, size=1, **options):
    with Ledger.open(path, **options) as ledger, ledger.batch():
        for number in range(count):
            ledger.run("more").agent("a").evidence(f"{number} ".ljust(size, "x"))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "lock" not in file.name}


def python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)


def test_files_are_private_and_the_folder_holds_no_secret(path):
    keys = path.with_name("audit.keys")
    assert {stat.S_IMODE(each.stat().st_mode) for top in (path, keys) for each in (top, *top.rglob("*"))} == {
        0o700,
        0o600,
    }
    secret = (keys / "secret").read_bytes().strip()
    assert not any(secret in data for data in contents(path).values())
    assert [file.suffix for file, data in contents(path).items() if b"Credit score" in data] == [".pack"]


def test_reading_needs_no_secret_and_changes_nothing(path):
    shutil.rmtree(path.with_name("audit.keys"))
    before = contents(path.parent)
    assert verify_path(path, key_of(path)).get("score", run="loan").content == "Credit score 612"
    assert contents(path.parent) == before


def test_read_only_media(path, monkeypatch):
    for lock in path.glob("*lock*"):
        lock.unlink()
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert verify_path(path, key_of(path)).summary == "verified"
    assert list(path.glob("*lock*")) == []
    with pytest.raises(StorageError, match="read-only"):
        Ledger.open(path)


class TestWhatIsNoLedger:
    def test_opening_creates_nothing(self, tmp_path):
        for place in (tmp_path, tmp_path / "missing"):
            with pytest.raises(NotFoundError, match="is not a ledger"):
                Ledger.open(place)
        assert list(tmp_path.iterdir()) == []

    def test_creating_overwrites_nothing(self, path):
        with pytest.raises(ConflictError, match="a ledger already"):
            Ledger.create(path)
        with pytest.raises(ConflictError, match=r"origin 'example\.com/test'"):
            Ledger.create(path, origin="other", exist_ok=True)
        with pytest.raises(ConflictError, match="not empty"):
            Ledger.create(path.parent)
        (path / "data.mdb").unlink()
        with pytest.raises(ConflictError, match="not empty"):
            Ledger.create(path, exist_ok=True)

    @pytest.mark.parametrize("origin", ["", "two words", "a+b", "line\nbreak"])
    def test_a_bad_origin(self, tmp_path, origin):
        with pytest.raises(InputError):
            Ledger.create(tmp_path / "audit", origin=origin)
        assert list(tmp_path.iterdir()) == []

    def test_a_newer_format_is_refused_by_name(self, path):
        with lmdb.open(str(path)) as env, env.begin(write=True) as txn:
            txn.put(b"m", b'{"format":2}')
        with pytest.raises(InputError, match="in format 2"):
            Ledger.open(path)


class TestKeys:
    def test_a_missing_or_wrong_secret(self, path):
        secret, before = path.with_name("audit.keys") / "secret", contents(path)
        for text, cause in ((b"f" * 64, "wrong key"), (b"short", "shorter than 32")):
            secret.write_bytes(text)
            with pytest.raises(InputError, match=cause):
                Ledger.open(path)
        secret.unlink()
        with pytest.raises(InputError, match="secret is missing"):
            Ledger.create(path, exist_ok=True)
        assert (contents(path), secret.exists()) == (before, False)

    def test_a_read_only_secret(self, tmp_path, monkeypatch):
        vault = tmp_path / "vault"
        vault.mkdir()
        (vault / "secret").write_text("0123456789abcdef" * 4)
        real_open = os.open

        def read_only(path, flags, *more):
            if str(path).startswith(str(vault)) and flags & (os.O_RDWR | os.O_WRONLY):
                raise OSError(30, "Read-only file system")
            return real_open(path, flags, *more)

        monkeypatch.setattr(os, "open", read_only)
        monkeypatch.setenv("LEDGER_KEYS", str(vault))
        Ledger.create(tmp_path / "audit").close()
        shutil.copytree(tmp_path / "audit", tmp_path / "old")
        write(tmp_path / "audit", keys=vault / "secret")
        assert os.listdir(vault) == ["secret"]
        shutil.copytree(tmp_path / "old", tmp_path / "audit", dirs_exist_ok=True)
        with pytest.raises(RollbackError):
            Ledger.open(tmp_path / "audit")

    def test_a_ledger_made_again_in_the_same_place_has_another_key(self, path):
        old = key_of(path)
        shutil.rmtree(path)
        with Ledger.create(path, origin="example.com/test") as ledger:
            assert ledger.verifier_key != old

    @pytest.mark.parametrize("option", ["keys", "state"])
    def test_neither_keys_nor_state_inside_the_ledger(self, path, option):
        with pytest.raises(InputError, match="must be outside"):
            Ledger.open(path, **{option: path / "inside"})

    def test_no_default_keys_beside_a_mount_point(self, tmp_path, monkeypatch):
        monkeypatch.setattr(os.path, "ismount", lambda place: place == tmp_path / "volume")
        with pytest.raises(InputError, match="mount point"):
            Ledger.create(tmp_path / "volume")

    def test_a_kms_holds_the_logs_key(self, tmp_path):
        class Kms:
            def __init__(self):
                self.inner = Ed25519Signer.generate()
                self.public_key, self.sign = self.inner.public_key, self.inner.sign

        kms, path = Kms(), tmp_path / "audit"
        Ledger.create(path, signer=kms).close()
        write(path, signer=kms)
        with pytest.raises(InputError, match="wrong key"):
            write(path)
        kms.sign = lambda message: bytes(64)
        with pytest.raises(InputError, match="does not verify"):
            write(path, signer=kms)
        assert verify_path(path, key_of(path)).bodies == {"present": 1}


class TestRollback:
    def test_a_restored_store_stops_and_nothing_is_wiped(self, path):
        old = (path / "data.mdb").read_bytes()
        write(path)
        (path / "data.mdb").write_bytes(old)
        before = contents(path)
        with pytest.raises(RollbackError, match="rollback"):
            Ledger.open(path)
        assert contents(path) == before
        assert verify_path(path, key_of(path)).summary == "verified"

    def test_a_copy_that_went_its_own_way_stops_even_when_it_is_longer(self, path):
        keys, copy = path.with_name("audit.keys"), shutil.copytree(path, path.with_name("copy"))
        write(path)
        write(copy, count=9, keys=keys, state=path.with_name("elsewhere"))
        with pytest.raises(RollbackError, match="other records in their place"):
            Ledger.open(copy, keys=keys)

    def test_a_lost_journal_is_noticed(self, path):
        code = "import os, sys, ledger; ledger.Ledger.open(sys.argv[1]).run('r').agent('a').evidence('x'); os._exit(0)"
        assert python(code, path).returncode == 0
        (path / "journal").write_bytes(b"")
        with pytest.raises(RollbackError):
            Ledger.open(path)

    def test_a_checkpoint_that_was_tampered_with_is_not_built_on(self, path):
        with lmdb.open(str(path)) as env, env.begin(write=True) as txn:
            signed = txn.get(b"h")
            txn.put(b"h", signed[:-10] + (b"A" if signed[-10:-9] != b"A" else b"B") + signed[-9:])
        with pytest.raises(VerificationError):
            Ledger.open(path)

    def test_a_leaf_that_was_tampered_with_is_not_signed_again(self, path):
        data = path / "data.mdb"
        data.write_bytes(data.read_bytes().replace(b'"confidence":700000', b'"confidence":100000'))
        with pytest.raises(VerificationError, match="does not match the stored checkpoint"):
            Ledger.open(path)


class TestLmdb:
    def test_the_map_grows_within_a_commit_and_other_processes_follow(self, path, monkeypatch):
        monkeypatch.setattr("ledger.store.local.lmdb.MAP_HEADROOM", 64 << 10)
        code = (
            "import sys, ledger, ledger.store.local.lmdb as database; database.MAP_HEADROOM = 64 << 10\n"
            "with ledger.Ledger.open(sys.argv[1]) as opened, opened.batch():\n"
            "    for n in range(5000): opened.run('r').agent('a').evidence(n)"
        )
        with Ledger.open(path) as ledger:
            assert python(code, path).stderr == ""
            assert ledger.verify(ledger.verifier_key).bodies == {"present": 5007}
            write(path, count=10)

    def test_the_environment_cannot_choose_another_file_format(self, tmp_path):
        code = "import sys, ledger; ledger.Ledger.create(sys.argv[1]).close()"
        assert python(code, tmp_path / "a", env={**os.environ, "LMDB_DEFAULT_LIB_VERSION": "1"}).stderr == ""
        with lmdb.open(str(tmp_path / "a"), lib_version=0) as env:
            assert env.stat()["entries"] == 3

    def test_it_opens_under_a_limit_on_address_space(self, path):
        code = (
            "import resource, sys, ledger; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))\n"
            "ledger.Ledger.open(sys.argv[1]).run('r').agent('a').evidence(bytes(1 << 20))"
        )
        assert python(code, path).stderr == ""

    def test_names_that_no_key_could_hold_are_just_not_found(self, path):
        with Ledger.open(path) as ledger:
            for run, name in (("loan", "x" * 9000), ("x" * 9000, "score"), ("loan", ""), ("\ud800", "\ud800")):
                with pytest.raises(NotFoundError):
                    ledger.get(name, run=run)

    def test_a_network_file_system_is_refused(self, path, monkeypatch):
        table = path.parent / "mountinfo"
        table.write_text(f"36 35 0:1 / {path.parent} rw - nfs4 server:/ rw\n")
        monkeypatch.setattr(safety, "MOUNTS", table)
        for attempt in (lambda: Ledger.open(path), lambda: Ledger.create(path.with_name("new"))):
            with pytest.raises(StorageError, match=r"network file system.*ledger serve"):
                attempt()

    def test_writers_in_two_pid_namespaces_are_refused_only_at_once(self, path):
        code = (
            "import sys, ledger, ledger.store.local.mounts as safety; safety.pid_namespace = lambda: b'other'\n"
            "ledger.Ledger.open(sys.argv[1]).close()"
        )
        with Ledger.open(path):
            assert "PID namespace" in python(code, path).stderr
        assert python(code, path).stderr == ""


class TestPacks:
    def test_bodies_are_read_across_packs_and_the_journal(self, path, monkeypatch):
        monkeypatch.setattr("ledger.store.local.packs.PACK_BYTES", 500_000)
        with Ledger.open(path) as ledger:
            sizes = [10, 400_000, 20, 200_000, 200_000, 900_000, 30] * 3
            handles = [ledger.run("r").agent("a").evidence("x" * size) for size in sizes]
            assert [len(ledger.get(handle).content) for handle in handles] == sizes
            assert ledger.verify(ledger.verifier_key).summary == "verified"
        assert len(list(path.glob("bodies/*"))) > 3

    def test_a_refused_batch_leaves_no_text_behind(self, path):
        with Ledger.open(path) as ledger:
            agent = ledger.run("r").agent("a")
            with pytest.raises(NotFoundError), ledger.batch():
                for _ in range(2000):
                    agent.evidence("never recorded " * 50)
                agent.decide("d", evidence=["nowhere"])
            assert not any(b"never recorded" in data for data in contents(path).values())

    @pytest.mark.parametrize("damage", ["change", "cut", "delete"])
    def test_damage_names_the_record(self, path, damage):
        (pack,) = path.glob("bodies/*")
        data = pack.read_bytes()
        pack.write_bytes(data.replace(b"612", b"712") if damage == "change" else data[: data.index(b"612")])
        if damage == "delete":
            pack.unlink()
        with pytest.raises(VerificationError, match="@subjects" if damage == "delete" else "'score' in run 'loan'"):
            verify_path(path, key_of(path))

    def test_workers_find_what_one_process_finds(self, path):
        write(path, count=5000)
        with Ledger.open(path) as ledger:
            assert (
                ledger.verify(ledger.verifier_key, cores=2).as_json() == ledger.verify(key_of(path), cores=1).as_json()
            )
            (pack,) = path.glob("bodies/*")
            pack.write_bytes(pack.read_bytes().replace(b"\n4321 ", b"\n4322 "))
            with pytest.raises(VerificationError, match=r"record 43\d\d .* does not match its commitment"):
                ledger.verify(ledger.verifier_key, cores=2)
