"""Times as leaves hold them, in microseconds since 1970, and as people read them."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def time_of(microseconds: int) -> datetime | None:
    """Return None for 0, which stands for no time."""
    return EPOCH + timedelta(microseconds=microseconds) if microseconds else None


def show_time(time: datetime | None, zone: str = " UTC") -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}{zone}" if time else ""
