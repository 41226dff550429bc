import pytest

from ledger import InputError, SwarmTracer, verify_proof
from tests.argument.debates import names, record_debate


def structure(trace):
    answer = trace.as_json("verdict")
    roles = [(move["name"], move["toulmin_role"]) for move in answer["chain"]]
    return roles, answer["unresolved"], answer["grounded"], answer["stats"], names(trace.zoom("sum").lineage)


def test_an_erased_debate_has_the_same_structure(ledger, address, cli):
    run = record_debate(ledger)
    held = ledger.argument(run)
    before = structure(ledger.argument(run))
    ledger.erase(run=run, reason="on request")
    proved = verify_proof(ledger.prove(run), ledger.verifier_key)
    for trace in (held, ledger.argument(run), proved.argument(run)):
        assert structure(trace) == before
        assert all("<erased>" in line for line in trace.digest())
        first = trace.first_claim("cache")
        assert not first and first.unsearchable == 12
    shown = cli("argument", address, "--run", "debate", "--zoom")
    assert shown.code == 0 and "<erased>" in shown.out and "cache" not in shown.out


def traced(ledger, name):
    """The first turn commits to the secret as its output, and the second in its prompt."""
    tracer, secret = SwarmTracer(ledger, name), {"id": "secret", "content": "Positive"}
    tracer.wrap_executor(lambda agent: secret)("a")
    tracer.wrap_executor(lambda agent, trigger: {"id": "reply", "content": "Noted"})("b", secret)
    assert tracer.spans[0].matches_output(secret) and tracer.spans[1].matches_prompt([secret])
    return tracer, secret


@pytest.mark.parametrize("selection", [{"record": "secret"}, {"grep": "Positive"}])
def test_no_turn_confirms_a_guess_at_an_erased_message(ledger, selection):
    (tracer, secret), (other, _) = traced(ledger, "swarm"), traced(ledger, "other")
    ledger.erase(run="swarm", reason="on request", **selection)
    for guess in (lambda: tracer.spans[0].matches_output(secret), lambda: tracer.spans[1].matches_prompt([secret])):
        with pytest.raises(InputError, match="erased"):
            guess()
    assert [each.body for each in tracer.messages] == ["erased", "present"]
    assert [span.produced for span in tracer.spans] == [["secret"], ["reply"]]
    assert other.spans[0].matches_output(secret)


def test_turns_keep_their_salts_while_the_message_is_on_hold(ledger):
    tracer, secret = traced(ledger, "swarm")
    ledger.run("case").agent("a").decide("Act", derived_from=[{"run": "swarm", "name": "secret"}])
    ledger.hold("case", reason="litigation")
    assert ledger.erase("secret", run="swarm", reason="on request", skip_held=True).erased == []
    assert tracer.spans[0].matches_output(secret)
