"""Who is calling, and which records they may add. What is not allowed here by name is refused."""

from __future__ import annotations

import asyncio
import hmac
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from ledger.engine.engine import Engine
from ledger.errors import ForbiddenError
from ledger.records.kinds.base import Contribution, Record
from ledger.records.kinds.run import Continuation, Outcome, Seal, Subjects
from ledger.records.kinds.signing import AgentKey, AgentSignature
from ledger.records.names import CONTINUATION, SUBJECTS
from ledger.records.view import describe
from ledger.server.service.tokens import (
    STALE_SECONDS,
    Token,
    current_tokens,
    digest_of,
    id_of,
    stored_tokens,
    token_key,
)
from ledger.wire import Grant

_MARKS = (Subjects, Outcome, Continuation, Seal)
_RESERVED = {SUBJECTS: Subjects, CONTINUATION: Continuation}  # another record there would block the real one
_RAW_SPANS = re.compile("waiting/[0-9]|waited/")  # the service maps these later, and erasure follows them


def token_in(header: bytes) -> str:
    """Return the token of an Authorization header, or nothing."""
    scheme, _, token = header.decode("latin-1").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Admissions:
    """The service's copy of the list of tokens."""

    def __init__(self, ledger: Engine) -> None:
        self._ledger = ledger
        self._key = token_key(ledger)
        self._stored = b""
        self._tokens: dict[str, Token] = {}
        self._checked: dict[bytes, Grant] = {}  # by Authorization header
        self._read_at = -STALE_SECONDS
        self._reading = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "ledger-tokens")  # its own, since every request may wait for it

    async def refresh(self, age: float = STALE_SECONDS) -> None:
        """Read the list again unless a reading began within `age`. Callers that arrive together share one."""
        oldest = monotonic() - age
        if self._read_at >= oldest:
            return
        async with self._reading:
            if self._read_at < oldest:
                began = monotonic()
                stored = await asyncio.get_running_loop().run_in_executor(self._thread, stored_tokens, self._ledger)
                if stored != self._stored:
                    self._tokens, self._checked, self._stored = current_tokens(self._ledger, stored), {}, stored
                self._read_at = began

    async def grant_of(self, header: bytes) -> Grant | None:
        """Return what the token in an Authorization header allows, or None if it is not valid."""
        if header in self._checked and monotonic() - self._read_at <= STALE_SECONDS:
            return self._checked[header]
        if not (token := token_in(header)):
            return None
        await self.refresh()
        if id_of(token) not in self._tokens:  # it may have been made just now
            await self.refresh(0)
        known = self._tokens.get(id_of(token))
        if (
            not known
            or known.revoked
            or not hmac.compare_digest(known.digest, digest_of(self._key, token, known.grant))
        ):
            return None
        if header == b"Bearer " + token.encode():  # other spellings are endless, and are not kept
            self._checked[header] = known.grant
        return known.grant


def check_allowed(grant: Grant, records: Iterable[Record]) -> None:
    """Raise ForbiddenError unless the token may add all of `records`."""
    for record in records:
        if reason := _objection(grant, record):
            raise ForbiddenError(f"cannot record {describe(record)}: {reason}")


def _objection(grant: Grant, record: Record) -> str | None:
    agent, name = record.agent, record.name
    if (name in _RESERVED and type(record) is not _RESERVED[name]) or ("wait" in name and _RAW_SPANS.match(name)):
        return "that name is reserved"
    if isinstance(record, Contribution):
        if agent in grant.agents or ((record.imported or agent is None) and grant.may_name(agent)):
            return None
    elif type(record) in _MARKS:
        return None if grant.runs else "this token may not manage runs (--runs)"
    elif type(record) is AgentKey and agent in grant.agents:
        is_own = record.generation == 0 or record.endorsement is not None
        return None if is_own else "only the operator can change an agent's key without its previous key"
    elif type(record) not in (AgentKey, AgentSignature):
        return "only the operator can record that, and not over HTTP"
    elif agent in grant.agents:
        return None
    return f"this token may not write as {'an unknown contributor' if agent is None else f'agent {agent!r}'}"
