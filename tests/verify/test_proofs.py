import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from ledger import InputError, Ledger, NotFoundError, VerificationError, verify_proof
from ledger.tlog.merkle import prove_subset
from tests.support import record_loan


@pytest.fixture
def loan(ledger):
    record_loan(ledger, "before")
    return record_loan(ledger)


def names(verified):
    return {record.name for record in verified.records() if record.run}


def test_a_record_comes_with_what_it_rests_on_and_nothing_else(ledger, loan):
    verified = verify_proof(ledger.prove(loan.decision), ledger.verifier_key)
    assert names(verified) - {""} == {"score", "income", "risk", "risk-2", "verdict", "@seal"}
    assert verified.summary == "verified"
    assert b"customer-88" not in bytes(ledger.prove(loan.decision))


def test_every_record_of_a_run_can_be_proved(ledger, loan):
    for record in ledger.records(run="loan"):
        assert verify_proof(ledger.prove(record), ledger.verifier_key).get(record).content == record.content


def test_a_later_key_of_an_agent_can_be_proved(ledger, loan):
    revocation = ledger.revoke_agent_key("analyst")
    assert verify_proof(ledger.prove(revocation), ledger.verifier_key).get(revocation).generation == 1


def test_withheld_texts_are_absent_and_counted(ledger, loan):
    proof = ledger.prove(loan.run, withhold=True)
    verified = verify_proof(proof, ledger.verifier_key)
    assert b"Credit score" not in bytes(proof)
    assert verified.summary == "verified; 7 of 7 texts withheld"
    assert (verified.get(loan.score).body, verified.get(loan.score).content) == ("withheld", None)


def test_other_runs_bodies_are_left_out_unless_asked_for(ledger, loan):
    decision = ledger.run("other").agent("a").decide("Refer", evidence=[loan.score])
    assert verify_proof(ledger.prove(decision), ledger.verifier_key).warnings[0] == "1 of 2 texts withheld"
    assert verify_proof(ledger.prove(decision, other_runs=True), ledger.verifier_key).bodies == {"present": 2}


def test_an_open_run_is_not_shown_to_be_whole(ledger):
    verified = verify_proof(ledger.prove(record_loan(ledger, seal=False).run), ledger.verifier_key)
    assert any("there is no seal" in claim for claim in verified.not_shown)


@pytest.mark.parametrize("key", [None, "", []])
def test_without_a_key_nothing_is_verified(ledger, loan, key):
    with pytest.raises(InputError, match="without the log's key"):
        verify_proof(ledger.prove(loan.decision), key)
    with pytest.raises(InputError, match="without the log's key"):
        ledger.verify(key)


def test_another_ledgers_key_fails_even_under_the_same_origin(ledger, loan, tmp_path):
    with Ledger.create(tmp_path / "twin", origin=ledger.origin) as twin:
        key = twin.verifier_key
    for check in (lambda: verify_proof(ledger.prove(loan.decision), key), lambda: loan.score.receipt.verify(key)):
        with pytest.raises(VerificationError):
            check()
    with pytest.raises(VerificationError):
        ledger.verify(key)


@pytest.mark.parametrize("what", ["record", "run", "history", "receipt"])
def test_changing_any_byte_fails_the_proof(ledger, sample, what):
    record_loan(ledger, "before")
    since, loan = ledger.checkpoint, record_loan(ledger)
    made = {
        "record": lambda: ledger.prove(loan.decision, since=since),
        "run": lambda: ledger.prove(loan.run),
        "history": lambda: ledger.prove(loan.edit, history=True),
        "receipt": lambda: loan.decision.receipt,
    }
    raw, key = bytes(made[what]()), ledger.verifier_key
    verify_proof(raw, key)
    for at in sample(range(len(raw)), 5):
        with pytest.raises(VerificationError):
            verify_proof(raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :], key)


@pytest.mark.parametrize("what", ["record", "run", "history"])
def test_dropping_any_record_fails_even_with_the_path_mended(ledger, loan, what):
    proof = ledger.prove(loan.run if what == "run" else loan.edit, history=what == "history")
    snapshot = ledger._engine.view().snapshot
    for dropped in proof.records:
        rest = [each for each in proof.records if each is not dropped]
        path = prove_subset([each.index for each in rest], snapshot.size, snapshot.read_node)
        with pytest.raises(VerificationError):
            verify_proof(replace(proof, records=rest, path=path), ledger.verifier_key)


