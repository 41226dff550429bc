"""Where a value came from, and what may not be taken for its source."""

import json

import pytest

from ledger import InputError, NotFoundError, verify_proof
from ledger.engine.retention import destroy
from ledger.importers import import_file

CLAUSE = "Water damage from a burst pipe is covered up to the sum insured"


def origins(trace, kind=None):
    return [(each.value, each.status, each.first.name) for each in trace.values if kind in (None, each.kind)]


@pytest.fixture
def run(ledger):
    return ledger.run("r")


def test_evidence_a_model_and_those_who_passed_it_on(ledger, run):
    clerk, drafter, reviewer, chair = map(run.agent, ("clerk", "drafter", "reviewer", "chair"))
    clerk.evidence({"loss": 1830.0, "date": "2024-05-20", "terms": CLAUSE}, name="file", source="https://x.org/POL-7")
    drafter.propose(f"On May 20: 1,830. Since {CLAUSE.lower()}, pay.", name="draft", derived_from=["file"])
    reviewer.propose("May 20, 18,300 under pol-7", name="review", derived_from=["draft"])
    decision = chair.decide("Pay €18300 for 20 May", name="pay", derived_from=["review"])

    trace = ledger.trace(run)
    assert [(each.value, each.kind, each.status, each.first.name, each.passed_on_by) for each in trace.values] == [
        ("May 20", "date", "evidence", "file", ["drafter", "reviewer", "chair"]),
        ("1,830", "number", "evidence", "file", ["drafter"]),
        (CLAUSE.lower(), "passage", "evidence", "file", ["drafter"]),
        ("18,300", "number", "model", "review", ["chair"]),
        ("pol-7", "identifier", "evidence", "file", ["reviewer"]),
    ]
    assert [at.record.content[slice(*at.span)] for at in trace.values[0].occurrences] == ["May 20", "May 20", "20 May"]
    assert trace.warnings == []
    one = ledger.trace(run, decision)
    assert origins(one) == [("18300", "model", "review"), ("20 May", "evidence", "file")]
    assert one.values[1].passed_on_by == ["drafter", "reviewer", "chair"]
    assert origins(ledger.trace(decision)) == origins(one)
    (figure,) = ledger.trace(run, value="$18,300.00").values
    assert (figure.first.agent, [each.name for each in figure.shown]) == ("reviewer", ["draft"])
    assert origins(ledger.trace(run, value="a BURST pipe")) == [("a burst pipe", "evidence", "file")]
    assert origins(ledger.trace(run, value="2024-05-20")) == [("2024-05-20", "evidence", "file")]
    assert ledger.trace(run, value=300).values == ledger.trace(run, "draft", value="18,300").values == []


def test_an_echo_is_no_evidence_and_nor_is_what_a_record_does_not_rest_on(ledger, run):
    agent, code = run.agent("agent"), run.agent("code", actor="tool")
    agent.evidence("Card card_1234, limit 900", name="elsewhere")
    agent.decide("Charge card_1234", name="call")
    agent.evidence("Error: no card_1234. Fee 25", name="refusal", derived_from=["call"])
    code.evidence("Explain why card_1234 failed", name="prompt", derived_from=["refusal"])
    agent.decide("card_1234 failed; the fee is 25 of 900", name="answer", evidence=["prompt"])
    agent.evidence("900", name="later")
    expected = [("card_1234", "model", "call"), ("25", "evidence", "refusal"), ("900", "model", "answer")]
    assert origins(ledger.trace(run)) == origins(ledger.trace(run, "answer")) == expected


def test_a_source_that_was_retrieved_and_never_shown_is_the_models_word(ledger, run):
    agent, code = run.agent("agent"), run.agent("code", actor="tool")
    agent.evidence("Limit 500 in POL-1", name="used")
    agent.evidence("Exclusions in POL-2", name="dropped")
    code.evidence("Context: Limit 500 in POL-1", name="prompt", derived_from=["used", "dropped"], inferred=True)
    agent.decide("By POL-1 and POL-2", name="call", evidence=["prompt"], shown=True)
    code.evidence("Check: By POL-1 and POL-2", name="next", derived_from=["call", "dropped"], inferred=True)
    run.agent("critic").decide("POL-2 says 500", name="check", evidence=["next"], shown=True)
    code.decide({"answer": "POL-2"}, name="result", derived_from=["check", "dropped"], inferred=True)
    trace = ledger.trace(run)
    assert origins(trace) == [("POL-1", "evidence", "used"), ("POL-2", "model", "call"), ("500", "evidence", "used")]
    assert [each.occurrences[-1].unshown for each in trace.values] == [False, False, True]


