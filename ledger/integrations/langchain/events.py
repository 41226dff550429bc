"""What the handler hands to the mapping. Each of these runs under its run's lock, and may run again."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document as FoundDocument
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult

from ledger.integrations.langchain.objects import commands_in, read_answers, read_message, read_reports, read_streamed
from ledger.integrations.langchain.running import Running
from ledger.lineage.text.copies import NAMING
from ledger.mapping.mapper import AskedCall, Document, Mapper, Message, RecordRef

Prefix = Callable[[Running], str]

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


def model_call(
    running: Running,
    context: list[Message],
    request: Mapping[str, Any],
    mapper: Mapper,
    response: LLMResult | None = None,
    error: BaseException | str | None = None,
) -> RecordRef:
    answers, (usage, reported) = list(read_answers(response)), read_reports(response)
    if error is not None and running.streamed:
        answers = read_streamed(running.streamed)
    return mapper.model_call(
        running.agent,
        context,
        answers,
        usage=usage,
        response_id=str(reported.get("id") or "") or None,
        error=error,
        prompted_by=_caller(running, mapper),
        places=running.places,
        discourse=running.discourse,
        metadata=reported,
        **request,
    )


def _caller(running: Running, mapper: Mapper) -> AskedCall | None:
    """Return the model's call of the tool that `running` is, or runs in."""
    if (tool := running.tool) is None:
        return None
    return mapper.caller(tool.call_id) or mapper.lane.waiting_call(tool.agent, tool.label)


def _attribute(running: Running, mapper: Mapper) -> RecordRef | None:
    """Give a tool, and the node that it runs in, to the agent that called it. Return that agent's decision."""
    call = _caller(running, mapper)
    outer: Running | None = running
    while call and call.agent and outer:
        outer.agent = call.agent
        outer = None if outer.is_node else outer.parent
    return call.decision if call else None


def tool_result(
    running: Running, arguments: Any, mapper: Mapper, output: Any = None, error: BaseException | str | None = None
) -> RecordRef:
    _attribute(running, mapper)
    for command in commands_in(output):
        output = _reply_in(command, running.call_id)
    reported: dict[str, Any] = {}
    if isinstance(output, ToolMessage):
        if output.status == "error":
            reported["status"] = "error"
        if documents := _documents_in(output.artifact):
            reported["documents"] = documents
        output = read_message(output)[0].content
    return mapper.tool_result(
        running.label,
        output,
        call_id=running.call_id,
        agent=running.agent,
        arguments=arguments,
        error=error,
        after=[running.last],
        metadata=reported or None,
    )


def _documents_in(artifact: Any) -> list[dict[str, Any]]:
    """Return what names each document of a tool's artifact. The model is not shown the rest, so that is not stored."""
    items = artifact if isinstance(artifact, list | tuple) else [artifact]
    facts = ({"id": each.id, **each.metadata} for each in items if isinstance(each, FoundDocument))
    return [{key: str(each[key]) for key in NAMING if each.get(key) is not None} for each in facts]


def _reply_in(command: Any, call_id: str | None) -> Any:
    """Return the answer to a call among the messages that its tool's command adds, or else all of the command."""
    added = command.update.get("messages") if isinstance(command.update, dict) else None
    for message in reversed(added) if call_id and isinstance(added, list) else ():
        match message:
            case ToolMessage() if message.tool_call_id == call_id:
                return message
            case {"tool_call_id": answered, "content": content} if answered == call_id:
                return content
    return {"goto": command.goto, "update": command.update}


def retrieval(
    running: Running,
    query: str,
    mapper: Mapper,
    documents: Sequence[FoundDocument] = (),
    error: BaseException | str | None = None,
) -> RecordRef:
    call = _caller(running, mapper)
    agent, after = (call.agent, [call.decision]) if call else (running.agent, [])
    if error is not None:
        return mapper.failure(agent, error, after=after, metadata={"query": query})
    found = [
        Document(
            each.page_content,
            str(each.metadata.get("source") or each.id or "") or None,
            {"id": each.id, **each.metadata} if each.id else each.metadata,
        )
        for each in documents
    ]
    ids = [each.id for each in documents]
    return mapper.documents(agent, found, query=query, after=after, metadata={"ids": ids} if any(ids) else None)


def question(prefix: Prefix, running: Running, interrupt: Any, mapper: Mapper) -> RecordRef:
    called = _attribute(running, mapper) if running.tool is running else None
    return mapper.question(running.agent, interrupt.value, prefix(running) + interrupt.id, after=[called])


def approve(prefix: Prefix, running: Running, command: Any, approver: object, mapper: Mapper) -> None:
    """LangGraph takes a bare answer only if one interrupt waits, and otherwise answers by id."""
    resume, identity = command.resume, None if approver is None else str(approver)
    if isinstance(resume, dict) and resume and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume):
        answers = [([prefix(running) + key], answer) for key, answer in resume.items()]
    else:
        answers = [([each for each in mapper.state.questions if each.startswith(prefix(running))][-1:], resume)]
    for questions, answer in answers:
        content = answer if command.update is None else {"resume": answer, "update": command.update}
        mapper.approval(content, questions, identity=identity)


def state(
    running: Running, name: str, messages: Sequence[Message], changed: Any, extended: list[str], mapper: Mapper
) -> None:
    if "structured_response" in changed or not any(message.calls for message in messages):
        mapper.take_as_answer(running.last, running.discourse)
    mapper.written(running.agent, messages, name=name)
    if changed:
        mapper.output(running.agent, changed, name=name, metadata={"extends": extended} if extended else None)
