"""The session logs of Claude Code and of Codex: JSON Lines, of which some are messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from ledger.importers.documents import Place, Placed, error_at
from ledger.importers.transcripts.conversation import Conversation
from ledger.mapping.layouts import read_messages
from ledger.mapping.layouts.parts import Fields, take
from ledger.mapping.layouts.turns import read_turn
from ledger.mapping.messages import Message, texts_in

# Both programs write text of their own in the user's role, and begin it so.
_WRITTEN_BY_PROGRAM = (
    *("<local-command-", "<bash-stdout>", "<bash-stderr>", "<system-reminder>", "<task-notification>", "<ide_"),
    *("<user-prompt-submit-hook>", "[Request interrupted by user", "<environment_context>", "<user_instructions>"),
    *("# AGENTS.md instructions for ", "<turn_aborted>", "<user_shell_command>", "<subagent_notification>", "<skill>"),
)
_CLAUDE_CODE_MARKS = frozenset({"sessionId", "session_id", "parentUuid", "leafUuid", "messageId"})
_CLAUDE_CODE_TYPES = (
    *("user", "assistant", "system", "attachment", "summary", "file-history-snapshot", "queue-operation", "progress"),
    *("custom-title", "ai-title", "agent-name", "agent-setting", "permission-mode", "mode", "last-prompt"),
)
_CODEX_TYPES = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")


def is_claude_code(line: Any) -> bool:
    if type(line) is not dict or line.get("type") not in _CLAUDE_CODE_TYPES or not _CLAUDE_CODE_MARKS & line.keys():
        return False
    if line["type"] in ("user", "assistant"):
        return type(line.get("message")) is dict
    return "role" not in line and (line["type"] != "system" or bool(line.keys() & {"subtype", "uuid"}))


def is_codex(line: Any) -> bool:
    return type(line) is dict and line.get("type") in _CODEX_TYPES and type(line.get("payload")) is dict


class _Session:
    """A line that is no message is kept with the next message, so that a log which grows changes no earlier record."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.conversation = Conversation()
        self._waiting: list[Fields] = []

    def keep(self, line: Fields) -> None:
        self._waiting.append(line)
        self.conversation.unread["lines of the log that are no messages"] += 1

    def add(self, messages: list[Message], fields: Fields, thread: str | None = None) -> None:
        if self._waiting:
            fields, self._waiting = {**fields, "lines_before": self._waiting}, []
        self.conversation.add([each for message in messages for each in _by_writer(message)], fields, thread)

    def ended(self) -> tuple[Place, Conversation]:
        if self._waiting:
            self.conversation.others = {"lines": self._waiting}
        return self.place, self.conversation


def _as_programs(message: Message) -> Message:
    extras = {"role": message.label, **(message.extras or {})} if message.label else message.extras
    return replace(message, role="system", label=None, extras=extras)


def _by_writer(message: Message) -> list[Message]:
    """Split what the program added to a user's message from the person's own words."""
    if message.role != "user":
        return [message]
    parts = message.content if type(message.content) is list else [message.content]
    added = [type(part) is str and part.lstrip().startswith(_WRITTEN_BY_PROGRAM) for part in parts]
    if not any(added):
        return [message]
    split = [replace(message, content=part) for part in parts]
    return [_as_programs(each) if is_added else each for each, is_added in zip(split, added, strict=True)]


def _fields(placed: Placed, program: str) -> Fields:
    place, line = placed
    if type(line) is not dict or "type" not in line:
        raise error_at(place, f"each line of a log of {program} is an object with a 'type', not {line!r:.80}")
    return dict(line)


def _claude_code_messages(line: Fields) -> list[Message] | None:
    """Take the messages out of a line."""
    kind = line["type"]
    if kind in ("user", "assistant") and type(line.get("message")) is dict:
        message = {"role": kind, **line.pop("message")}
        messages = read_messages(message)
        marks = ("isMeta", "isCompactSummary", "isApiErrorMessage", "isSynthetic")
        if any(map(line.get, marks)) or message.get("model") == "<synthetic>":
            return [each if each.role == "tool" else _as_programs(each) for each in messages]
        return messages
    content = take(line, "attachment", "content") if kind in ("attachment", "system") else None
    return None if content is None else [Message("system", content)]


def read_claude_code(lines: Iterable[Placed]) -> Iterator[tuple[Place, Conversation]]:
    """Yield each session. Its lines count in the file's order, since their parents leave out parallel tool results."""
    sessions: dict[str, _Session] = {}
    threads: dict[str, str | None] = {}  # by the id of each line
    session = None
    for placed in lines:
        line = _fields(placed, "Claude Code")
        session = session or _Session(placed[0])
        if named := line.get("sessionId") or line.get("session_id"):
            if str(named) not in sessions:
                sessions[str(named)] = _Session(placed[0]) if sessions else session
            session = sessions[str(named)]
        own, parent = str(line.get("uuid")), line.get("parentUuid")
        thread = line.get("parent_tool_use_id")
        if line.get("isSidechain"):
            thread = line.get("agentId") or threads.get(str(parent)) or own
        if parent and str(parent) not in threads and not session.conversation.gaps:
            session.conversation.gaps.append("A line of the log follows one that the file lacks.")
        threads[own] = thread = None if thread is None else str(thread)
        if messages := _claude_code_messages(line):
            session.add(messages, line, thread)
        else:
            session.keep(line)
    found = list(sessions.values()) or ([session] if session else [])
    spoken = [each for each in found if each.conversation.turns]
    for each in found if spoken else ():
        if not each.conversation.turns:  # a title or a summary of a session that is elsewhere
            for line in each.ended()[1].others["lines"]:
                spoken[-1].keep(line)
    return (each.ended() for each in spoken)


def _take_instructions(payload: Fields) -> list[Message]:
    found = [payload.pop(name) for name in ("base_instructions", "instructions") if payload.get(name)]
    return [
        Message("system", each["text"] if type(each) is dict and each.keys() == {"text"} else each) for each in found
    ]


def read_codex(lines: Iterable[Placed]) -> Iterator[tuple[Place, Conversation]]:
    """Yield each session."""
    session, has_spoken = None, False
    events: list[Fields] = []
    for placed in lines:
        line = _fields(placed, "Codex")
        kind, payload = line["type"], line.get("payload")
        if session and kind == "session_meta" and has_spoken:
            yield _without_repeats(session, events)
            session, has_spoken, events = None, False, []
        session = session or _Session(placed[0])
        messages = []
        if type(payload) is dict:
            line["payload"] = payload = dict(payload)
            if kind == "response_item":
                messages, has_spoken = read_turn(line.pop("payload")) or [Message("unknown", payload)], True
            elif kind == "compacted":
                messages = [Message("system", line.pop("payload"))]
            elif kind == "session_meta":
                messages = _take_instructions(payload)
            elif kind == "event_msg":
                events.append(payload)
        if messages:
            session.add(messages, line)
        else:
            session.keep(line)
    if session and session.conversation.turns:
        yield _without_repeats(session, events)


def _without_repeats(session: _Session, events: list[Fields]) -> tuple[Place, Conversation]:
    """Events for the screen repeat the messages' texts. Erasing a message would miss those copies."""
    said = {text for turn in session.conversation.turns for text in texts_in(turn.content)}
    for event in events:
        for name in ("message", "text", "last_agent_message"):
            if type(event.get(name)) is str and event[name] in said:
                del event[name]
    return session.ended()
