import hashlib
import io
import tracemalloc

import pytest

from ledger import InputError, check_file, file_reference, verify_proof

SCAN = b"%PDF scan " * 1000
DIGEST = hashlib.sha256(SCAN).hexdigest()


@pytest.fixture
def scan(ledger, tmp_path):
    (file := tmp_path / "scan one.pdf").write_bytes(SCAN)
    agent = ledger.run("claim").agent("clerk")
    made = agent.evidence(file_reference(file, "s3://claims/4711.pdf"), name="scan")
    agent.decide(f"Pay, see {DIGEST}", name="verdict", evidence=[made])
    agent.owner.seal()
    return file


def test_an_auditor_checks_the_file_against_the_proof(ledger, scan, cli, tmp_path):
    ledger.prove(run="claim").save(proof := tmp_path / "claim.proof")
    command = ("match", proof, scan, "--key", ledger.verifier_key, "--run", "claim")
    for options in ((), ("--record", "scan")):
        scan.write_bytes(SCAN)
        done = cli(*command, *options, "--json")
        assert done.code == 0 and [each["name"] for each in done.json["records"]] == ["scan"]
        assert done.json["records"][0]["reference"] == {
            "address": "s3://claims/4711.pdf",
            "size": 10000,
            "sha256": DIGEST,
        }
        scan.write_bytes(SCAN[:-1] + b"!")
        done = cli(*command, *options)
        assert done.code == 1 and done.out.startswith("No")
    assert "does not refer to a file" in cli(*command, "--record", "verdict").err


def test_an_absent_reference_is_no_verdict(ledger, scan):
    assert check_file(ledger, io.BytesIO(SCAN)) and not check_file(ledger, io.BytesIO(b"other"))
    withheld = ledger.prove(run="claim", withhold=True)
    assert DIGEST.encode() not in bytes(withheld)
    ledger.erase(run="claim", reason="asked")
    for source in (ledger, verify_proof(withheld, key=ledger.verifier_key)):
        for record in (None, "scan"):
            check = check_file(source, scan, run="claim", record=record)
            assert check.matches is None and not check and "unread_texts" in [each.code for each in check.warnings]


def test_a_file_is_streamed(tmp_path):
    with open(large := tmp_path / "large", "wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    try:
        reference, peak = file_reference(large), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reference == {
        "address": large.as_uri(),
        "size": 32 << 20,
        "sha256": hashlib.sha256(bytes(32 << 20)).hexdigest(),
    }
    assert peak < 4 << 20


def test_what_is_no_file_is_refused(tmp_path):
    for arguments in ([tmp_path], ["https://example.com/a"], [io.BytesIO()], [io.StringIO(), "a"], [b"bytes", "a"]):
        with pytest.raises(InputError):
            file_reference(*arguments)
