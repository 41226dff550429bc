"""Times that someone other than the operator vouches for."""

from datetime import datetime
from typing import Any

from msgspec import Struct


def show_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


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
