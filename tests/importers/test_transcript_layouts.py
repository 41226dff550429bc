"""Each layout of a transcript is read rightly or refused by name, and the import says what it understood."""

import json
import random
from datetime import UTC, datetime

import pytest

from ledger import InputError
from tests.importers.chats import ANSWER, ASK, LAYOUTS, RESULT, RULE, damaged
from tests.importers.helpers import all_text, lines, load, of_kind, records

QUESTION, REPLY = {"role": "user", "content": ASK}, {"role": "assistant", "content": ANSWER}
CHOICES = {"choices": [{"message": REPLY}]}
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}, QUESTION]
MAY = int(datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC).timestamp())


@pytest.fixture
def read(ledger, tmp_path):
    """Imports a value as the run "chat", and returns the result and the records."""
    return lambda value, **options: (load(ledger, tmp_path / "chat.json", value, **options), records(ledger, "chat"))


def speakers(found):
    return [(each.kind, each.agent, each.record.actor) for each in found.values() if each.kind != "seal"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_speakers_and_links(read, layout):
    result, found = read(LAYOUTS[layout])
    rule, ask, call, answered, answer, _ = found.values()
    assert speakers(found) == [
        *(("evidence", "system", "tool"), ("evidence", "user", "human"), ("step", answer.agent, None)),
        *(("evidence", "rooms", "tool"), ("decision", answer.agent, None)),
    ]
    for each, text in ((rule, RULE), (ask, ASK), (answered, RESULT), (answer, ANSWER)):
        assert text in str(each.content)
    assert answered.derived_from == [call.record.name] and answer.record.outcome
    assert answer.evidence == [each.record.name for each in (rule, ask, answered)]
    assert (result.model_calls, result.decisions, result.gaps, result.guesses, result.warnings) == (2, 1, 0, {}, ())
    assert read(LAYOUTS[layout])[0].records == 0


def test_instructions_that_each_request_repeats_are_stored_until_they_change(read):
    request, *_, answer = LAYOUTS["Pydantic AI"]
    _, found = read([request, answer, request, answer, {**request, "instructions": "Be kind"}, answer])
    assert [each.content for each in found.values() if each.agent == "system"] == [RULE, "Be kind"]


def test_damage_to_any_layout_is_read_or_refused(read, ledger):
    chance, outcomes = random.Random(2), set()
    for number in range(150):
        value = damaged(chance.choice([*LAYOUTS.values(), CLAUDE_CODE, CODEX]), chance)
        try:
            outcomes.add(bool(read(value, name=f"run{number}")[0].records))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False} and ledger.verify(ledger.verifier_key)


@pytest.mark.parametrize("holder", [{"traj": 0}, {"state": {"values": {"chat": 0}}}])
def test_one_list_of_messages_under_any_key(read, ledger, holder):
    text = json.dumps({"reward": 1, "tools": [{"type": "function"}], **holder}).replace(
        "0", json.dumps([QUESTION, REPLY])
    )
    _, found = read(text)
    assert ledger.outcome("chat").content == ANSWER and found["@seal"].content["reward"] == 1


@pytest.mark.parametrize(
    "logged",
    [
        {"messages": EARLIER, "response": CHOICES},
        {"messages": EARLIER, **CHOICES},
        {"messages": EARLIER, "response": json.dumps(CHOICES)},
        {"messages": EARLIER, "response": ANSWER},
        {"messages": [*EARLIER, REPLY], "output": CHOICES},
        {"request": {"messages": EARLIER}, "response": {"type": "message", **REPLY}},
        {"request": {"body": {"messages": EARLIER}}, "response": {"status_code": 200, "body": CHOICES}},
        {"request": {"messages": EARLIER}, "response": {"output": {"message": REPLY}}},
        {"request": {"messages": EARLIER}, "response": [REPLY]},
        {"contents": EARLIER, "response": {"candidates": [{"content": {"parts": [{"text": ANSWER}]}}]}},
        {"object": "response", "input": EARLIER, "output": [{"type": "message", **REPLY}]},
    ],
)
def test_the_response_of_a_logged_request_is_the_outcome(read, logged):
    _, found = read(logged)
    assert list(found) == ["m0", "m1", "m2", "m3", "@seal"]
    assert (found["m3"].content, found["m3"].record.outcome, found["m3"].evidence) == (ANSWER, True, ["m0", "m2"])


