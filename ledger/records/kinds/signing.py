"""Agents' keys and signatures. The agent None is the importer, whose key signs for agents that it only names."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

from ledger.errors import InputError, VerificationError
from ledger.records.hashing import message, tag
from ledger.records.kinds.base import Count, Entry, Hash, Notice, Record, RuleView, Signature
from ledger.records.kinds.numbered import all_numbered, last_numbered
from ledger.tlog.keys import check_public_key, verify_ed25519

STRETCH = tag("signed-records")
_SIGNATURE = tag("agent-signature")
_ROTATION = tag("agent-key-rotation")


def describe_signer(agent: str | None) -> str:
    return "the importer" if agent is None else f"agent {agent!r}"


def check_safe(key: bytes, what: str) -> None:
    try:
        check_public_key(key)
    except VerificationError as error:
        raise InputError(f"{what} is unsafe: {error}") from None


class AgentKey(Notice, tag="agent_key"):
    """Gives an agent its next key, or with no `key` revokes the one that it has.

    Only with an `endorsement` by the previous key is the change the agent's own doing and not the operator's word.
    """

    generation: Count
    key: Hash | None = None
    endorsement: Signature | None = None

    @property
    def about(self) -> str:
        return self.agent or ""

    @classmethod
    @lru_cache(maxsize=4096)  # each signature needs two
    def name_of(cls, agent: str | None, generation: int) -> str:
        return f"{cls.prefix(agent or '')}{generation}"

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        agents = {entry.record.agent for entry in entries if type(entry.record) is cls}
        return [key for agent in agents for key in key_history(view, agent)]

    def endorsed_text(self, origin: str) -> bytes:
        return message(_ROTATION, origin, self.about, str(self.generation), (self.key or b"").hex())

    def check(self, view: RuleView) -> None:
        super().check(view)
        earlier = agent_keys(view, self.agent)
        previous = earlier[-1] if earlier else None
        expected = previous.generation + 1 if previous else 0
        if self.generation != expected or self.name != self.name_of(self.agent, expected):
            raise InputError(f"the next key of {describe_signer(self.agent)} is number {expected}")
        old_key = previous.key if previous else None
        if self.key is None and old_key is None:
            raise InputError(f"{describe_signer(self.agent)} has no key to revoke")
        if self.key is not None:
            if any(self.key == each.key for each in earlier):
                raise InputError(f"{describe_signer(self.agent)} has had this key before, and no key is used twice")
            check_safe(self.key, f"the key of {describe_signer(self.agent)}")
        if self.endorsement is not None and not (
            old_key and verify_ed25519(old_key, self.endorsement, self.endorsed_text(view.origin))
        ):
            raise InputError(f"the previous key of {describe_signer(self.agent)} did not sign this change")


def key_history(view: RuleView, agent: str | None) -> list[Entry]:
    return all_numbered(view, partial(AgentKey.name_of, agent))


def agent_keys(view: RuleView, agent: str | None) -> list[AgentKey]:
    return [entry.record for entry in key_history(view, agent) if isinstance(entry.record, AgentKey)]


def current_key(view: RuleView, agent: str | None) -> AgentKey | None:
    entry = last_numbered(view, partial(AgentKey.name_of, agent))
    return entry.record if entry and type(entry.record) is AgentKey else None


class AgentSignature(Record, tag="agent_signature"):
    """Covers the records of one signer in one run that no earlier signature covers.

    It names no position, so an agent can sign before it submits. It repeats the key, so that the costly check needs
    nothing but this leaf and can run on any core.
    """

    count: Count
    root: Hash
    key: Hash
    signature: Signature

    def signed_text(self, origin: str) -> bytes:
        return message(_SIGNATURE, origin, self.run, self.agent or "", str(self.count), self.root.hex())

    def check(self, view: RuleView) -> None:
        if self.name or self.time:
            raise InputError("an agent signature has no name and no time")
        current = current_key(view, self.agent)
        if current is None or current.key != self.key:
            state = "has no registered key" if current is None else "has another key" if current.key else "was revoked"
            raise InputError(f"{describe_signer(self.agent)} {state} at this point in the log")

    def check_signature(self, origin: str) -> None:
        if not verify_ed25519(self.key, self.signature, self.signed_text(origin)):
            raise InputError(f"the signature of {describe_signer(self.agent)} is not valid")
