"""JSON is laid out for reading, loses nothing, and keeps each mark on its own characters."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.report.content import Mark, Words, apart, as_text, laid_out, opening, unfolded
from ledger.report.markup import render, tag
from tests.report.stories import plain


def shown(content, *spans):
    marks = apart([Mark(*span, lambda text: tag("u", text)) for span in spans])
    return render(laid_out(unfolded(Words(as_text(content), marks))))


@given(st.text(st.characters(codec="utf-8")), st.lists(st.booleans(), max_size=3))
def test_a_mark_follows_its_value_through_every_level_of_escapes(noise, levels):
    content = {"before": noise, "text": f"{noise} CL-17 {noise}"}
    for only_ascii in levels:
        content = {"inner": json.dumps(content, ensure_ascii=only_ascii)}
    assert set(re.findall("<u>(.*?)</u>", shown(content, re.search("CL-17", as_text(content)).span()))) == {"CL-17"}


def test_escapes_are_read_and_numbers_keep_their_digits():
    assert (
        plain(shown({"result": '{"note": "one\\n\\"two\\"", "sum": 18300.10}'})) == 'result note one\n"two"sum 18300.10'
    )


@pytest.mark.parametrize("text", ['{"sum": 1, "sum": 2}', '{"cut": "sho', "[" * 5_000 + "]" * 5_000, "[1] and more"])
def test_what_a_layout_would_falsify_stays_as_it_was_written(text):
    assert plain(shown(text)) == text


def test_the_shorter_of_two_marks_has_the_place():
    assert shown("pay 640 now", (0, 11), (4, 7)) == "<u>pay </u><u>640</u><u> now</u>"


@pytest.mark.parametrize(
    "call",
    [
        {"name": "weather", "arguments": {"city": "Oslo"}},
        {"function": {"name": "weather", "arguments": '{"city":"Oslo"}'}},
    ],
)
def test_a_call_of_a_tool_is_put_into_words(call):
    answer = {"content": None, "tool_calls": [{"id": "call_1", **call}]}
    assert opening(unfolded(Words(as_text(answer))), 100, True) == "Calls weather (city: Oslo)"
