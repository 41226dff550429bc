"""Spans of time as people type them: a number and a unit, such as `90s`, `15min`, `1.5h`, `7d`, `6mo` or `7y`."""

import re
from datetime import UTC, datetime, timedelta

from ledger.errors import InputError

Duration = timedelta | float | str

_SPAN = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([A-Za-z]*)")
_SECONDS = {"s": 1, "min": 60, "h": 3_600, "d": 86_400, "day": 86_400, "days": 86_400, "w": 604_800}
_MONTHS = {"mo": 1, "month": 1, "months": 1, "y": 12, "year": 12, "years": 12}
_SHORTHAND = {"": "s", "m": "min"}
_UNITS = "give a number and one of s, min, h, d, w, or a whole number and mo or y"
_LONGEST = 100 * 366 * 86_400


def _span(text: str, now: datetime, shorthand: dict[str, str]) -> timedelta | None:
    """Return None if `text` is no span. Months and years are those of the calendar, counted back from `now`."""
    if not (match := _SPAN.fullmatch(text.strip())):
        return None
    number, unit = match[1], shorthand.get(match[2], match[2].lower())
    if unit in _SECONDS:
        return timedelta(seconds=float(number) * _SECONDS[unit])
    if unit in _MONTHS and number.isdigit():
        from calendar import monthrange  # which loads `locale`

        year, month = divmod(12 * now.year + now.month - 1 - int(number) * _MONTHS[unit], 12)
        return now - now.replace(year, month + 1, min(now.day, monthrange(year, month + 1)[1]))
    return None


def parse_duration(duration: Duration, what: str) -> float:
    """Return the seconds in a time limit or an interval. A bare number is seconds, and `m` is minutes.

    Raises InputError, which calls it `what`, unless it is above zero and at most 100 years.
    """
    try:
        span = _span(duration, datetime.now(UTC), _SHORTHAND) if isinstance(duration, str) else duration
    except (OverflowError, ValueError):
        span = None
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST:
        raise InputError(f"{what} is a time above zero and up to 100 years, not {duration!r:.80}: {_UNITS}")
    return seconds


def time_ago(age: timedelta | str) -> datetime:
    """Return the moment that lies `age` in the past, or raise InputError.

    An age selects what is destroyed, so its unit must be beyond doubt: `6m` could be months, and `90` days.
    """
    now = datetime.now(UTC)
    try:
        span = age if isinstance(age, timedelta) else _span(str(age), now, {})
        if span is not None and span >= timedelta(0):
            return now - span
    except (OverflowError, ValueError):
        raise InputError(f"the age {age!r:.80} reaches back too far") from None
    raise InputError(f"{age!r:.80} is not an age like 90d: {_UNITS}")
