import stat
import subprocess
import sys
from datetime import timedelta

import pytest

from ledger import ConflictError, InputError, Ledger, NotFoundError, VerificationError, VerifierKey, verify_path
from ledger.engine.copies import list_copies
from ledger.engine.keys.keyring import load_secret
from ledger.server.witness import WitnessServer
from ledger.tlog.checkpoint import open_checkpoint
from ledger.tlog.tiles import bundles_for, tile_reader
from tests.export.helpers import files_of, fill, holds
from tests.support import record_loan
from tests.tlog.readers import read_bundle


def present(out, ledger):
    verified = verify_path(out, ledger.verifier_key)
    assert verified.count == ledger.size
    return {(record.run, record.name) for record in verified.records() if record.body == "present"}


def test_an_export_answers_as_the_ledger_does(ledger, out):
    record_loan(ledger)
    fill(ledger, "bulk", 300)
    done = ledger.export(out)
    verified = verify_path(out, ledger.verifier_key)
    assert verified.summary == "verified"
    assert [each.as_json() for each in verified.records()] == [each.as_json() for each in ledger.records()]
    assert verified.not_shown == ledger.verify(ledger.verifier_key).not_shown
    assert (done.records, done.added, done.bodies, done.withheld) == (ledger.size, ledger.size, 307, 0)


@pytest.mark.parametrize("size", [0, 255, 256, 257, 512, 4_200])
def test_it_is_a_tiled_log_at_every_edge(ledger, out, size):
    if size:
        fill(ledger, "bulk", size - 2)  # with the agent's key and signature
    assert ledger.size == size or size > 1_024
    ledger.export(out)
    files = files_of(out)
    checkpoint = open_checkpoint(files["checkpoint"], [VerifierKey.parse(ledger.verifier_key)])
    read = tile_reader(checkpoint, files.get)
    leaves = [leaf for bundle in bundles_for(checkpoint.size) for leaf in read_bundle(bundle, files.get, read)]
    assert leaves == [entry.leaf for entry in ledger._engine.view().entries()]
    assert verify_path(out, ledger.verifier_key).count == ledger.size


def test_it_holds_no_secret_and_is_private(ledger, out):
    record_loan(ledger)
    ledger.export(out)
    secret = load_secret(ledger._engine.keys_place)
    stored = [path.read_bytes().strip() for path in ledger._engine.keys_place.glob("*") if path.is_file()]
    for data in files_of(out).values():
        assert not any(each in data for each in (secret, secret.hex().encode(), *stored) if each)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (out, *out.rglob("*"))} == {0o600, 0o700}


def test_withholding_leaves_every_record_and_no_text(ledger, out):
    record_loan(ledger)
    assert ledger.export(out, withhold=True).withheld == 7
    assert not holds(out, "Credit score") and not holds(out, "customer-88")
    verified = verify_path(out, ledger.verifier_key)
    assert verified.summary == "verified; 7 of 7 texts withheld"
    assert verified.dispute("verdict", "score", run="loan").relation == "direct"


def test_bodies_are_selected_by_run_subject_and_date(ledger, out):
    for name, subject in (("a", "ann"), ("b", "bob"), ("c", "ann")):
        ledger.run(name, subjects=subject).agent("clerk").evidence(f"<{name}>", name="e")
    second = ledger.get("e", run="b").time
    for criteria, runs in [
        ({"run": "b"}, "b"),
        ({"run": ["a", "b"]}, "ab"),
        ({"run": []}, ""),
        ({"subject": "ann"}, "ac"),
        ({"subject": ["ann", "bob"], "run": ["b", "c"]}, "bc"),
        ({"subject": "nobody"}, ""),
        ({"after": second}, "bc"),
        ({"before": second}, "a"),
        ({"after": second, "before": second + timedelta(microseconds=1)}, "b"),
        ({"after": second, "subject": "ann"}, "c"),
        ({"all_texts": True}, "abc"),
    ]:
        ledger.export(out, **criteria)
        assert {run for run, name in present(out, ledger) if name == "e"} == set(runs), criteria
        assert {run for run in "abc" if holds(out, f"<{run}>")} == set(runs), criteria


def test_whom_an_export_was_selected_for_is_not_in_it(ledger, out):
    record_loan(ledger)
    ledger.export(out, subject="customer-88", before="2001-01-01")
    assert not holds(out, "customer-88")


