"""Logs that obey every rule, and whose names or omissions are chosen to mislead whoever asks about them."""

import pytest

from ledger import InputError, verify_proof


def test_a_record_named_with_the_id_of_another_does_not_answer_for_it(ledger):
    agent, key = ledger.run("r").agent("a"), ledger.verifier_key
    real = agent.evidence("The warning that was ignored")
    decoy = agent.evidence("Something else", name=real.id)
    decision = agent.decide("Go", name="d", evidence=[decoy])
    for source in (ledger, ledger.verify(key), verify_proof(ledger.prove(run="r"), key)):
        assert source.dispute("d", real.id, run="r").relation == "none"
        assert source.get(real.id, run="r").id == source.get(real.id.upper()).id == real.id
        assert source.get({"run": "r", "name": real.id}).id == source.get(decoy).id == decoy.id
    alone = verify_proof(ledger.prove(decision), key)
    with pytest.raises(InputError, match="only has it for a name"):
        alone.dispute("d", real.id, run="r")
    assert alone.dispute("d", decoy.id, run="r").relation == "direct"


def test_the_operator_finds_a_record_whose_name_is_64_hex_digits(ledger):
    agent, name = ledger.run("r").agent("a"), "ab" * 32
    agent.evidence("x", name=name)
    assert ledger.dispute(agent.decide("y", evidence=[name]), name).relation == "direct"


@pytest.mark.parametrize("by_id", [False, True])
def test_a_namesake_in_another_run_does_not_answer_for_the_runs_own_record(ledger, by_id):
    agent = ledger.run("r").agent("a")
    real = agent.evidence("The warning that was ignored", name="warning")
    asked = real.id if by_id else real.name
    decoy = ledger.run("other").agent("a").evidence("Something else", name=asked)
    verified = verify_proof(ledger.prove(agent.decide("Go", name="d", evidence=[decoy])), ledger.verifier_key)
    assert ledger.dispute("d", asked if by_id else ("r", asked), run="r").relation == "none"
    with pytest.raises(InputError, match="of another run"):
        verified.dispute("d", asked, run="r")
    assert verified.dispute("d", ("r", asked), run="r").relation == "none"
    assert verified.dispute("d", decoy.id, run="r").relation == "direct"


def test_a_name_of_another_run_is_found_once_the_whole_run_is_known(ledger, cli, tmp_path):
    run, key = ledger.run("r"), ledger.verifier_key
    run.agent("a").decide("Go", name="d", evidence=[ledger.run("other").agent("a").evidence("x", name="e")])
    run.seal()
    ledger.prove(run).save(tmp_path / "p")
    done = cli("dispute", tmp_path / "p", "--key", key, "--run", "r", "--record", "d", "--evidence", "e")
    assert done.code == 0 and "evidence 'e' of run 'other'" in done.out


def test_a_denial_admits_the_gaps_behind_the_decision(ledger, address, cli):
    agent = ledger.run("r").agent("a")
    agent.evidence("x", name="e")
    agent.decide("Go", name="d", derived_from=[agent.propose("y", derived_from=[agent.gap("lost")])])
    done = cli("dispute", address, "--run", "r", "--record", "d", "--evidence", "e")
    assert done.code == 1 and "Gaps: 1" in done.out


def test_a_run_shown_without_its_seal_says_so_in_the_first_line(ledger):
    run = ledger.run("r")
    run.agent("a").evidence("x")
    assert "NO seal" in verify_proof(ledger.prove(run), ledger.verifier_key).summary
    run.seal()
    assert verify_proof(ledger.prove(run), ledger.verifier_key).summary == "verified"
