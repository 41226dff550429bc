"""What a program records by hand in a run that an adapter has sealed."""

import asyncio

import pytest

from ledger import ConflictError
from tests.integrations.helpers import causes, mapped
from tests.integrations.test_closing import each_adapter, with_langchain


@pytest.fixture
def answer(ledger):
    handler = with_langchain(ledger, subjects="ann")
    handler.close()
    return handler.latest_decision()


def review(run, answer):
    officer = run.agent("officer", actor="human")
    officer.evidence("Payslip", name="slip")
    return officer.decide("Yes", evidence=["slip"], derived_from=[answer.name], outcome=True)


@pytest.mark.parametrize("batched", [False, True])
def test_it_goes_to_the_continuation_with_its_links_and_subjects(ledger, answer, batched):
    run = ledger.run(answer.run)
    if batched:
        with run.batch():
            decision = review(run, answer)
            run.seal()
    else:
        decision = review(run, answer)
    assert (decision.run, ledger.run(decision.run).sealed) == (f"{answer.run}+1", batched)
    outcome = ledger.outcome(decision.run)
    assert [each.content for each in (*outcome.linked("evidence"), *causes(outcome))] == ["Payslip", "No"]
    assert outcome in list(ledger.records(subject="ann"))


def test_so_does_an_awaited_record_and_an_edit(ledger, answer):
    note = asyncio.run(ledger.aio.run(answer.run).agent("clerk").evidence("Called back"))
    edit = ledger.run(answer.run).agent("reviewer").edit(answer, "Yes", action="correct")
    assert note.run == edit.run == f"{answer.run}+1"
    assert ledger.get(edit).linked("revises")[0].content == "No"


def test_marking_the_same_outcome_and_sealing_add_nothing(ledger, answer):
    run, before = ledger.run(answer.run), len(list(ledger.records()))
    assert run.mark_outcome(answer).run == run.seal().run == answer.run
    assert len(list(ledger.records())) == before


def test_another_outcome_is_the_continuations(ledger, answer):
    first = mapped(ledger, "model_call", answer.run)[0]
    outcome = ledger.outcome(ledger.run(answer.run).mark_outcome(first.name).run)
    assert (outcome.content, causes(outcome)) == (first.content, [first])


@each_adapter
def test_a_seals_note_is_kept(ledger, program):
    with program(ledger) as adapter:
        pass
    adapter.mark_outcome()
    assert ledger.get(adapter.seal(note="Case closed")).content == "Case closed"


def test_a_taken_name_and_the_programs_own_seal_still_refuse(ledger, answer):
    clerk = ledger.run(answer.run).agent("clerk")
    with pytest.raises(ConflictError):
        clerk.evidence("Other", name=answer.name)
    ledger.run(clerk.evidence("Late").run).seal()
    with pytest.raises(ConflictError, match="sealed"):
        clerk.evidence("Later")
    handler = with_langchain(ledger)
    with pytest.raises(ConflictError, match="sealed"):
        ledger.run(handler.seal().run).agent("clerk").evidence("Late")
