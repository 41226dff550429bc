"""Knows by name the layouts that are not read, so that none is misread as one that is."""

from __future__ import annotations

from typing import Any


def refused_layout(first: Any) -> str | None:
    """Return what a file is, and what to import in its place, if it begins with this value."""
    match first:
        case {"schema_version": str(version)} if version.startswith("ATIF"):
            return "a trajectory in ATIF, the Agent Trajectory Interchange Format"
        case {"eval": dict(), "status": _} | {"eval": dict(), "samples": _}:
            return "a log of Inspect; save its samples as JSON Lines, and import those"
        case {"messages": [{"source": _, "type": str(), **fields}, *_]} | {
            "source": _,
            "type": str(),
            "content": _,
            **fields,
        } if "role" not in fields:
            return "a result of AutoGen's AgentChat; import the run's OpenTelemetry trace"
        case {"sessionId": _, "messages": [{"type": "user" | "gemini" | "info", **fields}, *_]} if "role" not in fields:
            return "a session of Gemini CLI; import a checkpoint that `/chat save` wrote"
        case {"history": [{"source": _, "action": _, **fields}, *_]} if "role" not in fields:
            return "the events of OpenHands"
        case {"source": _, "action": _, "id": _, **fields} | {"source": _, "observation": _, "id": _, **fields} if (
            "role" not in fields
        ):
            return "the events of OpenHands"
        case {"type": "thread.started"}:
            return "the output of `codex exec --json`; import the session's log from Codex's folder `sessions`"
        case {"mapping": dict(), "current_node": _}:
            return "an export of ChatGPT"
        case {"chat_messages": list(), "uuid": _}:
            return "an export of Claude's app"
    return None