@pytest.mark.parametrize(
    ("criteria", "error"),
    [
        ({"run": "nope"}, NotFoundError),
        ({"after": "last quarter"}, InputError),
        ({"after": "2026-04-01", "before": "2026-01-01"}, InputError),
        ({"withhold": True, "run": "loan"}, InputError),
    ],
)
def test_a_bad_selection_writes_nothing(ledger, out, criteria, error):
    record_loan(ledger)
    with pytest.raises(error):
        ledger.export(out, **criteria)
    assert not out.exists() and list_copies(ledger._engine) == []


def test_the_operator_keeps_a_list_of_exports(ledger, out):
    record_loan(ledger)
    ledger.export(out, withhold=True)
    ledger.export(out, all_texts=True)
    assert [(copy.kind, copy.place, copy.size, copy.has_bodies) for copy in list_copies(ledger._engine)] == [
        ("export", str(out), ledger.size, False),
        ("export", str(out), ledger.size, True),
    ]


def test_an_export_that_could_not_be_listed_is_not_made(ledger, address, out):
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match="read-only"):
        reader.export(out)
    assert not out.exists()


def test_places_that_are_no_place_for_an_export(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/checkpoint").write_text("mine")
    with Ledger.create(tmp_path / "audit") as ledger:
        for place, reason in [("file", "is a file"), ("audit", "own folder"), ("audit/bodies/x", "own folder")]:
            with pytest.raises(InputError, match=reason):
                ledger.export(tmp_path / place)
        with pytest.raises(InputError, match="local folder"):
            ledger.export("")
        with pytest.raises(ConflictError, match="holds no export"):
            ledger.export(tmp_path / "papers")
    assert files_of(tmp_path / "papers") == {"checkpoint": b"mine"}


def test_a_damaged_ledger_is_not_exported(tmp_path, out):
    with Ledger.create(tmp_path / "audit") as ledger:
        record_loan(ledger)
    (pack,) = (tmp_path / "audit/bodies").iterdir()
    pack.write_bytes(pack.read_bytes().replace(b"612", b"812"))
    with Ledger.open(tmp_path / "audit") as ledger, pytest.raises(VerificationError, match="'score'"):
        ledger.export(out)
    assert not (out / "checkpoint").exists() and not holds(out, "score 812")


def test_the_commands(ledger, address, out, cli):
    record_loan(ledger)
    fill(ledger, "other", 3)
    key = ledger.verifier_key
    assert cli("export", address, "-o", out, "--subject", "customer-88", "--json").json == {
        "folder": str(out),
        "records": ledger.size,
        "added": ledger.size,
        "bodies": 7,
        "withheld": 3,
    }
    assert cli("verify", out, "--key", key, "--json").json["summary"] == "verified; 3 of 10 texts withheld"
    assert cli("show", out, "--key", key, "--run", "loan", "--record", "verdict", "--json").json["content"] == "Decline"
    assert cli("show", out, "--key", key, "--run", "other", "--record", "e0", "--json").json["body"] == "withheld"
    assert "No text matches" in cli("export", address, "-o", out, "--subject", "customer-89").err


@pytest.mark.parametrize("command", ["verify", "log"])
def test_an_export_is_not_read_without_a_key(ledger, out, cli, command):
    record_loan(ledger)
    ledger.export(out)
    refused = cli(command, out)
    assert (refused.code, refused.out) == (2, "") and "without the log's key" in refused.err


def test_verifying_loads_no_database_even_if_the_folder_has_one(ledger, out):
    record_loan(ledger)
    ledger.export(out)
    (out / "data.mdb").write_bytes(b"not a database")
    code = "import sys, ledger; ledger.verify_path(*sys.argv[1:]); sys.exit('lmdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, out, ledger.verifier_key]).returncode == 0


def test_an_export_can_have_its_own_checkpoint_cosigned(ledger, address, out, tmp_path, cli):
    with WitnessServer(tmp_path / "witness", ledger.verifier_key, name="witness") as witness:
        policy = tmp_path / "policy"
        policy.write_text(witness.policy)
        record_loan(ledger)
        ledger.anchor(witness.policy)
        fill(ledger, "later", 1)
        ledger.export(out)
        with pytest.raises(VerificationError, match="covers only the first"):
            verify_path(out, policy=policy)
        assert cli("export", address, "-o", out, "--anchor", policy).code == 0
        assert verify_path(out, policy=policy).witnessed.size == ledger.size
    fill(ledger, "last", 1)
    before = files_of(out)
    assert cli("export", address, "-o", out, "--anchor", policy).code == 3  # the witness has stopped
    assert files_of(out) == before
