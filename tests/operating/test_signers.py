import os
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from ledger import Ed25519Signer, InputError, Ledger, StorageError
from ledger.server.witness import WitnessServer
from tests.server.helpers import Site, event, serve_command
from tests.support import needs, record_loan

MODULE = "/usr/lib/softhsm/libsofthsm2.so"
PIN = "pin 4711&x"
EVENT = '{"kind":"evidence","run":"%s","name":"e","agent":"a","content":"x"}\n'


class Kms:
    def __init__(self):
        self.key = Ed25519Signer.generate()
        self.public_key = self.key.public_key
        self.trouble = lambda: None

    def sign(self, message):
        self.trouble()
        return self.key.sign(message)


def down():
    raise ConnectionError("no route to the KMS")


@pytest.fixture
def kms(monkeypatch):
    signer = Kms()
    factories = SimpleNamespace(make=lambda: signer, other=Kms, down=down, nothing=lambda: None, text="x")
    monkeypatch.setitem(sys.modules, "our_kms", factories)
    monkeypatch.setenv("LEDGER_SIGNER", "our_kms:make")
    return signer


def test_every_command_takes_the_signer_and_some_need_none(kms, address, cli, tmp_path, monkeypatch):
    assert cli("init", address).code == 0
    with Ledger.open(address, signer=kms.key) as ledger:
        record_loan(ledger, seal=False)
    signing = [
        ("hold", "--run", "loan"),
        ("hold", "--run", "loan", "--release"),
        ("compress",),
        ("erase", "--run", "loan", "--reason", "asked", "--yes"),
        ("revoke", "--agent", "analyst"),
    ]
    for command, *options in signing:
        assert cli(command, address, *options).code == 0, command
    for number, name in enumerate(["our_kms:down", ""]):
        monkeypatch.setenv("LEDGER_SIGNER", name)
        for command, *options in [
            ("backup", "-o", tmp_path / f"copy{number}"),
            ("export", "-o", tmp_path / "export"),
            ("scrub",),
            ("reindex",),
            ("recover",),
            ("hold", "--list"),
            ("erase", "--run", "loan", "--reason", "asked", "--dry-run"),
        ]:
            assert cli(command, address, *options).code == 0, command
        assert cli("token", "revoke", address, cli("token", "create", address, "--proofs").out.strip()).code == 0
        refused = cli("hold", address, "--run", "loan")
        assert refused.code == (3 if name else 2)
        assert ("no route" if name else "LEDGER_SIGNER") in refused.err
    assert cli("move", address, tmp_path / "moved").code == 0


def test_the_demo_leaves_a_real_ledgers_signer_alone(kms, cli):
    kms.trouble = down
    assert cli("demo").code == 0 and os.environ["LEDGER_SIGNER"] == "our_kms:make"


def test_a_wrong_secret_is_refused_without_the_signer(kms, address, cli, tmp_path, monkeypatch):
    cli("init", address)
    (tmp_path / "wrong").write_text("f" * 64)
    monkeypatch.setenv("LEDGER_KEYS", str(tmp_path / "wrong"))
    assert "wrong key" in cli("token", "create", address, "--proofs").err


@pytest.mark.parametrize("has_signer", [False, True])
@pytest.mark.parametrize("has_records", [False, True])
def test_a_wrong_secret_is_refused_by_a_ledger_with_no_check_value(
    address, cli, tmp_path, monkeypatch, has_signer, has_records
):
    with monkeypatch.context() as older:
        older.setattr("ledger.engine.create.derive_secret_check", lambda *_: b"")
        with Ledger.create(address, signer=Kms() if has_signer else None) as ledger:
            if has_records:
                ledger.run("r").agent("a").evidence("x")
    assert cli("token", "create", address, "--proofs").code == (2 if has_signer and not has_records else 0)
    (tmp_path / "wrong").write_text("f" * 64)
    monkeypatch.setenv("LEDGER_KEYS", str(tmp_path / "wrong"))
    assert "wrong key" in cli("token", "create", address, "--proofs").err


