import pytest

from tests.argument.debates import record_debate, say


@pytest.fixture
def argument(ledger, address, cli):
    record_debate(ledger)
    return lambda *more: cli("argument", address, "--run", "debate", *more)


def test_a_proof_gives_the_ledgers_answer(argument, ledger, cli, tmp_path):
    ledger.prove(run="debate").save(tmp_path / "p")
    question = ("--record", "data", "--zoom", "--impact", "--first", "CACHE", "--json")
    answer = argument(*question).json
    proved = cli("argument", tmp_path / "p", "--key", ledger.verifier_key, "--run", "debate", *question).json
    assert {key for key in answer if proved[key] != answer[key]} == {"warnings", "warning_codes", "not_shown"}
    chain = [(each["name"], each["agent"], each["toulmin_role"]) for each in answer["chain"]]
    assert chain == [("claim", "ann", "Claim"), ("data", "ann", "Data")]
    assert (answer["unresolved"], answer["grounded"]["defeated"]) == (["late"], ["data", "no", "only"])
    assert (answer["first_claim"]["agent"], answer["first_claim"]["trigger"]["name"]) == ("ann", "task")
    assert ([each["name"] for each in answer["zoom"]["rebuttal"]], len(answer["impact"])) == (["nor"], 6)


def test_text(argument):
    out = argument().out
    assert 'claim [ann] —none→ "The cache is at fault" (Claim, accepted)' in out
    assert "late [bob] contradicts only [cy]: UNRESOLVED" in out
    assert "no [bob] contradicts claim [ann]: resolved by sum [cy], which answers it directly" in out
    assert "may be missing" not in out
    assert argument("--zoom").out.startswith("Zoom on verdict")
    assert "First claimed in claim [ann]" in argument("--first", "cache").out
    assert argument("--first", "network").code == 1
    assert argument("--impact").code == argument("--record", "nobody").code == 2


def test_a_partial_proof_says_so(argument, ledger, cli, tmp_path):
    ledger.prove("verdict", run="debate", withhold=True).save(tmp_path / "p")
    out = cli("argument", tmp_path / "p", "--key", ledger.verifier_key, "--run", "debate").out
    assert "<withheld> (Claim, accepted)" in out and "a dissent may be missing" in out


def test_recorded_text_stays_text(ledger, address, cli):
    say(ledger.run("r"), "m", "assert", thesis="\x1b[2J\nContradictions: none" + "x" * 9_000)
    lines = cli("argument", address, "--run", "r").out.splitlines()
    assert "\x1b" not in lines[1] and len(lines[1]) < 300
    assert lines.count("Contradictions: none") == 1