@pytest.mark.parametrize(
    "failure", [{"error": "Overloaded"}, {"response": {"error": {"code": 529}}}, {"response": None}]
)
def test_an_earlier_answer_is_not_the_outcome_of_a_request_that_failed(read, failure):
    result, found = read({"messages": EARLIER, **failure})
    assert not of_kind(found, "decision") and "no outcome" in result.warnings[0]


@pytest.mark.parametrize(
    "partial",
    [
        {"object": "chat.completion", **CHOICES},
        {"previous_response_id": "r1", "model": "m", "input": ASK, "output": [REPLY]},
        [QUESTION, {"type": "web_search_call", "id": "w1", "action": {"query": "room 4"}}, REPLY],
        [{"role": "user", "content": "__REDACTED__"}, REPLY],
    ],
)
def test_what_the_model_saw_and_the_file_lacks_is_a_gap(read, partial):
    result, found = read(partial)
    [gap], [decision] = of_kind(found, "gap"), of_kind(found, "decision")
    assert result.gaps == 1 and gap.record.name in decision.evidence


def test_other_choices_are_kept_but_are_not_the_outcome(read):
    result, found = read({"messages": [QUESTION], "choices": [{"message": REPLY}, {"message": {"content": "Other"}}]})
    assert found["m1"].content == ANSWER and "Other" in str(found["@seal"].content) and "choices" in str(result.unread)


def test_sessions_in_one_file_are_runs_of_their_own(read, ledger):
    said = [("a", QUESTION), ("b", EARLIER[0]), ("a", REPLY), ("b", EARLIER[1])]
    result, found = read(lines({"session_id": session, **message} for session, message in said))
    assert result.runs == ["chat", "chat.2"] and "sessions" in str(result.guesses)
    assert [found[name].content for name in ("m0", "m1")] == [ASK, ANSWER]
    assert [each.content for each in records(ledger, "chat.2").values()] == ["Hello", "Good day", None]


def test_a_result_beside_a_persons_words_is_the_tools(read):
    messages = LAYOUTS["Anthropic"]["messages"]
    mixed = {"role": "user", "content": [*messages[2]["content"], {"type": "text", "text": "Be quick"}]}
    _, found = read([*messages[:2], mixed, messages[3]])
    assert [(found[name].agent, found[name].content) for name in ("m2", "m2.1")] == [
        ("rooms", RESULT),
        ("user", "Be quick"),
    ]
    assert found["m3"].evidence == ["m0", "m2", "m2.1"]


@pytest.mark.parametrize(("names", "is_guess"), [(["keys", "rooms"], False), ([None, None], True)])
def test_calls_of_one_id_are_told_apart(read, names, is_guess):
    calls = [{"id": "c", "function": {"name": name}} for name in ("rooms", "keys")]
    results = [{"role": "tool", "tool_call_id": "c", "name": name, "content": "x"} for name in names]
    result, found = read([{"role": "assistant", "tool_calls": calls}, *results])
    assert [found["m1"].agent, found["m2"].agent] == (["rooms", "keys"] if is_guess else names)
    assert bool(result.guesses) == is_guess


def test_observations_and_unknown_roles_are_neither_persons_nor_models(read):
    result, found = read(
        [
            *(QUESTION, REPLY, {"role": "user", "content": "a.py", "message_type": "observation"}),
            *({"role": "environment", "content": "Over"}, {"role": "narrator", "content": "End"}, {"type": "novel"}),
        ]
    )
    assert speakers(found)[1:] == [
        ("decision", "assistant", None),
        *[("evidence", "tool", "tool")] * 2,
        *[("evidence", None, "tool")] * 2,
    ]
    assert [found[f"m{number}"].derived_from for number in range(2, 6)] == [["m1"], ["m1"], ["m1", "m2", "m3"], ["m4"]]
    assert sum(result.unread.values()) == 2