def test_a_proof_survives_another_tools_json_but_not_a_repeated_key(ledger, loan):
    raw, key = bytes(ledger.prove(loan.run)), ledger.verifier_key
    for saved in (json.dumps(json.loads(raw), sort_keys=True).encode(), b"\xef\xbb\xbf" + raw.replace(b"\n", b"\r\n")):
        assert verify_proof(saved, key).get(loan.score).content == "Credit score 612"
    with pytest.raises(VerificationError, match="canonical"):
        verify_proof(raw.replace(b'"body": ', b'"body": "Credit score 850", "body": ', 1), key)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not a well-formed proof"),
        (b"[" * 100_000, "not a well-formed proof"),
        (b'{"format":"lineage-ledger/proof/9","new":1}', "format is 'lineage-ledger/proof/9'"),
    ],
    ids=["empty", "deep", "newer"],
)
def test_what_is_no_proof_is_refused_by_name(ledger, raw, cause):
    with pytest.raises(VerificationError, match=cause):
        verify_proof(raw, ledger.verifier_key)


class TestSince:
    def test_a_log_that_grew_passes(self, ledger):
        empty = ledger.checkpoint
        record_loan(ledger, "before")
        earlier, loan, key = ledger.checkpoint, record_loan(ledger), ledger.verifier_key
        for since in (empty, earlier, ledger.checkpoint):
            for verified in (
                verify_proof(ledger.prove(loan.run, since=since), key, since=since),
                ledger.verify(key, since=since),
            ):
                assert any("extends your earlier checkpoint" in claim for claim in verified.shown)
        with pytest.raises(VerificationError, match="prove --since"):
            verify_proof(ledger.prove(loan.run), key, since=earlier)

    def test_an_older_proof_fails_against_a_later_checkpoint(self, ledger, loan):
        proof = ledger.prove(loan.run)
        record_loan(ledger, "after")
        with pytest.raises(VerificationError, match="shrank"):
            verify_proof(proof, ledger.verifier_key, since=ledger.checkpoint)


class TestDispute:
    @pytest.mark.parametrize(
        ("evidence", "relation", "path"),
        [
            ("score", "direct", ["verdict", "score"]),
            ("income", "indirect", ["verdict", "risk-2", "risk", "income"]),
            ("unused", "none", []),
        ],
    )
    def test_from_a_proof_alone(self, ledger, loan, evidence, relation, path):
        for source in (ledger, verify_proof(ledger.prove(loan.decision, withhold=True), ledger.verifier_key)):
            dispute = source.dispute("verdict", evidence, run="loan")
            assert (dispute.relation, [each.name for each in dispute.path]) == (relation, path)

    def test_the_same_name_in_another_run_is_other_evidence(self, ledger, loan):
        assert ledger.dispute(loan.decision, ("before", "score")).relation == "none"

    def test_evidence_of_another_run_is_found_by_name(self, ledger, loan):
        decision = ledger.run("other").agent("a").decide("Refer", evidence=[loan.score])
        assert ledger.dispute(decision, "score").relation == "direct"

    def test_a_ledger_knows_a_misspelt_name(self, ledger, loan):
        with pytest.raises(NotFoundError, match="no record 'scor'"):
            ledger.dispute(loan.decision, "scor")

    def test_a_receipt_settles_nothing(self, ledger, loan):
        with pytest.raises(InputError, match="does not hold what"):
            loan.decision.receipt.verify(ledger.verifier_key).dispute(loan.decision, "score")


def test_verifying_a_proof_loads_no_database(ledger, loan, tmp_path):
    ledger.prove(loan.decision).save(tmp_path / "p")
    code = (
        "import sys; from ledger.cli import run; code = run(['verify', sys.argv[1], '--key', sys.argv[2]]);"
        "sys.exit(code or sorted({'lmdb', 'rich', 'pymerkle', 'asyncio', 'ledger.store'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "p", ledger.verifier_key], capture_output=True)
    assert done.returncode == 0, done.stderr
