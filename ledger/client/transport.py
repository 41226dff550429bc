"""Requests over kept-alive connections. Every request of the service is safe to repeat, so failures are retried."""

from __future__ import annotations

import random
import re
import ssl
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection, InvalidURL
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from ledger.errors import ConflictError, ForbiddenError, InputError, NotFoundError, StorageError, VerificationError
from ledger.limits import MAX_PROOF_BYTES
from ledger.util.files import pass_time_limit
from ledger.util.forks import reset_in_child
from ledger.wire import MSGPACK, Problem, is_loopback

Answer = TypeVar("Answer")

_ERRORS = {401: ForbiddenError, 403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 422: NotFoundError}
_PASSING = {408, 429, 502, 503, 504}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0


class Transport:
    """Safe to share between threads and to use after a fork. It follows no redirect and uses no proxy."""

    def __init__(self, url: str, token: str, timeout: float, tls: ssl.SSLContext | None, allow_plaintext: bool) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError
            self._host, self._prefix = parts.hostname, parts.path.rstrip("/")
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            raise InputError("the service's address must have the form https://HOST[:PORT][/PATH]") from None
        if parts.scheme == "http" and not (allow_plaintext or is_loopback(self._host)):
            raise InputError(f"{url} would carry the token and all text unencrypted; use https or allow_plaintext=True")
        if not re.fullmatch("[!-~]+", token):
            raise InputError("give a token from `ledger token create`, as token= or in LEDGER_TOKEN")
        self.url, self.token = url, token
        self._tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self._timeout = timeout
        self._headers = {"authorization": f"Bearer {token}", "accept": MSGPACK, "content-type": MSGPACK}
        self._idle: list[HTTPConnection] = []
        self.closed = False
        reset_in_child(self, Transport._drop_idle)  # the parent still uses its sockets

    def call(self, path: str, shape: type[Answer], request: object = None, **query: Any) -> Answer:
        raw = self.fetch(path, request, **query)
        try:
            return msgspec.msgpack.decode(raw, type=shape)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"the answer of {self.url} is not well-formed: {error}") from None

    def fetch(self, path: str, request: object = None, **query: Any) -> bytes:
        if self.closed:
            raise InputError("the client is closed")
        given = {name: value for name, value in query.items() if value is not None}
        try:
            target = self._prefix + path + (f"?{urlencode(given)}" if given else "")
            body = None if request is None else msgspec.msgpack.encode(request)
        except UnicodeEncodeError:
            raise InputError("a name holds a lone surrogate") from None
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while True:
            try:
                status, raw = self._exchange(target, body)
            except (ssl.SSLCertVerificationError, InvalidURL) as error:
                raise StorageError(f"could not connect to {self.url}: {error}") from None
            except (OSError, HTTPException) as error:
                reason = str(error) or type(error).__name__
                if not reason.endswith("timed out"):  # which is how a socket says it
                    pass_time_limit(error)
            else:
                if status == 200:
                    return raw
                reason = _reason(status, raw)
                if status not in _PASSING:
                    raise _ERRORS.get(status, InputError if 400 <= status < 500 else StorageError)(reason)
            if time.monotonic() + pause > deadline:
                raise StorageError(f"gave up on {self.url}: {reason}; a write may have landed, so keep its names")
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _exchange(self, target: str, body: bytes | None) -> tuple[int, bytes]:
        connection = self._connection()
        try:
            connection.request("GET" if body is None else "POST", target, body, self._headers)
            response = connection.getresponse()
            if (response.length or 0) > MAX_PROOF_BYTES:
                raise VerificationError(f"the answer of {self.url} is larger than any proof")
            raw = response.read(MAX_PROOF_BYTES if response.length is None else None)
        except BaseException:
            connection.close()
            self._drop_idle()  # they are as likely to be dead
            raise
        self._idle.append(connection)
        return response.status, raw

    def _connection(self) -> HTTPConnection:
        try:
            return self._idle.pop()
        except IndexError:
            if self._tls is None:
                return HTTPConnection(self._host, self._port, self._timeout)
            return HTTPSConnection(self._host, self._port, timeout=self._timeout, context=self._tls)

    def _drop_idle(self) -> None:
        with suppress(IndexError):  # other threads take from the list too
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self.closed = True
        self._drop_idle()


def _reason(status: int, raw: bytes) -> str:
    try:
        return msgspec.json.decode(raw, type=Problem).error
    except (ValueError, RecursionError):
        return f"the service answered with status {status}"
