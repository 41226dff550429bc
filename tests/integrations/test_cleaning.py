import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.mapping.credentials import scrub
from ledger.mapping.redact import Cleaner, fit_name
from ledger.records.body import pack_body, unpack_body
from ledger.records.names import check_name


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hush",
        "{'x-api-key': 'hush'}",
        json.dumps(json.dumps({"api_key": "hush"})),
        "GET https://example.com/v1?key=hush&q=1",
        "postgres://ann:hush@example.com/db",
        "Incorrect API key provided: sk-hush12345678",
    ],
)
def test_quoted_credentials_are_masked(text):
    assert "hush" not in scrub(text) and "[credential]" in scrub(text)


def test_ordinary_fields_are_kept():
    fields = {"max_tokens": "5", "key": "a", "input_tokens": 3, "token": "the"}
    fields |= {"authorization": "granted by the harbour master", "valid_token": "BRONZE", "cookie": "oatmeal"}
    assert Cleaner()(fields) == fields
    text = "Authorization: refused, since the bearer of the bond has no valid_token: BRONZE"
    assert scrub(text) == text


@pytest.mark.parametrize(
    "fields",
    [
        {"authorization": "Bearer hush"},
        {"Authorization": "hush0123456789abcdef"},
        {"http.request.header.authorization": ["hush"]},
        {"headers": {"Authorization": "hush"}},
        {"cookie": "session=hush"},
        {"id_token": "hush", "googleIdToken": "hush", "openai_api_key": "hush"},
    ],
)
def test_credentials_in_fields_are_masked(fields):
    assert "hush" not in str(Cleaner()(fields))


ATOMS = st.none() | st.floats() | st.integers(-(2**63), 2**63) | st.binary() | st.dates() | st.text(st.characters())


@given(st.recursive(ATOMS, lambda inner: st.lists(inner) | st.dictionaries(ATOMS, inner), max_leaves=8))
def test_any_value_is_stored_as_it_was_cleaned(value):
    cleaned = Cleaner()(value)
    assert unpack_body(pack_body(cleaned)).content == cleaned


def test_values_that_hold_themselves_or_nest_deeply():
    loop, deep = {}, []
    loop["me"] = loop
    for _ in range(300):
        deep = [deep]
    assert Cleaner()(loop) == {"me": "[a value that holds itself]"}
    assert unpack_body(pack_body(Cleaner()(deep))).content


def test_keys_that_redaction_makes_alike_lose_no_value():
    assert list(Cleaner(lambda text: text.strip("ab"))({"a": "x", "b": "y"}).values()) == ["x", "y"]


def test_unfit_names_become_valid_and_stay_distinct():
    names = ["a\nb", "a\tb", "a b", "", "é" * 500, "é" * 501]
    assert len({check_name(fit_name(name)) for name in names}) == len(names)
