"""What a record is and who speaks in it, in a reader's words. Adapters and importers say so in its metadata."""

from ledger.lineage.recorded import Recorded
from ledger.lineage.text.texts import facts_of
from ledger.records.kinds.base import Contribution
from ledger.report.markup import Child, Html, name, tag
from ledger.report.text import one_line

_EVENTS = {
    "model_call": "model call",
    "tool_result": "tool result",
    "tool_call": "tool call",
    "document": "document",
    "retrieval": "search",
    "handoff": "handoff",
    "question": "question",
    "approval": "approval",
    "failure": "failure",
    "output": "output",
    "result": "result",
}
_ROLES = {"system": "instructions", "tool": "tool result", "user": "prompt", "assistant": "answer"}
_BY_TOOL = ("tool result", "tool call")


def agent_name(agent: str | None) -> Html:
    return tag("i", "unknown") if agent is None else name(agent)


def sort_of(record: Recorded) -> str:
    """Return the event that a record stands for, such as "tool result", or else its kind."""
    if record.kind == "set":
        return "list"
    facts = facts_of(record.details)
    event = str(facts.get("mapped", "message"))  # a transcript has only roles
    if record.kind == "evidence" and event in ("evidence", "waiting"):
        return "span" if record.details.get("source") == "span" else "evidence"
    if record.kind == "evidence" and event == "message" and "role" in facts:
        is_tools = record.actor == "tool" and "mapped" not in facts and facts["role"] == "user"  # in a group chat
        return _ROLES.get("tool" if is_tools else str(facts["role"]), "message")
    return _EVENTS.get(event, record.kind)


def is_answer(record: Recorded) -> bool:
    return record.kind != "evidence" or sort_of(record) == "answer"


def is_transcript_turn(record: Recorded) -> bool:
    """A transcript's answer links only to the latest turns, and through them to the conversation before it."""
    is_inferred = bool(record.fields.get("imported") and record.fields.get("inferred"))
    return is_inferred and record.body == "present" and sort_of(record) in ("step", "decision")


def source_named(record: Recorded) -> str | None:
    source, facts = record.details.get("source"), facts_of(record.details)
    if source in ("tool", "failure"):  # a result that was seen only in a context, or an error
        source = facts.get("tool") or facts.get("speaker") or source
    return one_line(source, 80) if isinstance(source, str) else None


def speaker(record: Recorded, may_quote: bool) -> Html:
    """Return the tool for a tool's result, and otherwise the agent. A tool's name is a part of the text."""
    tool = source_named(record) if may_quote and sort_of(record) in _BY_TOOL else None
    return name(tool) if tool else agent_name(record.agent)


def title(record: Recorded, may_quote: bool) -> Child:
    """Say what a record is and where it comes from. Its name may be a generated one, so it is not used."""
    if not isinstance(record.entry.record, Contribution):
        return f"{record.kind} by the operator"
    sort = sort_of(record)
    source = source_named(record) if may_quote and sort in ("evidence", "document") else None
    return [
        sort,
        " from " if source or sort in _BY_TOOL else " by ",
        name(source) if source else speaker(record, may_quote),
    ]
