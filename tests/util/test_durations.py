from datetime import UTC, datetime, timedelta

import pytest

from ledger import InputError
from ledger.util import durations
from ledger.util.durations import parse_duration, time_ago

NOW = datetime(2024, 3, 31, 12, tzinfo=UTC)
DAY = 86_400


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(durations, "datetime", type("Clock", (), {"now": lambda _zone: NOW}))


@pytest.mark.parametrize(
    ("span", "seconds"),
    [
        *[("90s", 90), ("15min", 900), ("1.5h", 5_400), (" 7 D ", 7 * DAY), ("2 days", 2 * DAY), ("1w", 7 * DAY)],
        *[("1mo", 31 * DAY), ("2 months", 60 * DAY), ("1y", 366 * DAY), (timedelta(hours=1), 3_600)],
    ],
)
def test_limits_and_ages_have_one_grammar(span, seconds):
    assert parse_duration(span, "it") == seconds
    assert time_ago(span) == NOW - timedelta(seconds=seconds)


@pytest.mark.parametrize(("span", "seconds"), [("15m", 900), ("90", 90), (0.5, 0.5)])
def test_a_doubtful_unit_will_do_for_a_limit_but_not_for_an_age(span, seconds):
    assert parse_duration(span, "it") == seconds
    with pytest.raises(InputError, match="not an age"):
        time_ago(span)


@pytest.mark.parametrize(
    "span", ["", "d", "-1d", "6M", "1.5y", "1e3s", "1h30min", "9999y", "9" * 30 + "y", "9" * 30 + "d", None, [1]]
)
def test_what_is_no_span_is_refused(span):
    with pytest.raises(InputError, match="the limit is a time"):
        parse_duration(span, "the limit")
    with pytest.raises(InputError, match="age"):
        time_ago(span)


def test_only_an_age_may_be_zero_and_neither_is_negative():
    assert time_ago("0s") == NOW
    for span in ("0s", float("nan"), timedelta(-1)):
        with pytest.raises(InputError, match="above zero"):
            parse_duration(span, "it")
    with pytest.raises(InputError, match="not an age"):
        time_ago(timedelta(-1))
