"""After an erasure no import brings the text back, and none passes a different conversation off as the erased one."""

import pytest

from ledger import ConflictError
from tests.importers.helpers import all_text, lines, load


def chat(verdict, *more):
    turns = ["May Odile borrow?", verdict, *more]
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns)]


@pytest.fixture
def path(ledger, tmp_path):
    load(ledger, tmp_path / "chat.json", chat("Approved", "Thanks"))
    return tmp_path / "chat.json"


@pytest.mark.parametrize("erased", [None, "m1"], ids=["run", "record"])
@pytest.mark.parametrize(
    "again",
    [
        chat("Approved", "Thanks"),
        chat("Declined", "Thanks"),
        chat("Approved", "Thanks", "Not at all"),
        chat("Approved"),
        {"messages": chat("Approved", "Thanks"), "label": "good"},
    ],
    ids=["the same", "another of that length", "grown", "an earlier copy", "labelled"],
)
def test_what_cannot_be_told_from_erased_text_is_refused_with_both_choices(ledger, path, erased, again):
    ledger.erase(run="chat", record=erased, reason="Asked for")
    size = ledger.size
    with pytest.raises(ConflictError, match=r"--skip-erased.*--differs-from 'chat'"):
        load(ledger, path, again)
    skipped = load(ledger, path, again, skip_erased=True)
    assert (skipped.records, ledger.size) == (0, size) and skipped.notes[0].startswith("NOT stored")
    assert "Approved" not in all_text(ledger)


def test_another_conversation_is_recorded_once_when_the_user_says_so(ledger, path):
    ledger.erase(run="chat", reason="Asked for")
    assert load(ledger, path, chat("Declined", "Thanks"), differs_from=["chat"]).runs == ["chat~2"]
    assert ledger.outcome("chat~2").content == "Declined"
    again = load(ledger, path, chat("Declined", "Thanks"))
    assert (again.records, again.runs, again.notes) == (0, ["chat~2"], ())
    with pytest.raises(ConflictError):
        load(ledger, path, chat("Approved", "Thanks"))


@pytest.mark.parametrize("other", [chat("No", "Thanks"), chat("Approved", "Thankz")], ids=["length", "remaining text"])
def test_a_conversation_that_is_seen_to_differ_is_recorded(ledger, path, other):
    ledger.erase(run="chat", record="m1", reason="Asked for")
    result = load(ledger, path, other, skip_erased=True)
    assert result.records and (result.runs, result.notes) == (["chat~2"], ())


def test_an_erasure_is_noticed_after_the_runs_were_read(ledger, path):
    assert load(ledger, path, chat("Approved", "Thank you")).runs == ["chat~2"]
    assert load(ledger, path, chat("Approved", "Thank you")).records == 0
    ledger.erase(run="chat~2", reason="Asked for")
    with pytest.raises(ConflictError, match="chat~2"):
        load(ledger, path, chat("Approved", "Thank you", "Bye"))


def test_correcting_a_speaker_brings_nothing_back(ledger, tmp_path):
    group = [{"role": "user", "name": name, "content": "Hello"} for name in ("Odile", "Critic")]
    load(ledger, tmp_path / "group.json", group)
    assert load(ledger, tmp_path / "group.json", group, people=["Odile"]).runs == ["group~2"]
    for run in ("group", "group~2"):
        ledger.erase(run=run, reason="Asked for")
    with pytest.raises(ConflictError):
        load(ledger, tmp_path / "group.json", group, people=["Critic"])


def test_a_log_goes_on_past_its_erased_conversation(ledger, address, cli, tmp_path):
    log = tmp_path / "log.jsonl"
    load(ledger, log, lines([chat("Approved")]))
    ledger.erase(run="log", reason="Asked for")
    log.write_text(lines([chat("Approved"), chat("Ask again tomorrow")]))
    refused = cli("import", address, log)
    assert refused.code == 2 and "line 1" in refused.err and "Nothing of this file was added" in refused.err
    told = cli("import", address, log, "--skip-erased")
    assert told.code == 0 and "NOT stored: 1 of its conversations" in told.out
    assert ledger.outcome("log.2").content == "Ask again tomorrow" and "Approved" not in all_text(ledger)
    assert "already in" not in cli("import", address, log, "--skip-erased").out
    assert cli("import", address, log, "--differs-from", "log", "--json").json["runs"] == ["log~2", "log.2"]


def test_pruned_text_cannot_be_compared_either(ledger, address, cli, path):
    assert cli("compress", address, "--run", "chat", "--summary", "A loan").code == 0
    assert ledger.get("m2", run="chat").body == "pruned"
    with pytest.raises(ConflictError, match="--skip-erased"):
        load(ledger, path, chat("Approved", "Sorry!"))
