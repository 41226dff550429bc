"""Transcripts and agents' logs lose their credentials, and are recognised whether they were stored with them or not."""

import json

import pytest

from ledger import ConflictError
from ledger.importers import import_events
from ledger.mapping.redact import Cleaner
from tests.importers.chats import ANSWER, ASK, LAYOUTS, RESULT, RULE
from tests.importers.helpers import all_text, lines, load

SECRET = "a1B2" * 9
KEY = f"ghp_{SECRET}"
ASKED = {"role": "user", "content": f"Push with\n{KEY}"}
ANSWERED = {"role": "assistant", "content": "Pushed."}


def keyed(value):
    text = json.dumps(value, ensure_ascii=False)
    for said in (RULE, ASK, RESULT, ANSWER):
        text = text.replace(said, f"{said} {KEY}")
    return text


FILES = {
    **{name: keyed(value) for name, value in LAYOUTS.items()},
    "a request's fields": {"messages": [ASKED, ANSWERED], "api_key": SECRET, "headers": {"X-Auth": SECRET}},
    "Claude Code's log": lines(
        {"sessionId": "s", **line}
        for line in (
            {"type": "queue-operation", "content": KEY},
            {"type": "user", "message": ASKED, "toolUseResult": {"stdout": f"TOKEN={KEY}"}},
            {"type": "assistant", "message": ANSWERED},
            {"type": "last-prompt", "lastPrompt": KEY},
        )
    ),
    "Codex's log": lines(
        {"type": kind, "payload": payload}
        for kind, payload in (
            ("session_meta", {"git": {"repository_url": f"https://me:{SECRET}@example.com/r"}}),
            ("response_item", {"type": "function_call", "name": "sh", "arguments": json.dumps([f"a\n{KEY}"])}),
            ("response_item", {"type": "message", **ANSWERED}),
            ("event_msg", {"type": "exec_command_end", "stdout": KEY}),
        )
    ),
}


def load_unmasked(ledger, path, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cleaner, "__call__", lambda _, value: value)
        load(ledger, path, value)
    assert SECRET in all_text(ledger)


@pytest.mark.parametrize("name", FILES)
def test_no_key_is_stored_and_a_second_import_adds_nothing(ledger, tmp_path, name):
    assert load(ledger, tmp_path / "chat", FILES[name]).records
    again = load(ledger, tmp_path / "chat", FILES[name])
    assert (again.records, again.runs) == (0, ["chat"])
    assert SECRET not in all_text(ledger) and "ghp_[credential]" in all_text(ledger)


@pytest.mark.parametrize("name", ["a request's fields", "Claude Code's log", "Codex's log"])
def test_what_was_stored_with_its_key_adds_nothing(ledger, tmp_path, name):
    load(ledger, tmp_path / "chat", [ANSWERED])
    load_unmasked(ledger, tmp_path / "chat", FILES[name])
    again = load(ledger, tmp_path / "chat", FILES[name])
    assert (again.records, again.runs) == (0, ["chat~2"]) and "another --name" not in str(again.notes)


@pytest.mark.parametrize("first", [load, load_unmasked])
def test_an_erased_text_does_not_come_back_masked(ledger, tmp_path, first):
    first(ledger, tmp_path / "chat", [ASKED, ANSWERED])
    ledger.erase(run="chat", record="m0", reason="It had a key")
    with pytest.raises(ConflictError, match="erased"):
        load(ledger, tmp_path / "chat", [ASKED, ANSWERED])


def test_events_stay_as_they_are(ledger):
    import_events(ledger, [{"kind": "evidence", "run": "r", "name": "e", "agent": "a", "content": KEY}])
    assert ledger.get(("r", "e")).content == KEY