def test_values_that_share_their_holders_keep_their_own_origins(ledger, run):
    agent = run.agent("agent")
    agent.evidence("111 and 222", name="apart")
    agent.evidence("111", name="source")
    agent.propose("111 and 222", name="both", derived_from=["source"])
    agent.propose("111 and 222", name="again", derived_from=["both"])
    assert origins(ledger.trace(run)) == [("111", "evidence", "source"), ("222", "model", "both")]


def test_each_of_many_conversations_has_its_own_source(ledger, run):
    user, agent = run.agent("user", actor="human"), run.agent("agent")
    with run.batch():
        for number in range(40):
            user.evidence("Order 77", name=f"q{number}")
            agent.decide("77 is late", evidence=[agent.group([f"q{number}"])], shown=True)
    assert origins(ledger.trace(run)) == [("77", "evidence", f"q{number}") for number in range(40)]


def test_a_person_is_evidence_and_a_models_earlier_turn_is_not(ledger, run):
    history = run.agent("history", actor="tool").evidence("It is 41", name="turn", metadata={"role": "assistant"})
    officer = run.agent("officer", actor="human").propose("Make it 42", name="wish")
    run.agent("agent").decide("41 becomes 42", evidence=[history, officer])
    assert origins(ledger.trace(run)) == [("42", "evidence", "wish"), ("41", "model", "turn")]


def test_a_quotation_that_nothing_behind_it_has(ledger, run):
    agent, made_up = run.agent("agent"), "Water damage from a burst pipe is never covered in winter"
    agent.evidence(CLAUSE, name="terms")
    agent.decide(f'It says "{CLAUSE}" and \u201c{made_up}\u201d.', name="d", evidence=["terms"])
    assert origins(ledger.trace(run)) == [(CLAUSE, "evidence", "terms"), (made_up, "model", "d")]


@pytest.mark.parametrize(
    "clause",
    ["因水管爆裂造成的损失在保险金额内予以赔偿", "Ущерб от прорыва трубы покрывается в пределах страховой суммы"],
)
def test_other_scripts(ledger, run, clause):
    agent = run.agent("agent")
    agent.evidence(json.dumps({"text": f"{clause}。损失1830元"}), name="terms")
    agent.decide(f"根据:{clause.upper()}!赔付1,830元或18300元", name="d", evidence=["terms"])
    expected = [(clause.upper(), "evidence", "terms"), ("1,830", "evidence", "terms"), ("18300", "model", "d")]
    assert origins(ledger.trace(run)) == expected


def test_a_tool_calls_own_id_and_names_are_no_values(ledger, run):
    run.agent("user", actor="human").evidence("Booking code QWERTY, for agent_2", name="ask")
    call = {"id": "call_9Xk2", "name": "find_v2", "arguments": {"line1": "B-12", "code": "QWERTY", "ref_id": "ZXCVBN"}}
    run.agent("agent_1").decide({"content": "As agent_1", "tool_calls": [call]}, name="d", evidence=["ask"])
    trace = ledger.trace(run)
    assert origins(trace) == [("QWERTY", "evidence", "ask"), ("B-12", "model", "d"), ("ZXCVBN", "model", "d")]
    shown = json.dumps(ledger.get("d", run="r").content, indent=2)
    assert [shown[slice(*each.occurrences[0].span)] for each in trace.values] == ["QWERTY", "B-12", "ZXCVBN"]


@pytest.mark.parametrize("absence", ["erased", "gap", "image"])
def test_an_absent_text_makes_a_value_unknown_and_never_the_models(ledger, run, absence):
    agent = run.agent("agent")
    if absence == "gap":
        agent.gap("Not sent", name="lost")
    else:
        agent.evidence("Sum 700" if absence == "erased" else b"\x89PNG\xff", name="lost")
    agent.evidence(b"Fee 25", name="kept")
    agent.decide("700 less 25", name="first", evidence=["lost", "kept"], shown=True)
    agent.decide("So 700", name="second", evidence=["first"], shown=True)
    agent.decide("Apart, 9", name="apart", evidence=["kept"])
    if absence == "erased":
        ledger.erase(run="r", record="lost", reason="Request")
    trace = ledger.trace(run)
    assert origins(trace) == [("700", "unknown", "first"), ("25", "evidence", "kept"), ("9", "model", "apart")]
    assert (trace.unread, [each.code for each in trace.warnings]) == (1, ["unread_texts"])


def test_a_tool_may_echo_a_call_that_was_erased(ledger, run):
    agent = run.agent("agent")
    agent.decide("Charge card_1234", name="call")
    agent.evidence("No card_1234", name="refusal", derived_from=["call"])
    agent.decide("card_1234 failed", evidence=["refusal"])
    ledger.erase(run="r", record="call", reason="Request")
    assert origins(ledger.trace(run)) == [("card_1234", "unknown", "refusal")]


