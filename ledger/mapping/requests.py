"""The text that a request shows a model outside its list of messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ledger.mapping.messages import Message

_INSTRUCTIONS = ("instructions", "system", "system_instruction", "system_prompt", "preamble")
_MATERIAL = ("documents", "prediction", "suffix")
_DEFINITIONS = ("tools", "functions", "response_format")
_STORED = {
    "prompt": "The provider holds the text of this prompt, and was sent only its id and its variables.",
    "cached_content": "The provider holds this part of the context, and was sent only its name.",
}


def beside_messages(parameters: Mapping[str, Any]) -> tuple[list[Message], list[Message]]:
    """Return what a call's parameters put before its messages, and what after."""
    before = [Message("system", parameters[name]) for name in _INSTRUCTIONS if parameters.get(name)]
    for name, missing in _STORED.items():
        if stored := parameters.get(name):
            before.append(Message("system", {name: stored}, missing=missing))
    after = [
        Message("system", {name: parameters[name]}) for name in (*_MATERIAL, *_DEFINITIONS) if parameters.get(name)
    ]
    return before, after


def is_definition(message: Message) -> bool:
    """Tell whether a message only defines tools or the answer's form. That is part of the program, and not its work."""
    return message.role == "system" and type(message.content) is dict and message.content.keys() <= set(_DEFINITIONS)
