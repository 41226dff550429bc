"""What each record says, who says it, and which earlier records stand behind it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ledger.lineage.recorded import Recorded
from ledger.lineage.text.folding import unescaped
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.review import REASONING
from ledger.records.view import Entry, LogView

ValueStatus = Literal["evidence", "model", "unknown"]
Read = tuple[Any, dict[str, Any]]  # a body's content and details

FIELD_NAME = re.compile(r'"\w++\\?":')  # in JSON, or in JSON inside JSON

_ANSWER_FIELDS = frozenset({"content", "tool_calls", "reasoning", "refusal"})
_ARGUMENTS = frozenset({"arguments", "args", "input", "function"})
_RUNTIME_FIELDS = ("id", "call_id", "name", "signature", "encrypted_content")
_ROLES: dict[str, ValueStatus] = {"assistant": "model", "unknown": "unknown"}  # of messages that no recorded call gave


def text_of(content: Any) -> str | None:
    """Return content as `ledger show` prints it, JSON data with a value on each line. Bytes have no text."""
    if isinstance(content, str):
        return content
    return None if isinstance(content, bytes) else msgspec.json.format(msgspec.json.encode(content)).decode()


def runtime_words(data: Any) -> Iterator[str]:
    """Yield the ids and names of the tool calls in an answer, and the signatures of its reasoning."""
    waiting = [data]
    while waiting:
        if type(item := waiting.pop()) is list:
            waiting += item
        elif type(item) is dict:
            is_call = not _ARGUMENTS.isdisjoint(item)
            if is_call or item.get("type") in ("reasoning", "thinking"):
                yield from (word for field in _RUNTIME_FIELDS if type(word := item.get(field)) is str)
            waiting += [item.get("function")] if is_call else item.values()


def answer_in(content: Any, details: dict[str, Any]) -> Any:
    """Return a model call's answer without its reasoning and its tool calls. Other content stays as it is."""
    if type(content) is not dict or facts_of(details).get("mapped") != "model_call":
        return content
    match content:
        case {"tool_calls": [{"arguments": answer}]} if facts_of(details).get("structured"):
            return answer
        case {"content": answer} if answer and content.keys() <= _ANSWER_FIELDS:
            return answer
    return content


def facts_of(details: dict[str, Any]) -> dict[str, Any]:
    facts = details.get("metadata")
    return facts if isinstance(facts, dict) else {}


def is_said(entry: Entry) -> bool:
    """Tell whether an agent says this, as against observing it."""
    return entry.record.kind in REASONING


def is_code(entry: Entry) -> bool:
    """Tell whether the program put this together from what had finished before, as it does a graph's result."""
    record = entry.record
    return isinstance(record, Contribution) and record.actor == "tool" and record.inferred


def is_state(content: Any, details: dict[str, Any]) -> bool:
    """Tell whether this is what a graph returned: data that holds its agents' texts."""
    return not isinstance(content, str) and facts_of(details).get("mapped") == "result"


def is_stand_in(entry: Entry) -> bool:
    """Tell whether this is named as a model call's answer is when it is recorded again, for an edit or an objection."""
    record = entry.record
    return any(record.name.endswith(f"{link.name}/{record.kind}") for link in record.links)


def status_of(entry: Entry, details: dict[str, Any]) -> ValueStatus:
    """Say what a value is if this record is the first to hold it, and nothing behind it is absent."""
    record = entry.record
    assert isinstance(record, Contribution)
    if is_said(entry):
        return "evidence" if record.actor else "model"
    role = facts_of(details).get("role")
    return _ROLES.get(role, "evidence") if isinstance(role, str) else "evidence"


def read_texts(view: LogView, entries: Iterable[Entry]) -> Iterator[Read | None]:
    """Yield each record's content and details, or None if it is absent, a gap, or bytes that are not UTF-8."""
    return (_readable(view, entry) for entry in view.reading(entries))


def _readable(view: LogView, entry: Entry) -> Read | None:
    body = None if entry.record.kind == "gap" else view.body(entry)
    if body is None or body.state != "present":
        return None
    try:
        return body.content.decode() if isinstance(body.content, bytes) else body.content, body.details
    except UnicodeDecodeError:
        return None


class Behind(Struct, gc=False):
    """The records behind one record, as sets of bits. Bit n is the nth record of the chain that is not a set."""

    all: int
    cited: int  # those that it links to itself, or through sets
    seen: int  # those that an agent said or cited on the way. A document that no prompt took up is not among them


def with_ancestry(chain: Sequence[Entry]) -> Iterator[tuple[int, Entry, Behind]]:
    """Yield each record of `chain` but the sets, with its number. `chain` is in log order and has all upstream.

    A link costs a machine word for every 30 earlier records. Bits are kept only until the last link to them.
    """
    last_use = {link.id: entry.index for entry in chain for link in entry.record.links}
    kept: dict[bytes, tuple[int, int, int]] = {}
    number = 0
    for entry in chain:
        everything = cited = seen = 0
        links = entry.record.links
        for link in links:
            if link.relation in RESTS_ON:
                theirs = kept[link.id]
                everything, cited, seen = everything | theirs[0], cited | theirs[1], seen | theirs[2]
        for link in links:
            if last_use[link.id] == entry.index:
                kept.pop(link.id, None)
        kind = entry.record.kind
        if kind != "set":
            own = 1 << number
            if kind != "evidence" and not is_code(entry):
                seen |= cited
            yield number, entry, Behind(everything, cited, seen)
            everything, cited, number = everything | own, own, number + 1
            if kind != "evidence":
                seen |= own
        if entry.hash in last_use:
            kept[entry.hash] = everything, cited, seen


def opening(record: Recorded, letters: int, around: int = 0) -> str:
    """Return the start of a record's text on one line, or the part `around` a place, or else why it has none."""
    if record.body != "present":
        return f"({record.body})" if record.body else ""
    content = record.content if around else answer_in(record.content, record.details)
    if (text := text_of(record.details.get("thesis") if content is None else content)) is None:
        return f"({len(content):,} bytes)"
    start = around - letters // 2 if around > 2 * letters // 3 else 0
    return "..." * bool(start) + shortened(_as_read(text[start : start + 20 * letters]), letters)


def _as_read(text: str) -> str:
    """A model's JSON often spells every letter of another script as an escape."""
    letters = re.sub(r"(?:\\u[0-9a-fA-F]{4})+", lambda escapes: unescaped(escapes[0]), text)
    return letters.encode(errors="replace").decode()  # half of a pair of escapes is no letter


def shortened(text: str, letters: int) -> str:
    """Return `text` on one line of at most this many letters."""
    line = " ".join(text.split())
    return line if len(line) <= letters else f"{line[: letters - 3]}..."
