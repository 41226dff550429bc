"""What is recorded or imported after an erasure."""

import asyncio
from contextlib import ExitStack

import pytest

from ledger import ConflictError, NotFoundError
from ledger.importers import import_events
from ledger.records.names import fresh_name
from tests.retention.helpers import audited, fill
from tests.server.helpers import serving


@pytest.fixture(params=["embedded", "client"])
def writer(request, ledger, tmp_path):
    with ExitStack() as stack:
        if request.param == "embedded":
            yield ledger
        else:
            yield stack.enter_context(stack.enter_context(serving(ledger, tmp_path)).client())


def texts(ledger):
    return [each.content for each in audited(ledger).records(run="chat") if each.body == "present"]


@pytest.mark.parametrize("text", ["Approved", "Declined", "Something longer"])
@pytest.mark.parametrize("how", ["erased", "pruned"])
def test_text_under_the_name_of_a_removed_one_is_refused(ledger, writer, text, how):
    run = writer.run("chat")
    run.agent("analyst").evidence("Approved", name="e")
    run.seal()
    ledger.erase(run="chat", reason="Request") if how == "erased" else ledger.compress(run="chat", summary="Short")
    with pytest.raises(ConflictError, match=f"was {how}, so this text was not stored"):
        run.agent("analyst").evidence(text, name="e")
    assert texts(ledger) == []


def test_a_person_who_comes_back_is_listed_again(ledger, writer):
    for visit in ("first", "second", "third"):
        for _ in range(2):
            run = writer.run("chat", subjects=["alice"])
        run.agent("analyst").evidence(visit)
        assert texts(ledger) == [["alice"], visit]
        assert len(ledger.erase(subject="alice", reason="Request").erased) == 2


def test_a_person_is_listed_again_by_awaited_calls(ledger, writer):
    async def visit():
        await writer.aio.run("chat", subjects=["alice"]).agent("analyst").evidence("Hello")

    for _ in range(2):
        asyncio.run(visit())
        assert len(ledger.erase(subject="alice", reason="Request").erased) == 2


def event(name, content, **more):
    return {"kind": "evidence", "run": "chat", "name": name, "agent": "a", "content": content, **more}


ALICE = {"kind": "subjects", "run": "chat", "subjects": ["alice"]}


def test_a_repeated_import_brings_nothing_back_and_says_so(ledger):
    events = [ALICE, event("e", "Approved"), {"kind": "seal", "run": "chat", "note": "Done"}]
    import_events(ledger, events)
    assert import_events(ledger, events).notes == ()
    ledger.erase(subject="alice", reason="Request")
    again = import_events(ledger, events)
    assert (again.records, again.runs, texts(ledger)) == (0, ["chat"], [])
    assert again.notes[0].startswith("NOT stored: 3 of the texts for run 'chat'")
    with pytest.raises(ConflictError, match=r"event 1: .* not stored"):
        import_events(ledger, [event("e", "An altogether different text")])


@pytest.mark.parametrize("order", [1, -1])
def test_an_import_that_adds_text_to_an_erased_run_lists_its_people_again(ledger, order):
    events = [ALICE, event("e", "Old")]
    import_events(ledger, events)
    ledger.erase(subject="alice", reason="Request")
    again = import_events(ledger, [*events, event("f", "New")][::order])
    assert again.notes[0].startswith("NOT stored: 1 of") and texts(ledger) == [["alice"], "New"][::order]
    assert len(ledger.erase(subject="alice", reason="Request").erased) == 2


def test_a_new_record_is_not_bound_to_an_erased_one_that_only_has_its_sources_name(ledger):
    import_events(ledger, [event("score", "612")])
    ledger.erase(run="chat", reason="Request")
    with pytest.raises(ConflictError, match="event 2: 'f' is new and cites 'score'"):
        import_events(ledger, [event("score", "799"), event("f", "New", derived_from=["score"])])
    assert texts(ledger) == []
    assert import_events(ledger, [event("f", "New", derived_from=["score"])]).runs == ["chat"]


@pytest.mark.parametrize("between", [0, 70])
def test_a_run_that_is_still_being_written_lists_its_people_again(ledger, writer, between):
    run = writer.run("chat", subjects=["alice"])
    run.concerns("bob")
    agent = run.agent("analyst")
    for person in ("alice", "bob", "alice"):
        with pytest.raises(NotFoundError):  # a commit that fails lists nobody, and must not count as if it had
            agent.evidence("Text", derived_from="nothing")
        agent.evidence("Text")
        agent.evidence("More")
        assert texts(ledger) == [["alice"], ["bob"], "Text", "More"]
        assert len(ledger.erase(subject=person, reason="Request").erased) == 4
        fill(ledger, fresh_name(), between, words=1)
    run.seal()
    assert texts(ledger) == []


def test_runs_that_gained_text_after_their_subjects_were_erased_are_named(ledger):
    for name in ("again", "case", "quiet", "relisted"):
        ledger.run(name, subjects=["alice"]).agent("a").evidence("Alice")
    ledger.run("case").seal()
    assert ledger.erase(subject="alice", reason="asked").finished
    ledger.seal("quiet")
    ledger.run("relisted", subjects=["bob"]).agent("a").evidence("Bob")
    for run in ledger.run("again"), ledger.run("appeal", continues="case"), ledger.run("new", subjects=["alice"]):
        run.agent("a").evidence("Alice is back")
    receipt = ledger.erase(subject="alice", reason="asked")
    assert {each.run for each in receipt.erased} == {"new"} and receipt.unlisted_runs == ["again", "appeal"]
    assert not receipt.finished and "'again', 'appeal'" in receipt.warnings[0]
    for run in receipt.unlisted_runs:
        ledger.erase(run=run, reason="asked")
    assert ledger.erase(subject="alice", reason="asked").finished
