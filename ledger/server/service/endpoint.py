"""How a route is declared. The router and the OpenAPI description both read these declarations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from inspect import iscoroutinefunction
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from starlette.exceptions import HTTPException

from ledger.api.ledger import Ledger, engine_of
from ledger.engine.engine import Engine
from ledger.errors import ForbiddenError, InputError
from ledger.server.service.checker import Checker
from ledger.server.service.intake import Share
from ledger.server.service.values import json_values
from ledger.wire import JSON, MSGPACK, Grant, Problem

TEXT = "text/plain; charset=utf-8"

Access = Literal["token", "write", "contribute", "leaves", "proofs", "bodies"]
NEEDS: Mapping[Access, str] = {
    "token": "any valid token",
    "write": "a token that may write",
    "contribute": "a token that may write as an agent or name one",
    "leaves": "a token that may write or read proofs",
    "proofs": "a token that may read proofs",
    "bodies": "a token that may read bodies",
}

Parsed = TypeVar("Parsed")


def require(grant: Grant, access: Access) -> None:
    reads = grant.proofs or grant.bodies
    writes = grant.contributes or grant.runs
    rights = {"token": True, "write": writes, "contribute": grant.contributes, "leaves": reads or writes}
    if not {**rights, "proofs": reads, "bodies": grant.bodies}[access]:
        raise ForbiddenError(f"this request needs {NEEDS[access]}")


class Query(msgspec.Struct, forbid_unknown_fields=True):
    """The parameters of a route. Those in `PRIVATE` search the recorded text, and so may hold some of it."""

    PRIVATE: ClassVar[tuple[str, ...]] = ()


@dataclass(slots=True)
class Call:
    """An admitted request."""

    ledger: Ledger
    token: str
    grant: Grant
    share: Share
    path: str
    query: Any
    media_type: str
    body: bytes
    checker: Checker | None = None  # only while other requests are under way, or it could not be in time

    @property
    def engine(self) -> Engine:
        return engine_of(self.ledger)

    def parse(self, shape: type[Parsed]) -> Parsed:
        """Read JSON, or MessagePack if `shape` bounds the length of each list in it."""
        if self.media_type not in (JSON, MSGPACK):
            raise HTTPException(415, f"send {JSON} or {MSGPACK}, and say which in Content-Type")
        try:
            if self.media_type == JSON:
                self.share.charge(json_values(self.body))
                return msgspec.json.decode(self.body, type=shape)
            return msgspec.msgpack.decode(self.body, type=shape)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the request is not well-formed: {error}") from None


def as_problem(media_type: str, reason: str) -> tuple[bytes, str]:
    return msgspec.json.encode(Problem(reason)), JSON


@dataclass(frozen=True)
class Endpoint:
    """`handle` takes a Call, and returns a Response or data to encode. Unless it is a coroutine it runs in a thread.

    `takes` and `gives` map media types to the shapes of the bodies. The handler's docstring describes the route.
    """

    method: Literal["GET", "POST"]
    path: str
    access: Access
    handle: Callable[[Call], Any]
    gives: Mapping[str, Any]
    query: type[Query] = Query
    takes: Mapping[str, Any] | None = None
    explain: Callable[[str, str], tuple[bytes, str]] = as_problem  # a refusal's body and its media type

    @cached_property
    def is_awaited(self) -> bool:
        return iscoroutinefunction(self.handle)


def data(shape: Any) -> Mapping[str, Any]:
    return {JSON: shape, MSGPACK: shape}


def with_post(get: Endpoint) -> tuple[Endpoint, Endpoint]:
    """Add a POST that takes the parameters in its body. Only it takes the private ones, since proxies log addresses."""

    @wraps(get.handle)
    def post(call: Call) -> Any:
        call.query = call.parse(get.query)
        if any(getattr(call.query, name) not in (None, []) for name in get.query.PRIVATE):
            require(call.grant, "bodies")
        return get.handle(call)

    post.__name__ += "_by_post"
    return get, replace(get, method="POST", handle=post, query=Query, takes=data(get.query))
