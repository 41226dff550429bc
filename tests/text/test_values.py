"""What counts as a value, and when two are the same."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.lineage.text.folding import Folded, fold, shingles
from ledger.lineage.text.statements import Passages
from ledger.lineage.text.values import Meanings, codes_in


def stated(text):
    return [(text[start:end], meaning.kind) for meaning, (start, end) in Meanings().stated_in(Folded(text))]


def holds(source, value):
    ((meaning, _),) = Meanings().stated_in(Folded(value))
    return not {meaning.key, meaning.or_else}.isdisjoint(Meanings().held_by(Folded(source)))


@pytest.mark.parametrize(
    ("text", "kind", "values"),
    [
        ("Loss 18,300, or $1.8 million; -5 in 10-15 days.", "number", ["18,300", "1.8 million", "-5", "10", "15"]),
        ("A 24-hour rule for 5kg, on the 20th, at 18,5%", "number", ["24", "5kg", "20th", "18,5"]),
        ('{"a":[100,200],"b":"x\\n42"}\nbolt,300,400', "number", ["100", "200", "42", "300", "400"]),
        ("1. Pay 30\n2) Wait\n  3. Go\n**4. Stop** at 12. Then", "number", ["30", "12"]),
        ("损失为１８，３００元，共1.83万", "number", ["１８，３００", "1.83万"]),  # noqa: RUF001
        ("Straße, ﬁne and cafe\u0301: 12 m² for 18300원", "number", ["12", "18300"]),
        ("May 20th, 2024 or 3 June, not Jan. 5", "date", ["May 20th, 2024", "3 June", "Jan. 5"]),
        ("2024-05-20T10:30:00Z, 5/20/2024 at 3 PM", "date", ["2024-05-20", "10:30:00Z", "5/20/2024", "3 PM"]),
        ("于2024年5月20日", "date", ["2024年5月20日"]),
        ("HAT069/1N99U6 (mia\\_li\\_3668), POL-W7.", "identifier", ["HAT069", "1N99U6", "mia\\_li\\_3668", "POL-W7"]),
        ("订单A12B, 007, v1.2.3, 555-123-4567", "identifier", ["A12B", "007", "v1.2.3", "555-123-4567"]),
        ("(https://x.org/a?b=1). Ask A.b@x.org, e.g. now.Then", "address", ["https://x.org/a?b=1", "A.b@x.org"]),
        ("See s3://kb/w.pdf, docs/terms.pdf; 10.0.0.1", "address", ["s3://kb/w.pdf", "docs/terms.pdf", "10.0.0.1"]),
        ("Счёт 4 250,50 или 1'830, 1,8 Mio. и 1万8300", "number", ["4 250,50", "1'830", "1,8 Mio", "1万8300"]),
        ("14. März 2026, 1er mai, 3 April, 2026", "date", ["14. März 2026", "1er mai", "3 April, 2026"]),
        ("On 5/20 300 came, in 2024 150", "number", ["5", "20", "300", "2024", "150"]),
        ("1. May I have 12. March on", "number", ["12"]),
        ("To GB29 NWBK 6016 1331 9268 19 from me", "identifier", ["GB29 NWBK 6016 1331 9268 19"]),
        ("Call (415) 555-0132 or +49 30 1234567.", "identifier", ["(415) 555-0132", "+49 30 1234567"]),
        ("At 2001:db8::1 (https://x.org/A_(b)).", "address", ["2001:db8::1", "https://x.org/A_(b)"]),
        ("data " + "A1b" * 100, "identifier", []),
    ],
)
def test_values_and_their_places(text, kind, values):
    assert stated(text) == [(value, kind) for value in values]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        *[(each, "18,300") for each in ("18300.0", "18.300,00", "18\u202f300", "18.3k", "EUR18300", "١٨٣٠٠", "1.83万")],
        *[(each, "18300") for each in ("18 300", "18'300", "18.300 €", "€18.300", "1만 8300원", "18,3 тыс.")],
        *[(each, "4250.5") for each in ("4\xa0250,50", "4 250.50", "\u0664\u066c\u0662\u0665\u0660\u066b\u0665")],
        ("room 12 100 guests", "100"),
        ("1亿300万", "103,000,000"),
        *[("2026-03-14", each) for each in ("14 de marzo de 2026", "14 марта", "14 मार्च 2026", "3/14/26", "14.03.26")],
        ("15:30", "15h30"),
        ("DE89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("4111 1111 1111 1234", "4111-1111-1111-1234"),
        ("4111 1111 1111 1234", "1234"),
        ("+1 415 555 0132", "(415) 555-0132"),
        ("2001:db8::1", "2001:DB8:0:0:0:0:0:1"),
        ("1,83,000", "183000"),
        ("$1.5M", "1,500,000"),
        ("94.29B", "94.29 billion"),
        ("0.50", ".5"),
        ("-250", "250"),
        ("card_7334", "7334"),
        ("x.org/orders/123", "123"),
        *[("2027", each) for each in ("$2027", "2,027")],
        *[("2024-05-20T09:00:00", each) for each in ("May 20", "20 May 2024", "20.5.2024", "5月20日", "2024", "9 am")],
        ("pol\u2011w7", "POL-W7"),
        (json.dumps(json.dumps("\nrené_7")), "RENE\u0301_7"),
        ("https://www.x.org/docs/POL-7/", "x.org/docs/pol-7"),
        ("https://x.org/docs/POL-7", "POL-7"),
        ("s3://kb/w.pdf", "w.pdf"),
    ],
)
def test_the_same_by_meaning(source, value):
    assert holds(source, value)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        *[(each, "1,830") for each in ("18,300", "11,830", "1.830", "1,830.5", "A1830", "1,830 million")],
        ("18,300", "300"),
        *[
            (source, amount)
            for source in ("2027-01-02", "May 2027", "05/06/2027", "card_2027", "+49 30 555 2027", "x.org/2027/a")
            for amount in ("$2,027", "$2027", "2027.00", "2027 EUR", "USD 2027", "2027€", "2027kg", "2 027")
        ],
        ("4 250,50", "250,50"),
        ("14 марта 2026", "14 мая 2026"),
        ("https://x.org/A_(b)", "https://x.org/A_(c)"),
        ("1.2.10", "1 February 2010"),
        ("$1.5M", "1.5"),
        ("250", "-250"),
        ("10²", "102"),
        ("12345678901234567890123456789012", "12345678901234567890123456789013"),
        ("ending in 7334", "card_7334"),
        ("HAT0691", "HAT069"),
        ("May 20", "May 20, 2024"),
        ("05/06/2024", "2024-05-06"),
        ("9:00 pm", "09:00"),
        ("s3://kb/new.pdf", "w.pdf"),
    ],
)
def test_not_the_same(source, value):
    assert not holds(source, value)


def test_capitals_are_a_code_only_behind_a_label():
    text = (
        'IMPORTANT: booking code QWERTY. {"verdict": "DECLINE", "reservation_id": "HXDUBJ"} A VALID CLAIM, CODE REVIEW'
    )
    assert [text[start:end] for _, (start, end) in codes_in(text)] == ["QWERTY", "HXDUBJ"]


PIECES = [
    *"0123456789,.-:/ \n_@\\[]$akmt",
    "may ",
    "\\u00e9",
    "\\n",
    "ß",
    "e\u0301",
    "万",
    "年",
    "月",
    "\uff12",
    "\u200b",
    "usd",
    *"'+()€만억h",
    "000",
    " märz",
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_any_text_is_read_and_holds_what_it_states(text):
    meanings = Meanings()
    held = meanings.held_by(Folded(text))
    for meaning, (start, end) in meanings.stated_in(Folded(text)):
        assert meaning.key in held
        assert 0 <= start < end <= len(text)


@given(
    st.lists(
        st.sampled_from(["ß", "e\u0301", "\\u00e9", "\\\\n", "\\", "ﬁ", "\u200b", "㈱", "İ", "한", " "]), max_size=12
    )
)
def test_a_place_is_in_the_text_as_it_was_recorded(before):
    assert stated("".join(before) + " A-17 ß") == [("A-17", "identifier")]
    assert fold("STRASSE") == fold("Straße")


@given(*[st.lists(st.sampled_from("ab"), max_size=40)] * 2)
def test_the_shortcut_misses_no_shared_passage(said, source):
    shared = set(shingles(said)) & set(shingles(source))
    assert shared == set(shingles(said)) & set(Passages([said]).shingles_in(source))
