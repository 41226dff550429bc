"""A record as queries return it."""

from __future__ import annotations

from base64 import b64encode
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import to_builtins
from msgspec.structs import asdict

from ledger.errors import InputError
from ledger.records.body import Body, BodyState
from ledger.records.kinds.base import Actor
from ledger.records.kinds.reasoning import Action, Exemption
from ledger.records.refs import HandedOut
from ledger.records.view import Entry, LogView
from ledger.util.times import time_of

_COMMON = frozenset({"v", "run", "name", "agent", "time", "links", "body"})

RelationName = Literal[
    "evidence", "derived_from", "revises", "member", "subset",
    "trigger", "responding_to", "turn", "produced", "from", "to",
    "continues", "marks", "faulty", "lifts", "original", "rederived", "summarises", "verifies",
]  # fmt: skip
_RELATIONS = get_args(RelationName)


class Recorded(HandedOut):
    """A record as queries return it.

    `content` and `details` are read when first asked for, and are empty unless `body` is "present". The
    fields of its kind are in `fields`, and are attributes too. One that its kind lacks raises AttributeError.
    """

    # Of every contribution
    actor: Actor
    imported: bool
    inferred: bool
    # Of steps, edits and decisions
    confidence: float | None
    action: Action
    step: str
    decision_evidence_binding_hash: str
    outcome: bool
    exemption: Exemption | None
    shown: bool
    # Of messages, links and turns
    act: str | None
    relationship: str | None
    status: Literal["completed", "failed"]
    duration: int
    prompt_commitment: str | None
    output_commitment: str | None
    # Of seals
    records: int
    records_root: str
    steps: int
    attribution_dag_hash: str
    decisions: int
    evidence_aggregation_tree: str
    # Of notices. A type checker finds their other fields only in `fields`.
    of_run: str
    of_agent: str

    def __init__(self, view: LogView, entry: Entry) -> None:
        record = entry.record
        self.entry = entry
        self.index = entry.index
        self.kind = record.kind
        self.run = record.run
        self.name = record.name
        self.agent = record.agent
        self._view = view

    @property
    def id(self) -> str:
        """The leaf hash in hex."""
        return self.entry.id

    @property
    def time(self) -> datetime | None:
        """When it was recorded, on the operator's word."""
        return time_of(self.entry.record.time)

    @cached_property
    def _body(self) -> Body | None:
        return self._view.body(self.entry)

    @property
    def body(self) -> BodyState | None:
        """The state of its text: present, withheld, pruned, erased or malformed. None for a kind that has no text."""
        return self._body.state if self._body else None

    @property
    def content(self) -> Any:
        """What was recorded: text, bytes or JSON data. None unless `body` is "present"."""
        return self._body.content if self._body else None

    @property
    def details(self) -> dict[str, Any]:
        """What its body holds beside the content, such as `source` and `metadata`."""
        return self._body.details if self._body else {}

    @cached_property
    def fields(self) -> dict[str, Any]:
        """What its kind adds to the leaf, with hashes in hex and confidence from 0 to 1."""
        own = {name: value for name, value in asdict(self.entry.record).items() if name not in _COMMON}
        if "actor" in own:
            own["actor"] = own["actor"] or "model"
        if own.get("confidence") is not None:
            own["confidence"] /= 1_000_000
        return {name: value.hex() if isinstance(value, bytes) else to_builtins(value) for name, value in own.items()}

    if not TYPE_CHECKING:  # or a type checker would pass any misspelt name

        def __getattr__(self, name: str) -> Any:
            if name != "entry" and name in self.entry.record.__struct_fields__ and name not in _COMMON:
                return self.fields[name]
            raise AttributeError(f"this record has no field {name!r}")

    def linked(self, relation: RelationName) -> list[Recorded]:
        """Return the records that it links to by `relation`, with sets expanded.

        Raises:
            InputError: No kind of record has such a relation.
        """
        if relation not in _RELATIONS:
            raise InputError(f"unknown relation {relation!r:.80}; use one of: {', '.join(_RELATIONS)}")
        return [Recorded(self._view, entry) for entry in self._view.cited(self.entry.record, relation)]

    def brief(self) -> dict[str, Any]:
        """Return what identifies it, without reading its body."""
        return {
            "index": self.index,
            "id": self.id,
            "kind": self.kind,
            "run": self.run or None,
            "name": self.name or None,
            "agent": self.agent,
            "time": self.time and self.time.isoformat(),
        }

    def as_json(self) -> dict[str, Any]:
        """Return what `ledger show --json` prints."""
        content, is_bytes = self.content, isinstance(self.content, bytes)
        links = self.entry.record.links
        return {
            **self.brief(),
            **self.fields,
            "links": [{"relation": to.relation, "run": to.run, "name": to.name, "id": to.id.hex()} for to in links],
            "body": self.body,
            "content": b64encode(content).decode() if is_bytes else content,
            **({"content_encoding": "base64"} if is_bytes else {}),
            "details": self.details,
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recorded) and self.entry.hash == other.entry.hash

    def __hash__(self) -> int:
        return hash(self.entry.hash)

    def __repr__(self) -> str:
        return f"<{self.entry}>"
