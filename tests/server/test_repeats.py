"""A token that may not read a text cannot confirm a guess at it, and can still repeat its own writes."""

import pytest

from ledger import ConflictError
from ledger.recording.marks import draft_subjects
from ledger.records.codec import encode
from tests.server.helpers import event


def subjects(run, who):
    return {"kind": "subjects", "run": run, "subjects": [who]}


def by_events(site, token, run, who):
    return site.post("/v1/events", token, [subjects(run, who)]).status


def by_client(site, token, run, who):
    with site.client(token) as client:
        try:
            client.run(run, subjects=[who])
        except ConflictError:
            return 409
    return 200


def by_leaves(site, token, run, who):
    leaf = encode(site.ledger._engine.view().find(run, "@subjects").record)
    return site.post("/v1/records", token, {"leaves": [leaf], "bodies": [draft_subjects(run, who).stored]}).status


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("send", [by_events, by_client, by_leaves])
def test_a_right_and_a_wrong_guess_at_a_subject_look_alike(site, send, sealed):
    token, seen = site.token(runs=True), []
    for guess in ("alice", "bob"):
        run = site.ledger.run(f"guess-{guess}", subjects=["alice"])
        if sealed:
            run.seal()
        before = site.ledger.size
        statuses = [send(site, token, run.name, guess) for _ in range(2)]  # the second is a retry
        seen.append((statuses, site.ledger.size - before))
    assert seen == [([409, 409], 0) if sealed else ([200, 200], 1)] * 2
    assert {each.run for each in site.audit().records(subject="bob")} == (set() if sealed else {"guess-bob"})


def test_one_token_may_add_several_lists(site):
    site.ledger.run("run", subjects=["alice"])
    token = site.token(runs=True)
    assert [by_events(site, token, "run", who) for who in ("bob", "alice", "carol", "bob")] == [200] * 4
    assert site.ledger.size == 4


@pytest.mark.parametrize("send", [by_events, by_client])
def test_a_token_repeats_its_own_subjects_without_adding_any(site, send):
    token = site.token(runs=True)
    assert [send(site, token, "run", "alice") for _ in range(2)] == [200, 200]
    assert [each.name for each in site.audit().records()] == ["@subjects"]


@pytest.mark.parametrize(
    "make",
    [lambda text: {"kind": "seal", "run": "run", "note": text}, lambda text: event("a", "user", content=text)],
    ids=["note", "imported"],
)
def test_other_text_is_compared_only_for_its_sender_and_for_readers(site, make):
    sender, other, reader = (site.token(runs=True, import_as_anyone=True, bodies=each) for each in (False, False, True))
    assert site.post("/v1/events", sender, [event("first"), make("right")]).status == 200

    def guesses(token):
        return [site.post("/v1/events", token, [make(text)])[:2] for text in ("right", "wrong")]

    right, wrong = guesses(other)
    assert right == wrong and right[0] == 409
    assert [status for token in (sender, reader) for status, _ in guesses(token)] == [200, 409] * 2


def test_a_client_repeats_its_own_note_and_guesses_no_other(site):
    with site.client(site.token(runs=True)) as sender, site.client(site.token(runs=True)) as other:
        assert sender.run("run", subjects="alice").seal("right").id == sender.run("run").seal("right").id
        for guess in ("right", "wrong"):
            with pytest.raises(ConflictError, match="did not send"):
                other.run("run").seal(guess)


@pytest.mark.parametrize("path", ["/v1/pseudonym", "/v1/traces"])
def test_a_token_for_runs_cannot_try_conversations_ids_or_spans(site, path):
    assert site.post(path, site.token(runs=True), {"text": "alice"}).status == 403


def test_the_list_that_follows_an_erased_one_cannot_be_guessed(site):
    token, seen = site.token(runs=True), []
    for guess in ("alice", "bob"):
        site.ledger.run(guess, subjects=["alice"])
        site.ledger.erase(run=guess, reason="asked")
        site.ledger.run(guess, subjects=["alice"])
        before = site.ledger.size
        seen.append((by_events(site, token, guess, guess), site.ledger.size - before))
    assert seen == [(200, 1)] * 2
