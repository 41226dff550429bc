"""Finds the messages in a provider's request or response. A reader takes the fields that it understands out of it."""

from __future__ import annotations

from typing import Any

from ledger.mapping.layouts.parts import Fields, take

INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction", "system_instructions")


def take_instructions(request: Fields) -> list[Fields]:
    """Return as messages the system's instructions that stand beside a request's messages."""
    if type(config := request.get("config")) is dict and config.get("system_instruction"):  # Gemini's Python SDK
        request["config"] = config = dict(config)
        return take_instructions(config) + take_instructions(request)
    found = [request.pop(name) for name in INSTRUCTIONS if request.get(name)]
    return [
        {**each, "role": "system"} if type(each) is dict and "parts" in each else {"role": "system", "content": each}
        for each in found
    ]


def take_prompt(request: Fields) -> Any:
    """Return a request's messages, or its one text, or None if it is no request."""
    for name in ("messages", "contents", "input", "prompt"):
        value = request.get(name)
        if type(value) is list or (value and (name in ("messages", "contents") or "model" in request)):
            return request.pop(name)
    return None


def _choice(choice: Any) -> Any:
    match choice:
        case {"message": dict(message)} | {"delta": dict(message)} | {"content": {"parts": _} as message}:
            return message if "lc" in message or "type" in message else {**message, "role": "assistant"}
        case {"text": str(text)}:
            return {"role": "assistant", "content": text}
    return choice


def take_answers(response: Fields) -> list[Any] | None:
    """Return the messages of a response, or None if it is no response."""
    match response:
        case {"choices": list()} | {"candidates": list()}:  # OpenAI's chat, Gemini
            return [_choice(choice) for choice in take(response, "choices", "candidates")]
        case {"generations": list()}:  # LangChain, which has a list for each prompt
            groups = [group if type(group) is list else [group] for group in response.pop("generations")]
            return [_choice(choice) for group in groups for choice in group]
        case {"output": {"message": dict(message)}}:  # Bedrock
            del response["output"]
            return [message]
        case {"output": list(items)} if all(
            type(item) is dict and ("type" in item or "role" in item) for item in items
        ):
            return list(response.pop("output"))  # OpenAI's Responses
        case {"message": {"role": _}}:  # Ollama, Cohere, and one choice alone
            return [response.pop("message")]
        case {"content": {"parts": list(), "role": _}}:  # Google's ADK
            return [response.pop("content")]
    return None
