"""Writes spans as raw records, and reads them back. `mapping.raw_spans` describes those records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ledger.importers.traces.operation import Operation
from ledger.limits import MAX_NAME_BYTES
from ledger.mapping.messages import NOT_SENT, Message, once_per_message
from ledger.mapping.raw_spans import WAITING, mapped_into
from ledger.mapping.redact import Cleaner
from ledger.mapping.repeats import exact_form

_SAME = "$same"
_LONG = 64  # letters
_ROOT, _TEXTS = 0, 1


class Packer:
    """Writes JSON data with the start of a list, or a long text, as `{"$same": N}` if it was written before.

    Each call's context repeats the last one's, so raw spans would otherwise grow with the square of a trace's length.
    N counts the distinct starts of lists and the long texts, so `unpack` must be given all that `pack` gave, in order.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, bytes], int] = {}
        self._last_after: dict[int, int] = {}
        self._parts: list[tuple[int, Any]] = [(_ROOT, None), (_ROOT, None)]  # each an earlier start and one more item

    @property
    def size(self) -> int:
        return len(self._parts)

    def pack(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {"$" + key if key.startswith("$") else key: self.pack(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            start, packed = _ROOT, list[Any]()
            for item in data:
                if not packed and (known := self._number(start, item)):
                    start = known
                    continue
                packed = packed or ([{_SAME: start}] if start else [])
                packed.append(self.pack(item))
                start = self._add(start, item)
            return packed or ([{_SAME: start}] if start else [])
        if isinstance(data, str) and len(data) >= _LONG:
            if known := self._numbers.get((_TEXTS, exact_form(data))):
                return {_SAME: known}
            self._add(_TEXTS, data)
        return data

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, dict):
            if _SAME in packed:
                return self._parts[packed[_SAME]][1]
            return {key.removeprefix("$"): self.unpack(item) for key, item in packed.items()}
        if isinstance(packed, list):
            start, items = _ROOT, []
            first = packed[0] if packed and isinstance(packed[0], dict) else {}
            if _SAME in first and self._parts[first[_SAME]][0] != _TEXTS:
                start = earlier = first[_SAME]
                while earlier:
                    earlier, item = self._parts[earlier]
                    items.append(item)
                items.reverse()
            for each in packed[1 if start else 0 :]:
                items.append(self.unpack(each))
                start = self._add(start, items[-1])
            return items
        if isinstance(packed, str) and len(packed) >= _LONG:
            self._add(_TEXTS, packed)
        return packed

    def _number(self, start: int, item: Any) -> int | None:
        """A repeated message is as a rule the very object that came after this start before."""
        if (number := self._last_after.get(start)) and self._parts[number][1] is item:
            return number
        return self._numbers.get((start, exact_form(item)))

    def _add(self, start: int, item: Any) -> int:
        self._numbers[start, exact_form(item)] = self._last_after[start] = len(self._parts)
        self._parts.append((start, item))
        return len(self._parts) - 1


def _plain(value: Operation | Message) -> dict[str, Any]:
    try:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(value))
    except UnicodeEncodeError:  # half an emoji in a name or an id, which are not redacted
        data = Cleaner()(msgspec.to_builtins(value))
    return data


@once_per_message
def _message_data(message: Message) -> dict[str, Any]:
    fields = _plain(message).items()
    return {field: value for field, value in fields if field == "content" or value not in (None, [], False)}


def _as_data(operation: Operation) -> dict[str, Any]:
    """`operation` must be clean. What the framework did not send is left out."""
    sides = {"context": operation.context, "output": operation.output}
    data = _plain(replace(operation, context=(), output=()))
    return data | {side: list(map(_message_data, messages)) for side, messages in sides.items() if messages}


def raw_content(operation: Operation, packer: Packer, received: float) -> str:
    """Return the content of a clean operation's raw record."""
    return _packed(_as_data(operation), packer, received)


def _packed(data: dict[str, Any], packer: Packer, received: float) -> str:
    envelope = {"received": received, "run": data.get("run"), "after": packer.size}
    return msgspec.json.encode({**envelope, "span": packer.pack(data)}).decode()


def _operation(data: dict[str, Any]) -> Operation:
    messages = {
        field: [msgspec.convert({"content": NOT_SENT, **each}, Message) for each in data.get(field, ())]
        for field in ("context", "output")
    }
    return replace(msgspec.convert({**data, "context": (), "output": ()}, Operation), **messages)


class Waiting:
    """The raw spans of one trace that came over OTLP and are not mapped yet."""

    def __init__(self) -> None:
        self.count = 0  # records, of both sorts
        self.runs: dict[str, None] = {}  # into which spans were mapped
        self._clear()

    def _clear(self) -> None:
        self.operations: list[Operation] = []
        self.received = 0.0
        self.has_root = False
        self.named: set[str] = set()  # the runs that the spans name
        self.ids: set[str] = set()
        self.is_in_order = True  # no span has come after one that ended later, as none does from one SDK
        self._ends = [0, 0]  # the latest of the earlier requests, and of all
        self._packer = Packer()
        self._data: dict[tuple[str, int], list[dict[str, Any]]] = {}

    def has(self, operation: Operation) -> bool:
        known = self._data.get((operation.id, operation.start))
        return known is not None and _as_data(operation) in known

    def stays_in_order(self, arrived: Sequence[Operation]) -> bool:
        return self.is_in_order and all(each.end >= self._ends[1] for each in arrived if each.role != "log")

    def add(self, operation: Operation, now: float) -> str:
        """Return the content of the next record."""
        self._note(operation, data := _as_data(operation), now)
        self.count += 1
        return _packed(data, self._packer, now)

    def closing(self, runs: Sequence[str]) -> tuple[str, str]:
        """Return the name and content of the record that says that all have been mapped.

        The name has the run too, so that spans which are sent again are recognised after its text was erased.
        """
        name = f"{WAITING}{self.count}/{runs[-1]}"
        name = name if len(name.encode()) <= MAX_NAME_BYTES else f"{WAITING}{self.count}"
        return name, mapped_into(runs)

    def read(self, content: Any, run: str) -> None:
        """Take in the next record. One that was erased is gone, and so are those that were packed against it."""
        self.count += 1
        if run:
            self.runs[run] = None
        try:
            match msgspec.json.decode(content):
                case {"mapped": list(runs)}:
                    self._clear()
                    self.runs.update(dict.fromkeys(map(str, runs)))
                case {"received": float(received), "after": after, "span": packed} if after == self._packer.size:
                    self._note(_operation(data := self._packer.unpack(packed)), data, received)
        except (ValueError, TypeError, LookupError):
            self._clear()

    def _note(self, operation: Operation, data: dict[str, Any], received: float) -> None:
        self.operations.append(operation)
        self._data.setdefault((operation.id, operation.start), []).append(data)
        if received != self.received:
            self.received, self._ends[0] = received, self._ends[1]
        self.named.update([operation.run] if operation.run else ())
        if operation.role != "log":
            self.has_root = self.has_root or operation.parent is None
            self.ids.add(operation.id)
            self.is_in_order = self.is_in_order and operation.end >= self._ends[0]
            self._ends[1] = max(self._ends[1], operation.end)