def test_a_proof_answers_alike_or_says_what_it_lacks(ledger, run, cli, tmp_path):
    rate = ledger.run("rates").agent("clerk").evidence("Rate 4.5", name="rate")
    decision = run.agent("agent").decide("At 4.50%, 90", name="d", evidence=[rate], outcome=True)
    run.seal()
    key = ledger.verifier_key
    whole = verify_proof(ledger.prove(run, other_runs=True), key).trace("r")
    assert whole.as_json()["values"] == ledger.trace(run).as_json()["values"]
    assert (whole.values[0].first.run, whole.values[0].status) == ("rates", "evidence")
    assert "missing_records" in verify_proof(ledger.prove(decision), key).trace("r").as_json()["warning_codes"]
    ledger.prove(run, withhold=True).save(tmp_path / "bare.proof")
    bare = cli("trace", tmp_path / "bare.proof", "--key", key, "--run", "r", "--value", "90")
    assert bare.out.startswith("Not known: no text that could be read has '90'.")


def test_bad_input(ledger, run, cli, address):
    run.agent("a").propose("Sum 5\x1b[2J", name="s")
    run.seal()
    for arguments, error in [
        ({"run": "absent"}, NotFoundError),
        ({"run": "r", "record": "absent"}, NotFoundError),
        ({"run": "r", "record": ledger._engine.view().seal("r").id}, InputError),
        ({"run": "r", "value": " ?! "}, InputError),
        ({"run": "r", "value": ["5"]}, InputError),
    ]:
        with pytest.raises(error):
            ledger.trace(**arguments)
    assert cli("trace", address, "--run", "r", "--value", "").code == 2
    assert "Sum 5\\u001b" in cli("trace", address, "--run", "r", "--value", "5").out


def test_real_tool_calls(ledger, data):
    path = data / "tool-calls" / "airline.json"
    flagged, sourced = {}, 0
    for run, given in zip(import_file(ledger, path).runs, json.loads(path.read_text()), strict=True):
        for each in ledger.trace(run).values:
            if each.kind == "identifier" and each.status != "evidence":
                flagged[each.value] = given["task_id"], given["trial"], each.first.name, each.status
                before = json.dumps(given["traj"][: int(each.first.name[1:])])
                assert each.value not in before.lower()
            sourced += each.kind == "identifier" and each.status == "evidence"
    # The tools refused the two cards. The user's id follows an e-mail address that was replaced in the data.
    assert flagged == {
        "credit_card_7334": (26, 0, "m22", "model"),
        "credit_card_5634230": (20, 1, "m18", "model"),
        "yara_garcia_1905": (24, 0, "m8", "model"),
    }
    assert sourced > 500


@pytest.mark.parametrize(
    ("source", "said"),
    [
        *[(each, "1.830 €") for each in ("Betrag: 1830", "Betrag in Euro: 1.830")],
        ("Call 415-555-0132", "+1 415 555 0132"),
        ("Счёт 4250.5", "4 250,50"),
        ("1亿300万", "103000000"),
        ("DE89 3704 0044 0532 0130 00", "DE89370400440532013000"),
    ],
)
def test_another_spelling_is_followed_in_a_record_and_alone(ledger, run, source, said):
    agent = run.agent("agent")
    agent.decide(f"So {said}.", name="answer", evidence=[agent.evidence(source, name="source")])
    for value in (None, said):
        assert origins(ledger.trace(run, "answer", value=value)) == [(said, "evidence", "source")]


@pytest.mark.parametrize("only", [False, True])
@pytest.mark.parametrize(("said", "status"), [("$2,027", "model"), ("$2027", "model"), ("2027", "evidence")])
def test_the_year_of_a_date_is_no_source_of_an_amount(ledger, run, said, status, only):
    agent = run.agent("agent")
    agent.decide(f"It is {said}", evidence=[agent.evidence("Today is 2027-01-02")])
    assert [each.status for each in ledger.trace(run, value=said if only else None).values] == [status]


def test_a_text_whose_erasure_is_only_logged_is_not_read_with_the_others(ledger, run, monkeypatch):
    agent = run.agent("agent")
    secret = agent.evidence("Account 4711")
    agent.decide("Close 4711", evidence=[secret])
    monkeypatch.setattr(destroy, "finish", lambda _: None)
    ledger.erase(secret, reason="Request")
    assert [each.status for each in ledger.trace(run).values] == ["unknown"]


def test_an_amount_may_come_from_the_query_of_an_address(ledger):
    agent = ledger.run("pay").agent("a")
    link = agent.evidence("https://pay.example.org/2027/?amount=1830&x=1", name="link")
    decision = agent.decide("Pay $1,830, not CAD 2027", name="d", evidence=[link])
    assert origins(ledger.trace(decision)) == [("1,830", "evidence", "link"), ("2027", "model", "d")]
