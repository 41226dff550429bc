"""A client believes a service only as far as it can check. Each test alters one answer of an honest service."""

import shutil

import pytest
from msgspec.structs import replace

from ledger import InputError, Ledger, VerificationError
from ledger.client.transport import Transport
from tests.support import record_loan


@pytest.fixture
def alter(monkeypatch):
    """Passes each answer from `path` through `change`."""

    def start(path, change, call=Transport.call):
        def altered(self, asked, *arguments, **query):
            answer = call(self, asked, *arguments, **query)
            return change(answer) if asked == path else answer

        monkeypatch.setattr(Transport, "call", altered)

    return start


def view_of(client):
    return client._remote.view()


def first_with(answer, **fields):
    return replace(answer, records=[replace(answer.records[0], **fields), *answer.records[1:]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda leaf: leaf + b" ", "cannot be read"), (lambda leaf: leaf.replace(b"analyst", b"another"), "not place")],
    ids=["not canonical", "not in the log"],
)
def test_a_record_that_is_not_the_logs(ledger, client, alter, change, cause):
    record_loan(ledger)
    alter("/v1/lookup", lambda answer: first_with(answer, leaf=change(answer.records[0].leaf)))
    with pytest.raises(VerificationError, match=cause):
        client.get("score", run="loan")


@pytest.mark.parametrize("notice", ["absent", "no removal", "of another record"])
def test_a_text_is_not_called_erased_without_its_notice(ledger, client, alter, notice):
    loan = record_loan(ledger)
    ledger.erase(loan.unused, reason="Request")
    assert client.get(loan.unused).body == "erased"

    def blame(answer):
        index = {"absent": 0, "no removal": loan.score.index}.get(notice, answer.records[1].removal)
        return first_with(answer, removal=index)

    alter("/v1/lookup", blame)
    with pytest.raises(VerificationError, match=f"no notice that removed the body of record {loan.score.index}"):
        view_of(client).look_up([("loan", "score"), ("loan", "unused")])


@pytest.mark.parametrize("following", [0, 1_000])
def test_a_list_without_an_end(ledger, client, alter, following):
    record_loan(ledger)
    pages = [following, None]
    alter("/v1/lookup", lambda answer: replace(answer, next=pages.pop(0)))
    with pytest.raises(VerificationError, match="does not come to an end"):
        view_of(client).run_entries("loan")


def test_a_record_that_was_shown_and_is_then_denied(ledger, client, alter):
    record_loan(ledger)
    view = view_of(client)
    entry = view.find("loan", "score")
    alter("/v1/lookup", lambda answer: replace(answer, records=[], path=[]))
    with pytest.raises(VerificationError, match="no longer shows"):
        view.receipt(entry)


def test_what_takes_the_whole_log_is_not_answered(ledger, client):
    record_loan(ledger)
    view = view_of(client)
    for ask in (view.entries, lambda: view.dependants(view.find("loan", "score"))):
        with pytest.raises(InputError, match="get a proof"):
            ask()


def with_seal(answer, change):
    return replace(answer, completed={at: change(leaf) for at, leaf in answer.completed.items()})


COMMITS = {
    "placed 2 of": lambda answer: replace(answer, indexes=answer.indexes[:2]),
    "left out the record": lambda answer: replace(answer, indexes=[None] * len(answer.indexes)),
    "two records at index 0": lambda answer: replace(answer, indexes=[0] * len(answer.indexes)),
    "changed the record": lambda answer: with_seal(answer, lambda leaf: leaf.replace(b'"loan"', b'"lean"')),
    "changed the record '@seal'": lambda answer: with_seal(answer, lambda leaf: leaf + b" "),
}


@pytest.mark.parametrize("cause", COMMITS)
def test_a_commit_that_is_not_the_one_that_was_sent(client, alter, cause):
    alter("/v1/records", COMMITS[cause])
    with pytest.raises(VerificationError, match=cause), client.batch():
        client.run("loan").agent("analyst").evidence("Credit score 612")
        client.run("loan").seal()


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"run": "loan"}, {"run": "other"}),
        ({"run": "loan"}, {"run": "loan", "record": "verdict"}),
        ({"run": "loan", "record": "verdict"}, {"run": "loan", "record": "score"}),
        ({"run": "loan", "record": "risk", "history": True}, {"run": "loan", "record": "aside", "history": True}),
    ],
    ids=["run", "scope", "record", "step"],
)
def test_a_true_proof_of_something_else(ledger, client, monkeypatch, asked, sent):
    ledger.run("loan").agent("analyst").propose("Ask the branch", name="aside")
    record_loan(ledger)
    record_loan(ledger, "other")
    other, exchange = bytes(ledger.prove(**sent)), Transport._exchange
    assert bytes(client.prove(**asked))

    def swapped(self, target, body):
        return (200, other) if target.startswith("/v1/proof") else exchange(self, target, body)

    monkeypatch.setattr(Transport, "_exchange", swapped)
    with pytest.raises(VerificationError, match="something else"):
        client.prove(**asked)


@pytest.mark.folder
def test_two_answers_at_once_that_are_on_two_forks(ledger, client, address, tmp_path):
    history = client._remote.history
    before = history.latest
    for folder in (address, f"{address}.keys"):
        shutil.copytree(folder, folder.replace(str(tmp_path), str(tmp_path / "fork")))
    with Ledger.open(tmp_path / "fork/audit") as fork:
        for each, text in ((ledger, "one history"), (fork, "another")):
            each.run("run").agent("analyst").evidence(text)
        history.accept(before, ledger.checkpoint, [])
        with pytest.raises(VerificationError):
            history.accept(before, fork.checkpoint, [])
    assert history.latest.signed == ledger.checkpoint


def test_a_proof_that_does_not_verify(ledger, client, monkeypatch):
    record_loan(ledger)
    assert client.checkpoint == ledger.checkpoint  # so that the proof is all that is fetched
    proof = ledger.prove(run="loan")
    monkeypatch.setattr(Transport, "fetch", lambda *_, **query: bytes(replace(proof, records=proof.records[1:])))
    with pytest.raises(VerificationError, match="too short for these leaves"):
        client.prove(run="loan")


def test_no_answer_is_taken_without_a_key(site):
    with pytest.raises(InputError, match="needs the log's key"):
        site.client(key=[])