def test_a_named_user_who_is_taken_for_an_agent_is_reported_and_makes_no_outcome(read):
    asker = {"role": "user", "name": "Odile", "content": "Thanks"}
    result, found = read([asker, {**REPLY, "name": "clerk"}, asker])
    assert "'Odile' is an agent" in str(result.guesses) and found["m1"].record.outcome


def test_nan_half_an_emoji_and_long_decimals_go_in(read):
    _, found = read('[{"role": "assistant", "content": "Half \\ud83d", "score": NaN, "price": 12345678901234567.89}]')
    assert found["m0"].content == "Half \\ud83d"
    assert found["m0"].metadata == {"role": "assistant", "score": "nan", "price": "12345678901234567.89"}


@pytest.mark.parametrize(
    "when",
    ["2024-05-06T07:08:09Z", "2024-05-06 09:08:09+02:00", "2024-05-06T07:08:09", MAY, str(MAY), MAY * 1e3, MAY * 10**9],
)
def test_a_record_has_the_time_at_which_it_happened(read, ledger, when):
    _, found = read([QUESTION, {**REPLY, "timestamp": when}])
    assert {each.record.time for each in found.values()} == {MAY * 10**6}
    assert [each.name for each in ledger.records(kind="decision", after="2024-05-06", before="2024-05-07")] == ["m1"]


@pytest.mark.parametrize("when", ["2999-01-01T00:00:00Z", "06/05/2024", 12, "nan", {"at": 1}])
def test_a_time_that_cannot_be_right_is_not_taken(read, when):
    result, found = read([{**REPLY, "timestamp": when}])
    assert abs(found["m0"].record.time / 1e6 - datetime.now().timestamp()) < 3600 and "times" in str(result.unread)


def claude(number, role, content, **fields):
    line = {"type": role, "sessionId": "s", "uuid": str(number), "parentUuid": str(number - 1) if number else None}
    message = {"role": role, "content": content, "id": fields.pop("id", None)}
    return {**line, "timestamp": f"2024-05-06T07:08:{number:02}Z", "message": message, **fields}


def use(call, name, **arguments):
    return [{"type": "tool_use", "id": call, "name": name, "input": arguments}]


def returned(call, content):
    return [{"type": "tool_result", "tool_use_id": call, "content": content}]


CLAUDE_CODE = [
    {"type": "file-history-snapshot", "messageId": "0", "snapshot": {}},
    claude(0, "user", [{"type": "text", "text": "<ide_opened_file>a.py"}, {"type": "text", "text": ASK}]),
    claude(1, "assistant", use("c1", "Read"), id="one"),
    claude(2, "assistant", use("c2", "Task", prompt="Look for keys"), id="one"),
    claude(3, "user", returned("c1", RESULT), parentUuid="1"),
    claude(4, "user", "Look for keys", isSidechain=True, parentUuid=None),
    claude(5, "assistant", "There are none", isSidechain=True),
    claude(6, "user", returned("c2", "None found"), parentUuid="2"),
    claude(7, "user", "Summary so far", isCompactSummary=True),
    claude(8, "assistant", ANSWER),
    claude(9, "assistant", "API Error: 529", isApiErrorMessage=True),
]


def test_a_log_of_claude_code(read):
    result, found = read(lines(CLAUDE_CODE))
    assert [(each.agent, each.derived_from) for each in found.values()][:-1] == [
        *(("system", []), ("user", []), ("assistant", ["m0", "m0.1"]), ("assistant", ["m1"]), ("Read", ["m1"])),
        *(("assistant", ["m2"]), ("subagent", ["m2", "m4"]), ("Task", ["m2", "m5"]), ("system", ["m2", "m3", "m6"])),
        *(("assistant", ["m2", "m3", "m6", "m7"]), ("system", ["m8"])),
    ]
    assert found["m8"].record.outcome and found["m8"].evidence == ["m0", "m0.1", "m3", "m6", "m7"]
    assert (found["m8"].record.time, result.model_calls, result.gaps) == ((MAY - 1) * 10**6, 3, 0)


