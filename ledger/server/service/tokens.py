"""Bearer tokens. They are listed under one key of the store, so that every service on a ledger sees the same ones.

A token is `llt_<id>_<secret>`. The list keeps an HMAC over the token and its grant, under the ledger's secret: a
copy of the store reveals no token, and someone who can only write to the store can neither make nor widen one.
"""

from __future__ import annotations

import hmac
import logging
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ledger.api.ledger import Ledger, engine_of
from ledger.engine.engine import Engine
from ledger.engine.keys.keyring import load_secret
from ledger.engine.keys.rollback import state_places
from ledger.errors import NotFoundError, VerificationError
from ledger.records.hashing import tag, topic
from ledger.records.names import check_name
from ledger.store.backend import Transaction
from ledger.util.files import make_folder, storage_errors, write_atomic
from ledger.wire import Grant

STALE_SECONDS = 0.25  # a service uses its copy of the list no longer than this

_KEY = b"T"
_TAG = tag("service-token")


class Token(msgspec.Struct):
    id: str
    digest: bytes
    grant: Grant
    label: str | None
    created: datetime
    revoked: datetime | None = None


def stored_tokens(engine: Engine) -> bytes:
    engine.backend.refresh()
    return engine.backend.get(_KEY) or b"{}"


def parse_tokens(stored: bytes) -> dict[str, Token]:
    try:
        return msgspec.json.decode(stored, type=dict[str, Token])
    except msgspec.DecodeError:
        raise VerificationError("the ledger's list of tokens is damaged") from None


def _revocation_note(engine: Engine, token_id: str) -> Path:
    """It lies outside the store, beside the rollback guard, so that restoring a backup does not undo a revocation."""
    return state_places(None, engine.keys_place, None)[0] / f"{engine.identity.id}.{topic(token_id)}.revoked"


def current_tokens(engine: Engine, stored: bytes) -> dict[str, Token]:
    """Return the stored tokens, with the revocations that this host has noted."""
    tokens = parse_tokens(stored)
    with storage_errors("read the notes of revoked tokens"):
        for token in tokens.values():
            if not token.revoked and (note := _revocation_note(engine, token.id)).exists():
                token.revoked = datetime.fromtimestamp(note.stat().st_mtime, UTC)
    return tokens


def token_key(engine: Engine) -> bytes:
    return hmac.digest(load_secret(engine.keys_place), _TAG + engine.identity.id.encode(), "sha256")


def digest_of(key: bytes, token: str, grant: Grant) -> bytes:
    fields = msgspec.structs.astuple(grant)
    ordered = [sorted(each, key=lambda name: name or "") if isinstance(each, frozenset) else each for each in fields]
    return hmac.digest(key, msgspec.json.encode([token, *ordered]), "sha256")


def id_of(token: str) -> str:
    return token.removeprefix("llt_").partition("_")[0]


def _edit(engine: Engine, change: Callable[[dict[str, Token]], Token]) -> Token:
    """Store the token that `change` makes of the present ones."""

    def store(txn: Transaction, _: object) -> Token:
        tokens = parse_tokens(txn.get(_KEY) or b"{}")
        token = change(tokens)
        txn.put_many({_KEY: msgspec.json.encode({**tokens, token.id: token})})
        txn.commit()
        return token

    return engine.writer.update(store)


def issue_token(ledger: Ledger, grant: Grant, label: str | None = None) -> str:
    """Return a new token, which cannot be had again. A running service takes it at once."""
    for agent in (grant.agents | grant.import_as) - {None}:
        check_name(agent, "agent's name")
    if label is not None:
        check_name(label, "label")
    token = f"llt_{secrets.token_hex(8)}_{secrets.token_hex(32)}"
    digest = digest_of(token_key(engine_of(ledger)), token, grant)
    _edit(engine_of(ledger), lambda _: Token(id_of(token), digest, grant, label, datetime.now(UTC)))
    return token


def revoke_token(ledger: Ledger, token_or_id: str) -> Token:
    """Return once no service on this ledger admits another request with the token."""

    def revoke(tokens: dict[str, Token]) -> Token:
        token = tokens.get(id_of(token_or_id))
        if token is None:
            raise NotFoundError(f"there is no token with the id {id_of(token_or_id)[:16]!r}")
        token.revoked = token.revoked or datetime.now(UTC)
        return token

    token = _edit(engine_of(ledger), revoke)
    note = _revocation_note(engine_of(ledger), token.id)
    try:
        make_folder(note.parent)
        write_atomic(note, b"")
    except OSError as error:
        logging.getLogger("ledger").warning("Revoke the token again after any restore, or set LEDGER_STATE: %s", error)
    time.sleep(STALE_SECONDS)
    return token


def list_tokens(ledger: Ledger) -> list[Token]:
    return list(parse_tokens(stored_tokens(engine_of(ledger))).values())
