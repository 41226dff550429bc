"""Finds the conversations in lists of messages, in objects that hold such a list, and in requests with responses."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ledger.errors import InputError
from ledger.importers.documents import Placed, spread
from ledger.importers.transcripts.conversation import Conversation
from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.layouts.envelopes import take_answers, take_instructions
from ledger.mapping.layouts.parts import Fields, filled
from ledger.mapping.layouts.turns import read_turn
from ledger.mapping.messages import Message, key_of
from ledger.mapping.requests import beside_messages, is_definition

Path = tuple[str, ...]

_USUAL = ("messages", "history")
_PROMPTS = (*_USUAL, "contents", "input")
_RESPONSES = ("response", "completion", "output", "outputs", "result")
_SESSIONS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "threadId", "chat_id")
_DEEPEST = 3  # objects around a list of messages, as in {"request": {"body": {"messages": ...}}}


def usual_list(value: Any) -> str | None:
    """Return the field that has a conversation's messages, if it has one of the usual names."""
    if not isinstance(value, dict):
        return None
    lists = [field for field in _USUAL if isinstance(value.get(field), list)]
    return max(lists, key=lambda field: bool(value[field]), default=None)


def is_message(value: Any) -> bool:
    return not usual_list(value) and read_turn(value) is not None


def _is_prompt(holder: Fields, field: str) -> bool:
    value = as_data(holder[field]) if field in _PROMPTS else holder[field]
    if type(value) is not list:  # the Responses API and Gemini also take one text
        return type(value) is str and field in ("input", "contents") and "model" in holder
    first = value[0] if value else None
    return is_message(first) or (field == "contents" and type(first) is dict and "parts" in first)


def _lists(value: Fields) -> list[Path]:
    """Return the paths to the least deep lists of messages. One of a usual name hides the others."""
    if field := usual_list(value):
        return [(field,)]
    level: list[tuple[Path, Fields]] = [((), value)]
    answers: list[Path] = []
    for _ in range(_DEEPEST):
        found = [(*path, field) for path, holder in level for field in holder if _is_prompt(holder, field)]
        if asked := [path for path in found if path[0] not in _RESPONSES]:
            return [path for path in asked if path[-1] in _PROMPTS] or asked
        answers = answers or found
        level = [
            ((*path, name), inner) for path, holder in level for name, inner in holder.items() if type(inner) is dict
        ]
    return [] if _is_response(value) else answers  # with no request, a list under "result" is the conversation


def _is_response(value: Fields) -> bool:
    return bool(value.keys() & {"object", "choices", "candidates"} and take_answers(dict(value)))


def is_chat(value: Any) -> bool:
    """Tell whether `value` is a conversation or one of its messages."""
    first = value[0] if isinstance(value, list) and value else value
    return type(first) is dict and (is_message(first) or bool(_lists(first)) or _is_response(first))


def _holds_messages(value: Any) -> bool:
    return isinstance(value, list) or (not is_message(value) and is_chat(value))


def chats(values: Iterator[Placed]) -> Iterator[Placed]:
    """Yield each list of messages, or object that holds one."""
    for place, value in values:
        if is_message(value):  # a message a line
            yield place, [message for _, message in chain([(place, value)], values)]
        elif isinstance(value, list) and value and _holds_messages(value[0]):
            yield from spread([(place, value)])
        else:
            yield place, value


def read_chat(chat: Any) -> list[Conversation]:
    """Return the conversation, or that of each session whose messages a bare list mixes. Raises InputError."""
    if type(chat) is dict and ((paths := _lists(chat)) or _is_response(chat)):
        if len(paths) > 1:
            named = ", ".join(repr(".".join(path)) for path in paths)
            raise InputError(f"it has several lists of messages ({named:.200}); name the conversation 'messages'")
        return [_read_object(chat, paths[0] if paths else ())]
    if type(chat) is not list:
        raise InputError("a conversation is a list of messages, bare or under one of an object's fields")
    sessions: dict[str | None, Conversation] = {}
    session = next(filter(None, map(_session_of, chat)), None)
    for number, item in enumerate(_required(chat)):
        session = _session_of(item) or session
        if session not in sessions:
            sessions[session] = Conversation()
        _add(sessions[session], item, number)
    if len(sessions) > 1:
        sessions[session].guesses["that messages of different sessions did not see each other"] += len(sessions)
    return list(sessions.values())


def _session_of(item: Any) -> str | None:
    """Pydantic AI's messages have such an id too, but its list is one history, whatever their ids."""
    if type(item) is not dict or item.keys().isdisjoint(_SESSIONS) or "kind" in item:
        return None
    return next((str(item[field]) for field in _SESSIONS if item.get(field) not in (None, "")), None)


def _required(items: list[Any]) -> list[Any]:
    if not items:
        raise InputError("the conversation has no messages")
    return items


