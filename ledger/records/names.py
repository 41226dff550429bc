"""What a name may be, and names that give nothing away."""

import itertools
import os
import re
from collections.abc import Iterator

from ledger.errors import InputError
from ledger.limits import MAX_NAME_BYTES
from ledger.util.forks import at_fork

SEAL = "@seal"
SUBJECTS = "@subjects"
CONTINUATION = "@continues"
NO_RUN = ""

_SURELY_SHORT = MAX_NAME_BYTES // 4  # characters
_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ID = re.compile("[0-9a-fA-F]{64}")


def check_name(name: object, what: str = "name") -> str:
    """Return `name`, or raise InputError."""
    if not isinstance(name, str) or not name:
        raise InputError(f"the {what} must be text that is not empty, not {name!r:.80}")
    if len(name) <= _SURELY_SHORT and name.isprintable():  # which saves 3% of a batch's CPU time
        return name
    start = name[: MAX_NAME_BYTES + 1]  # enough to judge by, however long the rest is
    if _FORBIDDEN.search(start):
        raise InputError(f"the {what} {start!r:.80} holds a control character or a lone surrogate")
    if len(start.encode()) > MAX_NAME_BYTES:
        raise InputError(f"the {what} {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")
    return name


def as_id(text: str) -> bytes | None:
    """Return the leaf hash that `text` spells, if it has the form of an id."""
    return bytes.fromhex(text) if _ID.fullmatch(text) else None


def _new_series() -> Iterator[str]:
    return map(f"{os.urandom(8).hex()}-%06x".__mod__, itertools.count())


_series = _new_series()


def fresh_name() -> str:
    """Return an opaque name. One process's names sort in order, so a batch dirties few pages of the index."""
    return next(_series)


def _restart_series() -> None:
    global _series
    _series = _new_series()


at_fork(after_in_child=_restart_series)
