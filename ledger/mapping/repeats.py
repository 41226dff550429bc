"""Each call's context repeats the last one's, and each node's state too. What follows from an item is worked out once.

All of this is held in memory only.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from ledger.limits import MiB

Result = TypeVar("Result")

_MOST_BYTES = 16 * MiB  # of items. A context of a million tokens has about 4.
_ENTRY_BYTES = 512  # what a result takes, however small its item
_UNUSED = b"\xc1"  # MessagePack never begins so
_pack = msgspec.msgpack.Encoder().encode


def exact_form(data: Any) -> bytes:
    """Return bytes that only the same JSON data gives. Python's `==` takes 1, 1.0 and True for one value."""
    try:
        try:
            return _pack(data)
        except (TypeError, ValueError, OverflowError):  # a long number, or half an emoji
            return _UNUSED + ascii(data).encode()
    except RecursionError:  # then it counts as new
        return _UNUSED + os.urandom(16)


class Memo:
    """Remembers the results of pure functions, which nobody may change. Threads may share it without a lock."""

    def __init__(self) -> None:
        self._results: dict[object, dict[bytes | str, Any]] = {}  # by function
        self._size = 0

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Return the function's result for each item. Only those for objects, texts and bytes are remembered."""
        if self._size > _MOST_BYTES:
            self._results, self._size = {}, 0
        known, results = self._results.setdefault(function, {}), []
        for item in items:
            form = item if type(item) in (bytes, str) else exact_form(item) if type(item) is dict else b""
            if (result := known.get(form)) is None:
                result = function(item)
                if form and result is not None:
                    known[form] = result
                    self._size += len(form) + _ENTRY_BYTES
            results.append(result)
        return results
