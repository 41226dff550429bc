"""Changes of the log's key and of agents' keys. Each is settled under the write lock, as a commit of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from ledger.engine.engine import Engine
from ledger.engine.keys.keyring import Keyring, Secret, derive_log_key, load_secret
from ledger.engine.keys.signers import guarded
from ledger.errors import ConflictError, InputError, NotFoundError
from ledger.recording.builder import Builder, DeriveKey
from ledger.recording.handle import Handle
from ledger.records.kinds.base import Notice
from ledger.records.kinds.log_key import LogKey, log_keys
from ledger.records.kinds.signing import AgentKey, current_key
from ledger.records.names import check_name
from ledger.records.view import Entry, LogView
from ledger.store.address import Address
from ledger.tlog.keys import ED25519, Signer, VerifierKey

_UNSIGNED = bytes(64)


class Rotated(Struct, frozen=True):
    """A change of the log's key, with the new vkey and the previous one."""

    key: str
    previous: str
    index: int  # of the notice
    secret: str | None  # the file from which the new key follows, unless a signer holds it


def _commit(engine: Engine, draft_for: Callable[[LogView], Notice]) -> Handle:
    handles: list[Handle] = []

    def work(builder: Builder) -> list[Entry]:
        handles[:] = [Handle(draft_for(builder.view))]
        return [builder.add(handles[0])]

    commit = engine.writer.commit(work)
    handles[0].settle(commit)
    return handles[0]


def _next_secret(keyring: Keyring, file: Address | None) -> Secret:
    """Return the secret of the log's next key. It is never the first, which someone else may have by now."""
    first = keyring.secret
    if file is None:
        if keyring.given is not None:
            raise InputError("a signer holds this log's key; give the next signer, or a secret's file to do without")
        return first.make_later()
    if not first.is_beside(Path(file)):
        raise InputError(f"writers look for the new secret at {first.file}.<anything>; put it there, not at {file}")
    if not Path(file).is_file():
        raise NotFoundError(f"the new secret {file} does not exist")
    secret = load_secret(Path(file))
    if secret == first:
        raise InputError(f"{file} is a copy of the first secret; a new key needs a new one")
    return secret


def _has_served(secret: Secret, ledger_id: str, view: LogView) -> bool:
    return any(
        derive_log_key(secret, ledger_id, change.generation, change.salt).public_key == change.key
        for change in log_keys(view)
    )


def hand_over(
    engine: Engine, signer: Signer | None, file: Address | None, lost_size: int = 0, lost_root: bytes | None = None
) -> Rotated:
    """A new secret is durable before the commit that needs it. If that fails, an unused file is all that is left."""
    if signer is not None and file is not None:
        raise InputError("give the new key as a signer or as a secret, not as both")
    keyring, origin = engine.writer.keyring, engine.origin
    source = guarded(signer) if signer else _next_secret(keyring, file)
    salt = None if signer else os.urandom(32)

    def draft_for(view: LogView) -> LogKey:
        previous, generation = keyring.in_office(view)[1], len(log_keys(view)) + 1
        if isinstance(source, Secret) and _has_served(source, engine.identity.id, view):
            raise InputError(f"an earlier key of the log follows from {source.file}; a new key needs a new secret")
        new = derive_log_key(source, engine.identity.id, generation, salt) if isinstance(source, Secret) else source
        keyring.hold(new)
        change = LogKey(
            generation, view.size, previous.public_key, new.public_key, _UNSIGNED, salt, lost_size, lost_root, v=1
        )
        change.name, change.endorsement = LogKey.name_of(generation), previous.sign(change.endorsed_text(origin))
        return change

    change = _commit(engine, draft_for).draft
    assert isinstance(change, LogKey)
    key, previous = (str(VerifierKey.ed25519(origin, each)) for each in (change.key, change.previous))
    return Rotated(key, previous, change.position, str(source.file) if isinstance(source, Secret) else None)


def _registered(view: LogView, agent: str) -> AgentKey:
    current = current_key(view, check_name(agent, "agent's name"))
    if current is None:
        raise NotFoundError(f"the log has no key for an agent named {agent!r}")
    return current


def agent_vkey(view: LogView, agent: str) -> str:
    key = _registered(view, agent).key
    if key is None:
        raise NotFoundError(f"the key of agent {agent!r} was revoked")
    return str(VerifierKey.ed25519(re.sub(r"[+\s]", "-", agent), key))  # only the key counts, and not its name


def _public_key(key: Signer | VerifierKey | str) -> bytes:
    if isinstance(key, str):
        key = VerifierKey.parse(key)
    if isinstance(key, VerifierKey) and key.algorithm != ED25519:
        raise InputError("an agent's key must be a plain Ed25519 key")
    return key.public_key


def _agent_notice(agent: str, generation: int, key: bytes | None) -> AgentKey:
    return AgentKey(generation, key, v=1, name=AgentKey.name_of(agent, generation), agent=agent)


def agent_key_change(
    view: LogView, derive: DeriveKey, agent: str, key: Signer | VerifierKey | str | None, old: Signer | None
) -> AgentKey:
    """Return the notice that gives an agent `key`, or the next derived one."""
    given = None if key is None else _public_key(key)
    if given and current_key(view, check_name(agent, "agent's name")) is None:
        return _agent_notice(agent, 0, given)
    current = _registered(view, agent)
    generation = current.generation + 1
    notice = _agent_notice(agent, generation, given or derive(agent, generation).public_key)
    if current.key is not None:  # a revoked key vouches for nothing
        endorser = old or derive(agent, current.generation)
        if endorser.public_key != current.key:
            raise ConflictError(
                f"the present key of agent {agent!r} must sign the change, and the ledger does not hold it: "
                "pass it as old=, or revoke it first if it is lost"
            )
        notice.endorsement = endorser.sign(notice.endorsed_text(view.origin))
    return notice


def rotate_agent(engine: Engine, agent: str, key: Signer | VerifierKey | str | None, old: Signer | None) -> Handle:
    derive = engine.writer.keyring.agent_key
    return _commit(engine, lambda view: agent_key_change(view, derive, agent, key, old))


def revoke_agent(engine: Engine, agent: str) -> Handle:
    def draft_for(view: LogView) -> AgentKey:
        current = _registered(view, agent)
        if current.key is None:
            raise ConflictError(f"the key of agent {agent!r} is revoked already")
        return _agent_notice(agent, current.generation + 1, None)

    return _commit(engine, draft_for)