def test_without_signing_the_signer_is_found_when_it_is_needed(kms, address):
    Ledger.create(address).close()
    with Ledger.open(address, signing=False) as ledger:
        record_loan(ledger)
        assert ledger.verify(ledger.verifier_key).runs() == ["loan"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("our_kms:other", "wrong key"),
        ("our_kms:absent", "cannot be loaded"),
        ("no_such_module:make", "PYTHONPATH"),
        ("our_kms:nothing", "NoneType"),
        ("our_kms:text", "a function"),
        ("token=a?pin-value=4711", "module:factory"),
    ],
)
def test_a_bad_name_is_explained(kms, address, cli, monkeypatch, name, cause):
    cli("init", address)
    monkeypatch.setenv("LEDGER_SIGNER", name)
    refused = cli("compress", address)
    assert refused.code == 2 and cause in refused.err and "4711" not in refused.err


def test_a_signer_that_is_down_or_slow_loses_nothing(kms, address, monkeypatch):
    monkeypatch.setenv("LEDGER_SIGNER_TIMEOUT", "0.5s")
    answered = threading.Event()
    with Ledger.create(address) as ledger:
        agent = record_loan(ledger, seal=False).run.agent("analyst")
        size = ledger.size
        for kms.trouble, cause in ((down, "no route to the KMS"), (answered.wait, "did not answer within 0.5 s")):
            with pytest.raises(StorageError, match=cause):
                agent.evidence("late", name="late")
            with pytest.raises(StorageError, match=cause):
                ledger.erase(run="loan", reason="asked")
        answered.set()
        assert ledger.size == size
        agent.evidence("late", name="late")
        verified = ledger.verify(ledger.verifier_key)
        assert [verified.get(name, run="loan").body for name in ("score", "late")] == ["present"] * 2


def test_a_ledger_moves_its_key_into_a_signer(kms, address, cli, monkeypatch):
    monkeypatch.delenv("LEDGER_SIGNER")
    first = cli("init", address, "--json").json["key"]
    refused = cli("rotate", address, "--signer", "pkcs11:token=a?pin-value=4711")
    assert refused.code == 2 and "pin-source" in refused.err and "4711" not in refused.err
    assert "LEDGER_SIGNER" in cli("rotate", address, "--signer", "our_kms:make").out
    with pytest.raises(InputError, match="LEDGER_SIGNER"):
        Ledger.open(address)
    monkeypatch.setenv("LEDGER_SIGNER", "our_kms:make")
    with Ledger.open(address) as ledger:
        record_loan(ledger)
        assert ledger.verify(first).runs() == ["loan"]


MAKE_KEYS = f"""
import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism
with pkcs11.lib({MODULE!r}).get_token(token_label="audit log").open(rw=True, user_pin={PIN!r}) as session:
    for label in ("log", "next"):
        ed25519 = {{Attribute.EC_PARAMS: bytes.fromhex("06032b6570")}}
        curve = session.create_domain_parameters(KeyType.EC_EDWARDS, ed25519, local=True)
        curve.generate_keypair(mechanism=Mechanism.EC_EDWARDS_KEY_PAIR_GEN, store=True, label=label, id=label.encode())
"""

SURVIVE = """
import os, sys, pkcs11
from ledger import Ledger
with Ledger.open("audit") as ledger:
    agent = ledger.run("long").agent("a")
    agent.evidence("first")
    if not (child := os.fork()):
        agent.evidence("in a child")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    pkcs11.lib(sys.argv[1]).reinitialize()  # as when the module restarts, every session ends
    agent.evidence("after a restart")
    assert len(list(ledger.verify(ledger.verifier_key).records(run="long"))) == 3
"""


