"""The readers of message layouts, and of JSON that travels as text."""

import json
import random

import pytest
from msgspec.structs import astuple

from ledger.mapping.json_text import as_data, read_json
from ledger.mapping.layouts import read_messages
from ledger.mapping.messages import NOT_SENT, Message, ToolCall, key_of
from tests.importers.chats import ANSWER, ARGUMENTS, ASK, LAYOUTS, RESULT, RULE, damaged

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


def keys(messages):
    return [key_of(each.role, each.body, each.call_id) for each in messages]


@pytest.mark.parametrize("form", [lambda value: value, json.dumps, repr], ids=["data", "JSON", "Python"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_messages(layout, form):
    before = json.dumps(LAYOUTS[layout])
    messages = read_messages(form(LAYOUTS[layout]), "user")
    assert [(each.role, each.content, list(each.calls), each.call_id, each.missing) for each in messages] == [
        ("system", RULE, [], None, None),
        ("user", ASK, [], None, None),
        ("assistant", "", [ToolCall("c1", "rooms", ARGUMENTS)], None, None),
        ("tool", RESULT, [], "c1", None),
        ("assistant", ANSWER, [], None, None),
    ]
    assert json.dumps(LAYOUTS[layout]) == before


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes"}]},
        [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": "Yes"}],
        {"candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}, {"text": "Yes"}]}}]},
        {
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [{"reasoningContent": {"reasoningText": {"text": "Hm"}}}, {"text": "Yes"}],
                }
            }
        },
        {
            "generations": [
                [{"message": {"type": "ai", "content": "Yes", "additional_kwargs": {"reasoning_content": "Hm"}}}]
            ]
        },
        {
            "kind": "response",
            "parts": [{"part_kind": "thinking", "content": "Hm"}, {"part_kind": "text", "content": "Yes"}],
        },
    ],
)
def test_reasoning_is_kept_and_an_answer_is_recognised_without_it(response):
    [answer] = read_messages(response, "assistant")
    assert answer.body == {"content": "Yes", "reasoning": "Hm"}
    assert keys([answer]) == keys([Message("assistant", "Yes")])


def test_two_items_of_reasoning_alone_differ():
    items = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]} for text in "ab"]
    assert len(set(keys(read_messages(items)))) == 2


@pytest.mark.parametrize("fields", [{"refusal": "No"}, {"content": [{"type": "refusal", "refusal": "No"}]}])
def test_a_refusal_is_kept(fields):
    assert read_messages({"role": "assistant", **fields})[0].body == {"content": None, "refusal": "No"}


def test_results_and_text_in_one_message_keep_their_speakers_and_order():
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "Down", "is_error": True}
    messages = read_messages({"role": "user", "content": ["First", result, {"type": "text", "text": "Then"}, IMAGE]})
    assert [(each.role, each.content, each.failed) for each in messages] == [
        ("user", "First", False),
        ("tool", "Down", True),
        ("user", ["Then", IMAGE], False),
    ]


def test_what_is_not_understood_is_kept_and_is_no_persons():
    items = [{"role": "narrator", "content": "Once"}, {"speaker": "Ada", "content": "Hi"}, 7, "bare"]
    assert [(each.role, each.content) for each in read_messages(items, "user")] == [
        ("unknown", content) for content in ("Once", *items[1:])
    ]
    [cited] = read_messages({"role": "assistant", "content": [{"type": "text", "text": "So", "citations": ["Page 4"]}]})
    assert cited.extras == {"of_parts": [{"citations": ["Page 4"]}]}


@pytest.mark.parametrize("text", ['{"title": "A", "content": "B"}', "[1, 2]", "[INST] Hi", '{"text": "A", "n": 1}'])
def test_an_answer_that_only_looks_like_messages_stays_its_text(text):
    assert read_messages(text, "assistant") == [Message("assistant", text)]


def test_content_that_was_left_out_is_said_to_be():
    hidden = [{"role": "user"}, {"role": "user", "content": "__REDACTED__"}, {"type": "web_search_call", "id": "w"}]
    messages = read_messages(hidden)
    assert [each.content for each in messages] == [NOT_SENT, NOT_SENT, "", NOT_SENT]
    assert "did not send" in messages[-1].missing


def test_a_result_is_the_same_as_text_and_as_data():
    assert key_of("tool", '{"b": 1,  "a": 2}', "c") == key_of("tool", {"a": 2, "b": 1}, "c") != key_of("tool", {}, "c")


@pytest.mark.parametrize("ascii_only", [True, False])
def test_json_cut_anywhere_gives_all_that_is_there_and_says_so(ascii_only):
    first = {"role": "user", "content": 'Zürich 😀 "so"\\', "numbers": [1.5, -20, True, None, {}]}
    text = json.dumps([first, {"role": "assistant", "content": ANSWER}], ensure_ascii=ascii_only)
    for end in range(3, len(text)):
        messages = read_messages(text[:end], "user")
        assert f"cut after {end} characters" in messages[-1].missing, text[:end]
        if end > (start := text.index(ANSWER)):
            assert [each.content for each in messages] == [first["content"], ANSWER[: end - start]]
    assert read_json('{"amount": 1200').value == {"amount": "1200"}  # it may have been 12000


def test_damaged_json_is_kept_whole_as_nobodys():
    text = '[{"role": "user", "con...[truncated]...tent": "Hi"} {'
    [kept] = read_messages(text, "user")
    assert (kept.role, kept.content) == ("unknown", text) and "damaged" in kept.missing


def test_what_json_or_a_float_cannot_hold_becomes_text():
    text = '[NaN, -Infinity, "Half \\ud83d", 12345678901234567.89, 1e999, 0.30000000000000004, 1.50, 1e3]'
    assert as_data(text) == ["nan", "-inf", "Half \\ud83d", "12345678901234567.89", "1e999", 0.1 + 0.2, 1.5, 1000.0]
    assert as_data("[" * 100_000) == "[" * 100_000


def test_no_damage_makes_a_reader_raise_or_lose_a_text():
    chance = random.Random(1)
    for _ in range(300):
        for layout in LAYOUTS.values():
            value = damaged(layout if isinstance(layout, list) else list(layout.values())[-1], chance)
            read = str([astuple(each) for each in read_messages(value, "user")])
            assert [text for text in (RULE, ASK, RESULT, ANSWER) if (text in str(value)) != (text in read)] == [], value


def test_an_approved_call_of_an_mcp_server():
    asked = {"name": "pay", "arguments": '{"sum": 5}', "server_label": "bank"}
    request, approval, call, result = read_messages(
        [
            {"type": "mcp_approval_request", "id": "a1", **asked},
            {"type": "mcp_approval_response", "approval_request_id": "a1", "approve": False},
            {"type": "mcp_call", "id": "m1", **asked, "output": "Paid"},
        ]
    )
    assert (request.role, request.calls[0].id, request.calls[0].arguments) == ("assistant", "a1", asked)
    assert (approval.role, approval.call_id, approval.content) == ("tool", "a1", {"approve": False})
    assert (call.calls[0].arguments, call.extras, result.content) == ({"sum": 5}, {"server_label": "bank"}, "Paid")
