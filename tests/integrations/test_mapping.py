import pytest

from ledger.mapping.mapper import NOT_SENT, Document, Mapper, Message, ToolCall

ASK = Message("user", "May I borrow 5,000?")
LOOKUP = Message("assistant", "", [ToolCall("c1", "bureau", {"who": 88})])
SCORE = Message("tool", "612", call_id="c1")


def mapped(ledger, events, catch_up=True, **options):
    """Commit what `events` drafts with a new mapper, as a new process would."""
    drafts = []
    mapper = Mapper("r", drafts.append, **options)
    if catch_up:
        mapper.catch_up(ledger._engine.view())
    result = events(mapper)
    ledger._engine.commit(drafts)
    return result


def loan(mapper):
    mapper.model_call("analyst", [ASK], [LOOKUP], name="first")
    mapper.tool_result("bureau", "612", call_id="c1", name="score")
    return mapper.model_call("analyst", [ASK, LOOKUP, SCORE], [Message("assistant", "No")], name="second")


def names(records):
    return [record.name for record in records]


def test_a_call_is_bound_to_its_context_and_each_message_is_stored_once(ledger):
    decision = ledger.get(mapped(ledger, loan))
    assert (decision.content, decision.shown, decision.inferred) == ("No", True, False)
    assert names(decision.linked("evidence")) == ["first/0", "first", "score"]
    score = ledger.get("score", run="r")
    assert (score.agent, score.details["source"], names(score.linked("derived_from"))) == (
        "analyst",
        "bureau",
        ["first"],
    )
    ledger.verify(ledger.verifier_key)


@pytest.mark.parametrize("catch_up", [False, True])
def test_a_repeated_import_adds_nothing_even_to_a_sealed_run(ledger, catch_up):
    mapped(ledger, loan, imported=True)
    ledger.run("r").seal()
    size = ledger.size
    mapped(ledger, loan, catch_up, imported=True)
    assert ledger.size == size


def test_what_comes_after_a_seal_goes_to_a_continuation(ledger):
    mapped(ledger, lambda mapper: mapper.model_call("analyst", [ASK], [LOOKUP], name="first"))
    ledger.run("r").seal()
    late = ledger.get(mapped(ledger, lambda mapper: mapper.tool_result("bureau", "612", call_id="c1")))
    assert (late.run, late.agent, late.linked("derived_from")[0].run) == ("r+1", "analyst", "r")
    assert ledger.get("@continues", run="r+1").linked("continues")[0].run == "r"


def test_only_documents_that_reached_the_context_are_bound(ledger):
    def events(mapper):
        mapper.documents("a", [Document("Policy: lend little", "p.pdf"), Document("Menu: soup")], name="found")
        return mapper.model_call("a", [Message("user", "Given Policy: lend little, decide")], [], name="call")

    assert names(ledger.get(mapped(ledger, events)).linked("evidence")) == ["found/0", "call/0"]


def test_content_that_was_not_sent_is_a_gap(ledger):
    decision = ledger.get(mapped(ledger, lambda mapper: mapper.model_call("a", NOT_SENT, NOT_SENT)))
    [gap] = decision.linked("evidence")
    assert gap.kind == "gap"
    assert "set to send no content" in gap.content and "set to send no content" in decision.content


NO, WHY, ELSE = Message("assistant", "No"), Message("user", "Why?"), Message("assistant", "Ask the bank")


def agents_shown(ledger, context):
    decision = mapped(ledger, lambda mapper: mapper.model_call("clerk", context, [Message("assistant", "Because")]))
    return [record.agent for record in ledger.get(decision).linked("evidence")]


def test_earlier_turns_and_examples_are_the_applications_history(ledger):
    assert agents_shown(ledger, [ASK, LOOKUP, SCORE, NO, WHY]) == ["user", "history", "history", "history", "user"]
    assert ledger.attribution("r").proceed


@pytest.mark.parametrize("context", [[WHY, ELSE], [ASK, NO, ELSE, WHY]])
@pytest.mark.parametrize("run", ["r", "r+1"])
def test_an_unrecorded_answer_during_the_run_has_no_contributor(ledger, context, run):
    mapped(ledger, loan)
    if run != "r":
        ledger.run("r").seal()
    assert None in agents_shown(ledger, context)
    assert not ledger.attribution(run).proceed


def test_a_continuation_knows_who_said_what_before_the_seal(ledger):
    mapped(ledger, loan)
    ledger.run("r").seal()
    assert agents_shown(ledger, [ASK, LOOKUP, SCORE, NO, WHY]) == ["user", "analyst", "analyst", "analyst", "user"]
    [copy] = [record for record in ledger.records(run="r+1", kind="evidence") if record.content == "No"]
    assert [(record.run, record.name) for record in copy.linked("derived_from")] == [("r", "second")]
    assert ledger.attribution("r+1").proceed


def test_a_seal_does_not_turn_an_unknown_contributor_into_history(ledger):
    agents_shown(ledger, [ASK, ELSE])
    ledger.run("r").seal()
    assert agents_shown(ledger, [ASK, ELSE, WHY]) == ["user", None, "user"]


def test_a_guardrails_own_model_call_is_not_the_default_outcome():
    mapper = Mapper("r", lambda _: None)
    answer = mapper.model_call("ana", [], [Message("assistant", "No")])
    mapper.model_call("ana", [], [Message("assistant", "Safe")], metadata={"is_check": True})
    assert mapper.state.outcome == answer
