"""Times that someone other than the operator vouches for."""

import time as clock
from datetime import datetime
from typing import Any

from msgspec import Struct

from ledger.errors import VerificationError
from ledger.util.times import show_time

CLOCK_SKEW = 300  # seconds by which another's clock may be ahead of the auditor's
LAST_TIME = 253_370_764_800  # the year 9999


def check_age(time: datetime, max_age: float, event: str) -> None:
    """Refuse a `time` that is too long ago, or in the future. `event` says who did what then."""
    age = clock.time() - time.timestamp()
    if age > max_age:
        raise VerificationError(
            f"{event} at {show_time(time)}, {age:,.0f} seconds ago, and you accept "
            f"{max_age:,.10g} seconds: later records could have been cut off. "
            "Ask for files made after a new `ledger anchor`"
        )
    if age < -CLOCK_SKEW:
        raise VerificationError(f"{event} at {show_time(time)}, which is in the future: check this machine's clock")


class IndependentTime(Struct, frozen=True):
    """A record existed by `time`, on the word of `source`."""

    time: datetime
    source: str

    def __str__(self) -> str:
        return f"{show_time(self.time)}, on the word of {self.source}"

    def as_json(self) -> dict[str, Any]:
        return {"time": self.time.isoformat(), "source": self.source}


class Witnessed(Struct, frozen=True):
    """A quorum cosigned the log's first `size` records. At `time` it had seen nothing that this log lacks."""

    size: int
    time: datetime
    witnesses: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {"size": self.size, "time": self.time.isoformat(), "witnesses": list(self.witnesses)}


class Monitored(Struct, frozen=True):
    """A monitor has read the log's first `size` records. At `time` it knew of no later one."""

    size: int
    time: datetime
    monitor: str

    def as_json(self) -> dict[str, Any]:
        return {"size": self.size, "time": self.time.isoformat(), "monitor": self.monitor}
