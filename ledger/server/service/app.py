"""The service as an ASGI application: admits a request, calls its route, and turns errors into statuses."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from time import perf_counter
from typing import Any

import msgspec
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ledger.api.ledger import Ledger, engine_of
from ledger.errors import ConflictError, ForbiddenError, InputError, LedgerError, NotFoundError, StorageError
from ledger.limits import MAX_REQUEST_BYTES, MAX_REQUESTS, MAX_UPLOAD_SECONDS
from ledger.server.service import reading, searching, traces, verdicts, writing
from ledger.server.service.access import Admissions, token_in
from ledger.server.service.checker import Checker
from ledger.server.service.endpoint import TEXT, Call, Endpoint, Query, as_problem, require
from ledger.server.service.intake import HAS_ARRIVED, Intake, Share
from ledger.server.service.metrics import Metrics
from ledger.server.service.openapi import describe_api
from ledger.server.service.tokens import id_of
from ledger.wire import JSON, MSGPACK, Grant

_PIECE_BYTES = 262_144  # of an answer; a peer has MAX_WAIT_SECONDS to read each
_STATUSES = ((ForbiddenError, 403), (NotFoundError, 404), (ConflictError, 409), (InputError, 400), (StorageError, 503))
_ACCEPTS_MSGPACK = MSGPACK.encode()
_NO_QUERY = Query()

_log = logging.getLogger("ledger.server")


class Service:
    """Serves a ledger that is open for writing, which the caller closes afterwards."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        max_request_bytes: int = MAX_REQUEST_BYTES,
        max_requests: int = MAX_REQUESTS,
        upload_seconds: float = MAX_UPLOAD_SECONDS,
    ) -> None:
        engine_of(ledger).require_writable()
        self._ledger = ledger
        self._admissions = Admissions(engine_of(ledger))
        self.intake = Intake(max_request_bytes, max_requests, upload_seconds)
        self.checker = Checker(ledger.origin)
        self._metrics = Metrics(ledger, self.intake)
        self.endpoints = [
            *writing.ENDPOINTS,
            *traces.ENDPOINTS,
            *reading.ENDPOINTS,
            *searching.ENDPOINTS,
            *verdicts.ENDPOINTS,
            Endpoint("GET", "/metrics", "token", self._metrics.get_metrics, {TEXT: str}),
            Endpoint("GET", "/openapi.json", "token", self.get_description, {JSON: dict[str, Any]}),
        ]
        self._routes: dict[str, dict[str, Endpoint]] = {}  # by the path, up to a parameter, and by the method
        for each in self.endpoints:
            self._routes.setdefault(each.path.partition("{")[0], {})[each.method] = each

    def get_description(self, _: Call) -> dict[str, Any]:
        """Get this description."""
        return describe_api(self.endpoints)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            traces.resume_traces(self._ledger)
            await send({"type": "lifespan.startup.complete"})
            await receive()
            self.intake.close()
            self.checker.close()
            await send({"type": "lifespan.shutdown.complete"})
        if scope["type"] != "http":
            return
        began, path = perf_counter(), scope["path"].removeprefix(scope.get("root_path", ""))
        if path == "/health":
            return await (await self._health())(scope, receive, send)
        route = self._routes.get(path) or self._routes.get(path[: path.find("/", 1) + 1], {})
        endpoint = route.get(scope["method"].replace("HEAD", "GET"))
        headers, share = dict(scope["headers"]), None
        try:
            try:
                grant = await self._grant(headers)  # first, so that a stranger takes no place and learns no routes
                if endpoint is None:
                    raise _no_endpoint(", ".join(route))
                require(grant, endpoint.access)
                token, query = token_in(headers[b"authorization"]), _parse_query(scope["query_string"], endpoint.query)
                share = Share(self.intake, id_of(token), writes=endpoint.is_awaited)
                checker = self.checker if self.intake.requests > 1 else None
                call = Call(self._ledger, token, grant, share, path, query, _media_type(headers), b"", checker)
                if endpoint.takes:
                    call.body = await share.read(headers, receive, HAS_ARRIVED in scope.get("state", ()))
                    await self._grant(headers)  # it may have been revoked during the upload
                response = await _answer(endpoint, call, headers.get(b"accept", b""))
                share.hold_answer(len(response.body))
            except (HTTPException, LedgerError) as error:
                response = _refusal(error, endpoint, _media_type(headers))
            self._metrics.timer(endpoint.path if endpoint else "", response.status_code).observe(perf_counter() - began)
            await _send_in_pieces(response, send)
        finally:
            if share:
                share.release()

    async def _health(self) -> Response:
        try:
            await self._admissions.refresh()
        except LedgerError as error:
            _log.error("%s", error)
            return Response(b'{"status":"failing"}', 503, media_type=JSON)
        return Response(b'{"status":"ok"}', media_type=JSON)

    async def _grant(self, headers: Mapping[bytes, bytes]) -> Grant:
        header = headers.get(b"authorization", b"")
        grant = await self._admissions.grant_of(header)
        if grant is None:
            reason = "the token is unknown or revoked" if header else "send a token as 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, reason, {"www-authenticate": "Bearer"})
        return grant


def _no_endpoint(methods: str) -> HTTPException:
    if methods:
        return HTTPException(405, f"this route takes {methods}", {"allow": methods})
    return HTTPException(404, "there is no such route; /openapi.json lists them")


async def _answer(endpoint: Endpoint, call: Call, accept: bytes) -> Response:
    result = await (
        endpoint.handle(call) if endpoint.is_awaited else call.share.in_thread(lambda: endpoint.handle(call))
    )
    if isinstance(result, Response):
        return result
    if MSGPACK in endpoint.gives and _ACCEPTS_MSGPACK in accept:
        return Response(msgspec.msgpack.encode(result), media_type=MSGPACK)
    return Response(msgspec.json.encode(result), media_type=JSON)


async def _send_in_pieces(response: Response, send: Send) -> None:
    """Each piece waits until the peer has read the last, so an unread answer stays in its token's share."""
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    body = response.body
    for start in range(0, len(body) or 1, _PIECE_BYTES):
        end = start + _PIECE_BYTES
        await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})


def _media_type(headers: Mapping[bytes, bytes]) -> str:
    return headers.get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")


def _parse_query(text: bytes, shape: type[Query]) -> Query:
    if not text and shape is Query:
        return _NO_QUERY
    given = QueryParams(text)
    if private := given.keys() & shape.PRIVATE:
        raise InputError(f"{min(private)} may hold private text, so send the parameters as the body of a POST")
    try:
        return msgspec.convert(dict(given), shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the query is not valid: {error}") from None


def _refusal(error: HTTPException | LedgerError, endpoint: Endpoint | None, media_type: str) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    else:
        status, reason = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500), str(error)
        if status == 404 and endpoint and endpoint.is_awaited:  # a write cites a record that does not exist
            status = 422
        elif status >= 500:
            _log.error("%s", error)
    body, media_type = (endpoint.explain if endpoint else as_problem)(
        media_type, reason.encode(errors="replace").decode()
    )
    return Response(body, status, headers, media_type)