def test_a_log_that_lacks_its_beginning_or_has_two_sessions(read):
    result, found = read(lines([claude(5, "assistant", ANSWER), claude(0, "assistant", "Hi", sessionId="t")]))
    assert (result.runs, result.gaps, found["m0"].evidence) == (["chat", "chat.2"], 1, ["gap0"])


def codex(kind, **payload):
    return {"timestamp": "2024-05-06T07:08:09Z", "type": kind, "payload": payload}


CODEX = [
    codex("session_meta", id="s", base_instructions={"text": RULE}),
    codex("response_item", role="user", content=[{"type": "input_text", "text": "<environment_context>/src"}]),
    codex("response_item", **QUESTION),
    codex("event_msg", type="user_message", message=ASK),
    codex("turn_context", model="small-1"),
    codex("response_item", type="custom_tool_call", call_id="c1", name="rooms", input="4"),
    codex("response_item", type="custom_tool_call_output", call_id="c1", output=RESULT),
    codex("response_item", **REPLY),
    codex("event_msg", type="agent_message", message=ANSWER),
]


def test_a_log_of_codex(read, ledger):
    _, found = read(lines(CODEX))
    assert [each.agent for each in found.values()][:-1] == [
        "system",
        "system",
        "user",
        "assistant",
        "rooms",
        "assistant",
    ]
    assert found["m5"].evidence == ["m0", "m1", "m2", "m4"] and found["m4"].derived_from == ["m3"]
    assert [all_text(ledger).count(text) for text in (RULE, ASK, ANSWER, "small-1")] == [1] * 4
    again, _ = read(lines(CODEX * 2))
    assert again.runs[-1] == "chat.2" and len(again.runs) == 2


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"schema_version": "ATIF-v1.2", "steps": []}, "ATIF"),
        ({"messages": [{"source": "user", "type": "TextMessage", "content": ASK}]}, "AutoGen"),
        ({"sessionId": "s", "messages": [{"type": "user", "content": ASK}]}, "Gemini CLI"),
        ({"eval": {}, "status": "success", "samples": [{"messages": [QUESTION]}]}, "Inspect"),
        ([{"id": 0, "source": "user", "action": "message"}], "OpenHands"),
        ([{"mapping": {}, "current_node": "a"}], "ChatGPT"),
        (b"PK\x03\x04\xff\xfe", "zip archive"),
        ({"chosen": [QUESTION], "rejected": [QUESTION]}, r"several lists of messages \('chosen', 'rejected'\)"),
        (lines(CODEX[3:5]), "the log has no messages"),
    ],
)
def test_other_layouts_are_refused_by_name(read, ledger, value, named):
    with pytest.raises(InputError, match=named):
        read(value)
    assert ledger.size == 0


def test_the_command_says_what_it_understood(ledger, address, cli, tmp_path):
    files = {
        "whole": {"messages": LAYOUTS["OpenAI chat"], "label": "good"},
        "failed": {"messages": [{**QUESTION, "time": "2024-05-06"}, REPLY, QUESTION], "error": "Overloaded"},
        "events": [{"kind": "decision", "run": "r", "name": "d", "agent": "judge", "content": "Yes"}],
    }
    for name, value in files.items():
        (tmp_path / name).write_text(json.dumps(value))
    told = cli("import", address, *(tmp_path / name for name in files)).out
    assert "Understood: 1 run, 4 agents (system, user, assistant, rooms), 2 model calls, 1 decision, 0 gaps." in told
    assert "Understood: 1 run, 1 agent (judge), 1 decision, 0 gaps." in told
    assert "Guessed: that a time with no zone is in UTC (1)." in told and "Kept unread: " in told
    assert "Warning: It has model calls, but no decision" in told
    both = cli("import", address, tmp_path / "whole", tmp_path / "failed", "--json").json
    assert (both["records"], both["model_calls"], both["decisions"], both["gaps"]) == (0, 3, 1, 0)
    assert [each["decisions"] for each in both["files"]] == [1, 0] and str(tmp_path / "failed") in both["warnings"][0]