def _add(conversation: Conversation, item: Any, number: int) -> None:
    messages = read_turn(item)
    if messages is None:
        # Providers keep adding types of items. A list that begins with none that is known is of another layout.
        if type(item) is not dict or "type" not in item or "role" in item or not number:
            raise InputError(f"message {number} needs a 'role' that is text: {item!r:.80}")
        messages = [Message("unknown", item)]
    if len(messages) == 1 and "role" in item and "parts" not in item:
        conversation.add_verbatim(messages[0], item)
    else:
        conversation.add(messages or [Message("unknown", item)])


def _read_object(chat: Fields, path: Path) -> Conversation:
    """What is read is taken out of a copy of `chat`, so that the rest can go into the seal."""
    conversation = Conversation(others=dict(chat))
    holders = [conversation.others]
    for field in path[:-1]:
        holders[-1][field] = inner = dict(holders[-1][field])
        holders.append(inner)
    request = holders[-1]
    conversation.time = next(filter(None, map(conversation.time_in, holders)), None)
    _add_instructions(conversation, request)
    if not path:
        conversation.gaps.append("The file has a response, but not the request that the model was shown.")
    elif type(prompt := as_data(request.pop(path[-1]))) is not list:
        conversation.add([Message("user", prompt)])
    else:
        for number, item in enumerate(_required(prompt)):
            is_bare = path[-1] == "contents" and type(item) is dict and not item.get("role")  # Gemini's default
            _add(conversation, {**item, "role": "user"} if is_bare else item, number)
    if request.get("previous_response_id") or request.get("cachedContent") or request.get("cached_content"):
        conversation.gaps.append("The provider held the earlier part of this conversation, which the file lacks.")
    if type(prompt := request.get("prompt")) is dict and "id" in prompt:
        conversation.gaps.append("The provider held the text of a stored prompt, of which the file has only the id.")
    _add_response(conversation, holders)
    if filled(conversation.others):
        conversation.unread["conversations' other fields, in their seals"] += len(conversation.others)
    return conversation


def _add_instructions(conversation: Conversation, request: Fields) -> None:
    instructions = take_instructions(request)
    if len(instructions) == 1 and "content" in instructions[0]:
        messages = [Message("system", instructions[0]["content"])]
    else:
        messages = read_messages(instructions)
    conversation.add_as("system", messages, None)
    # Only definitions: beside a transcript, "documents" or "prediction" may be ground truth that no model saw.
    for definition in filter(is_definition, beside_messages(request)[1]):
        [field] = definition.content
        conversation.add_as(field, [definition], None)
        del request[field]


def _take_response(conversation: Conversation, holder: Fields, depth: int = _DEEPEST) -> list[Any] | None:
    """Take the messages of the response out of `holder`, or out of an object in it that is named like a response."""
    choices = next((field for field in ("choices", "candidates") if type(holder.get(field)) is list), None)
    alternatives = holder[choices][1:] if choices else []
    if (answers := take_answers(holder)) is not None:
        conversation.time = conversation.time or conversation.time_in(holder)
        if not alternatives:
            return answers
        holder[str(choices)] = alternatives
        conversation.unread["choices after a response's first, in the seal"] += len(alternatives)
        return answers[:1]
    for field in (*_RESPONSES, "body") if depth else ():
        inner = as_data(holder.get(field))
        if (listed := inner if type(inner) is list else [inner]) and all(map(is_message, listed)):
            del holder[field]
            return listed
        if type(inner) is dict and (answers := _take_response(conversation, inner := dict(inner), depth - 1)):
            holder[field] = inner
            return answers
    return None


def _add_response(conversation: Conversation, holders: list[Fields]) -> None:
    last = conversation.turns[-1].message if conversation.turns else Message("unknown", None)
    for holder in holders:
        if answers := _take_response(conversation, holder):
            said = [read_messages(answer, "assistant") for answer in answers]
            # Some logs have the answer at the end of the messages too.
            if not (len(said) == len(said[0]) == 1 and _key(said[0][0]) == _key(last)):
                for messages in said:
                    conversation.add(messages)
                return
            conversation.turns[-1].metadata = {**(conversation.turns[-1].metadata or {}), "response": answers[0]}
            return
    if last.role not in ("user", "tool", "system"):
        return
    for holder in holders:
        for field in ("response", "completion", "output"):
            if type(text := holder.get(field)) is str and text and not holder.get("error"):
                conversation.guesses[f"that the text under '{field}' is the model's answer"] += 1
                conversation.add([Message("assistant", holder.pop(field))])
                return
    conversation.is_unanswered = any(
        "response" in holder or "choices" in holder or holder.get("error") for holder in holders
    )


def _key(message: Message) -> object:
    return key_of(message.role, message.body)
