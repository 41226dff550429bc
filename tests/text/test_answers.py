"""What the other commands gain from the text: quoted or only shown, the first to say it, and readable rows."""

import re

import pytest

from ledger import verify_proof

CLAUSE = "Water damage from a burst pipe is covered up to the sum insured"


@pytest.fixture
def run(ledger):
    run = ledger.run("r")
    agent = run.agent("agent")
    texts = {
        "ask": "About case C-17",
        "terms": f"Case C-17. {CLAUSE}. Other words follow.",
        "score": "Case C-17: score 612",
        "home": "Lives by the harbour",
        "unused": "Case C-17 has 2 forms, filed in a drawer",
    }
    for name, text in texts.items():
        agent.evidence(text, name=name)
    agent.evidence({"http.method": "GET"}, name="noise", source="span", metadata={"mapped": "evidence"})
    answer = f"C-17 lives by the harbour, has 612 and 2 cars. {CLAUSE}. Pay 90."
    agent.decide(answer, name="d", evidence=[agent.group([*texts, "noise"], name="context")], shown=True)
    return run


@pytest.mark.parametrize(
    ("evidence", "quotations"),
    [("terms", [CLAUSE]), ("score", ["612"]), ("home", ["lives by the harbour"]), ("ask", ["C-17"]), ("unused", [])],
)
def test_a_dispute_says_quoted_or_only_shown(ledger, run, cli, address, evidence, quotations):
    asked = ("dispute", address, "--run", "r", "--record", "d", "--evidence", evidence)
    answer = cli(*asked, "--json").json
    assert (answer["relation"], answer["quoted"], answer["quotations"]) == ("direct", bool(quotations), quotations)
    assert ("\nQuoted: " if quotations else "\nOnly shown: ") in cli(*asked).out


def test_without_the_text_it_is_not_known_whether_it_was_quoted(ledger, run):
    dispute = verify_proof(ledger.prove(run, withhold=True), ledger.verifier_key).dispute("d", "terms", run="r")
    assert (dispute.relation, dispute.quoted) == ("direct", None)


def test_first_falls_back_on_the_text(ledger, run, cli, address):
    trace = ledger.argument(run)
    firsts = [trace.first_claim(words) for words in ("90.00", "burst pipe", "flood", "?!")]
    assert [(each.found, each.message and each.message.name) for each in firsts] == [
        *(("stated", "d"), ("stated", "terms"), (None, None), (None, None))
    ]
    shown = cli("argument", address, "--run", "r", "--first", "pay 90")
    assert shown.code == 0 and "it first stood in d [agent]" in shown.out


@pytest.mark.parametrize("command", ["log", "blame --run r --record d", "impact --run r --record ask"])
def test_rows_have_a_time_and_a_text_and_no_plumbing(ledger, run, cli, address, command):
    run.agent("agent").evidence("GET", name="after", source="span", derived_from=["d"], metadata={"mapped": "evidence"})
    name, *options = command.split()
    shown, whole = cli(name, address, *options).out, cli(name, address, *options, "--all").out
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d .* d .* C-17 lives by the harbour.*\.\.\.", shown)
    assert not re.search("GET|agent_signature|context", shown) and "--all lists them" in shown
    assert "GET" in whole and "--all lists them" not in whole
    assert ("agent_signature" in whole) == (name == "log")


def test_the_demo_finds_the_figure_the_objection_and_the_document(cli):
    story = "\n".join(cli("demo", "--json").json["story"])
    assert "The reviewer rewrote line 2: 1,830 -> 18,300" in story
    assert 'not 18,300". Nobody answered.' in story
    assert "in claim-17, claim-18, claim-19, payout-march." in story
    assert "retrieves it again. HALT" in story


def test_a_row_shows_the_letters_that_json_escapes_stand_for(run, cli, address):
    run.agent("critic").decide('{"reason": "\\u53d1\\u7968", "path": "C:\\new", "half": "\\ud83d"}')
    assert '{"reason": "\u53d1\u7968", "path": "C:\\new", "half": "?"}' in cli("log", address).out


def test_the_logs_columns_fit_long_names(ledger, cli, address):
    ledger.run("0" * 36).agent("critic").decide("Decline", name="1" * 31)
    header, row, *_ = cli("log", address).out.splitlines()
    assert header.index("text") == row.index("Decline")