@pytest.fixture
def hsm(tmp_path):
    """Runs Python in a folder with a SoftHSM token. A module reads its settings once in a process."""
    needs(
        find_spec("pkcs11") and shutil.which("softhsm2-util") and Path(MODULE).exists(),
        "install softhsm2 and the extra pkcs11",
    )
    (tmp_path / "tokens").mkdir()
    (tmp_path / "softhsm2.conf").write_text(f"directories.tokendir = {tmp_path}/tokens\n")
    (tmp_path / "pin").write_text(f"\ufeff{PIN}\r\n")
    env = {**os.environ, "SOFTHSM2_CONF": str(tmp_path / "softhsm2.conf")}
    initialise = ["softhsm2-util", "--init-token", "--free", "--label", "audit log", "--pin", PIN, "--so-pin", "000000"]
    subprocess.run(initialise, env=env, check=True, capture_output=True)

    def run(signer, *arguments):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run([sys.executable, *arguments], env={**env, "LEDGER_SIGNER": signer}, **options)

    assert run("", "-c", MAKE_KEYS).stderr == ""
    return run


def uri(path="token=audit%20log;object=log", pin="pin-source=file:pin"):
    return f"pkcs11:{path}?module-path={MODULE}&{pin}"


def test_softhsm_holds_the_key(hsm, tmp_path, cli):
    (tmp_path / "events.jsonl").write_text(EVENT % "r")
    assert hsm(uri(), "-m", "ledger", "init", "audit").stderr == ""
    first = cli("key", tmp_path / "audit").out.strip()
    assert hsm(uri(pin="pin-value=pin%204711%26x"), "-c", SURVIVE, MODULE).stderr == ""
    assert hsm(uri(), "-m", "ledger", "rotate", "audit", "--signer", uri("id=%6eext;type=private")).stderr == ""
    assert hsm(uri("object=next"), "-m", "ledger", "import", "audit", "events.jsonl").returncode == 0
    assert cli("verify", tmp_path / "audit", "--key", first).code == 0
    assert "wrong key" in cli("compress", tmp_path / "audit").err  # the secret on disk cannot sign


def test_the_service_signs_with_softhsm_and_anchoring_does_without(hsm, tmp_path, monkeypatch):
    signer, address = uri(pin=f"pin-source={tmp_path}/pin"), tmp_path / "audit"
    hsm(signer, "-m", "ledger", "init", "audit")
    with Ledger.open(address, signing=False) as ledger:
        with monkeypatch.context() as patch:
            patch.setenv("LEDGER_SIGNER", signer)
            patch.setenv("SOFTHSM2_CONF", str(tmp_path / "softhsm2.conf"))
            with serve_command(address) as (_, url):
                site = Site(ledger, url, tmp_path)
                assert site.post("/v1/events", site.token(agents=["analyst"]), [event("a")]).status == 200
        with WitnessServer(tmp_path / "witness", ledger.verifier_key, name="w") as witness:
            (tmp_path / "policy").write_text(witness.policy)
            assert hsm("", "-m", "ledger", "anchor", "audit", "--policy", "policy").returncode == 0
        assert ledger.verify(policy=witness.policy).runs() == ["run"]


def test_softhsms_errors_name_the_cause_and_never_the_pin(hsm, tmp_path):
    cases = [
        (uri(pin="pin-value=bad4711"), 2, "refused the PIN"),
        (uri(pin="pin-source=4711"), 2, "cannot be read"),
        (uri(pin="pin-value=pin%204711&x"), 2, "percent-encoded"),
        (uri("token=absent", "pin-value=4711"), 3, "token is not there"),
        (uri("token=audit%20log"), 2, "matches 2 private"),
        (f"pkcs11:object=log?module-path={MODULE}?pin-value=4711", 2, "lacks a separator"),
        ("pkcs11:object=log?pin-value=4711", 2, "module-path"),
        ("pkcs11:object=log?module-path=softhsm2.conf&pin-value=4711", 3, "module failed"),
    ]
    for signer, code, cause in cases:
        done = hsm(signer, "-m", "ledger", "init", "audit", "--json")
        assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
        assert "4711" not in done.stderr + done.stdout
    assert not (tmp_path / "audit").exists()
