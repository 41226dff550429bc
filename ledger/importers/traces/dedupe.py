"""What a run has of its trace from earlier files and requests, and whether a span repeats any of it.

Spans are compared with the bodies themselves. A digest kept for this would let erased or redacted text be guessed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ledger.importers.traces.attributes import KEPT, leftovers
from ledger.importers.traces.conventions import Reading, read
from ledger.importers.traces.recording import context_of, sent
from ledger.importers.traces.span import Span
from ledger.importers.traces.tree import Children, Holds
from ledger.mapping.messages import NOT_SENT, key_of
from ledger.mapping.redact import Cleaner, describe_error
from ledger.mapping.state import Made, Recall
from ledger.records.view import LogView

_HOLDS = {holds.name.lower(): holds for holds in Holds}


class SpanRecall(Recall):
    """Also learns where the recorded spans hang in their trace, since a parent comes later than its children."""

    def __init__(self, run: str) -> None:
        self.children: Children = {}
        self._sealed_content: set[Hashable] = set()
        self._lacks_text = False
        self.known = {}
        super().__init__(run)

    def _forget_content(self) -> None:
        self._sealed_content.update(self.known)
        super()._forget_content()

    def note(
        self, kind: str, name: str, agent: str | None, content: Any, facts: Mapping[str, Any], cited: Iterable[Any] = ()
    ) -> Made:
        if isinstance(place := facts.get("reported"), dict) and isinstance(parent := place.get("parent"), str):
            self.children.setdefault(parent, {})[name] = _HOLDS.get(place.get("holds", ""), Holds.NOTHING)
        elif not facts and content is None and kind in ("evidence", "decision"):
            self._lacks_text = True
        return super().note(kind, name, agent, content, facts, cited)

    def repeats_record(self, view: LogView, span: Span, name: str, clean: Cleaner) -> bool:
        """Tell whether `span` has nothing that the run lacks in the record `name`. Removed text matches any."""
        body = view.body(view.lookup(self.names[name], name))
        if body is None or body.state != "present":
            return body is not None
        facts, content, reading = body.details.get("metadata") or {}, body.content, read(span)
        mapped, stored = facts.get("mapped"), facts.get("reported") or {}
        if mapped == "evidence" and isinstance(content, dict):
            stored = {**content, **stored}
        given = clean({**leftovers(span, reading), "parent": span.parent})
        if any(given.get(key) != stored.get(key) for key in map(clean.text, (*KEPT, "parent"))):
            return False
        failure = content if mapped == "failure" else stored.get(clean.text("error"))
        if failure != (span.failure and clean(describe_error(span.failure))):
            return False
        if mapped in ("tool_result", "tool_call") and clean(reading.arguments) != facts.get("arguments"):
            return False
        if mapped == "tool_result":
            return bool(content == clean(reading.result))
        answers = [clean(each.body) for each in sent(reading.output)] if mapped == "model_call" else []
        if answers and content != (answers[0] if len(answers) == 1 else answers):
            return False
        return self._lacks_text or self._holds(reading, mapped, stored.get(clean.text("messages"), ()), clean)

    def _holds(self, reading: Reading, mapped: str | None, own: Iterable[Any], clean: Cleaner) -> bool:
        """Tell whether the run has a span's messages and documents. `own` are the messages in its record."""
        messages = context_of(reading) if mapped == "model_call" and reading.role == "model" else sent(reading.context)
        if mapped in ("model_call", "failure") and not reading.has_context:
            messages = []
        if mapped != "failure":  # which has a part of an answer, if any, in its own body
            messages += sent(reading.output)
        keys = [
            key_of(each.role, clean(each.body), each.call_id)
            for each in messages
            if not own or clean({"role": each.role, "content": each.body}) not in own
        ]
        if mapped == "retrieval":
            keys += [key_of("document", clean(each.content), clean(each.source)) for each in reading.documents]
        elif mapped == "tool_call" and reading.result is not NOT_SENT:
            return False
        return all(key in self.known or key in self._sealed_content for key in keys)
