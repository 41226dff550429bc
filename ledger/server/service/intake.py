"""Bounds what the service holds at once, and each token's share of it: requests, bytes, values and threads."""

from __future__ import annotations

import asyncio
import io
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.types import Receive

from ledger.errors import InputError
from ledger.limits import MAX_REQUEST_BYTES, MAX_REQUEST_VALUES, MiB

HAS_ARRIVED = "has_arrived"  # in a request's state: all of its body is there, so reading it needs no timer

_LARGEST_AT_ONCE = 4  # the bytes of all requests together may be this many times the limit for one
_VALUE_BYTES = MAX_REQUEST_BYTES // MAX_REQUEST_VALUES  # what a value counts for in a token's share
_THREADS, _THREADS_A_TOKEN = 8, 2  # for reads, and as many for writes, so that slow queries cannot hold those up
_GZIP = b"\x1f\x8b"
_PACKED_PIECE = 16_384
_GZIP_MEMBERS = 65_536

Result = TypeVar("Result")


def _busy(what: str) -> HTTPException:
    reason = f"the service is busy, and this token has its share of {what}; send the same request again"
    return HTTPException(429, reason, {"retry-after": "1"})


class _Account:
    """What one token holds."""

    def __init__(self) -> None:
        self.requests = 0
        self.held = 0
        self.unsent = 0  # bytes of answers
        self.turns = {writes: asyncio.Semaphore(_THREADS_A_TOKEN) for writes in (False, True)}


class Intake:
    """A token may hold as much as it leaves free: one gets half, the next half of the rest, and so on."""

    def __init__(self, max_bytes: int, max_requests: int, upload_seconds: float) -> None:
        self.max_bytes = max_bytes
        self.max_values = max(MAX_REQUEST_VALUES, max_bytes // _VALUE_BYTES)
        self.max_requests = max_requests
        self.upload_seconds = upload_seconds
        self.requests = 0
        self.held = 0
        self.accounts: dict[str, _Account] = {}  # by the token's id
        self.mutex = threading.Lock()  # for the bytes, which threads charge too
        self.threads = {writes: ThreadPoolExecutor(_THREADS, "ledger-serve") for writes in (False, True)}

    def close(self) -> None:
        for pool in self.threads.values():
            pool.shutdown(wait=False)


class Share:
    """One request's part of the intake, from its making until `release`, when its answer has been sent."""

    def __init__(self, intake: Intake, token_id: str, *, writes: bool) -> None:
        account = intake.accounts.get(token_id) or intake.accounts.setdefault(token_id, _Account())
        if account.requests >= intake.max_requests - intake.requests:
            raise _busy(f"the {intake.max_requests:,} requests at once")
        intake.requests += 1
        account.requests += 1
        self._intake, self._account, self._writes = intake, account, writes
        self._held = self._unsent = 0
        self.max_values = intake.max_values

    def release(self) -> None:
        intake, account = self._intake, self._account
        intake.requests -= 1
        account.requests -= 1
        account.unsent -= self._unsent
        with intake.mutex:
            intake.held -= self._held
            account.held -= self._held

    def _grow_to(self, size: int) -> None:
        intake, account, more = self._intake, self._account, size - self._held
        if size > intake.max_bytes:
            raise HTTPException(413, f"the request has more than {intake.max_bytes:,} bytes; send less at a time")
        if more > 0:
            with intake.mutex:
                if account.held + more > _LARGEST_AT_ONCE * intake.max_bytes - intake.held - more:
                    raise _busy(f"the {_LARGEST_AT_ONCE * intake.max_bytes:,} bytes at once")
                intake.held += more
                account.held += more
            self._held = size

    def charge(self, values: int) -> None:
        """Make room for so many values before they are parsed, or refuse the request."""
        if values > self.max_values:
            reason = f"the request has more than {self.max_values:,} keys and values; send less at a time"
            raise HTTPException(413, reason)
        self._grow_to(min(values * _VALUE_BYTES, self._intake.max_bytes))

    def hold_answer(self, size: int) -> None:
        self._unsent = size
        self._account.unsent += size

    async def in_thread(self, work: Callable[[], Result]) -> Result:
        """Do work that blocks or takes long, in the token's share of the threads."""
        async with self._account.turns[self._writes]:
            if self._account.unsent > _LARGEST_AT_ONCE // 2 * self._intake.max_bytes:
                raise _busy("answers that are not yet read")
            return await asyncio.get_running_loop().run_in_executor(self._intake.threads[self._writes], work)

    async def read(self, headers: Mapping[bytes, bytes], receive: Receive, has_arrived: bool = False) -> bytes:
        """Return the body, unpacked. A declared length is judged before any of it is read."""
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"deflate"):
            raise HTTPException(415, "the Content-Encoding must be gzip or deflate")
        self._grow_to(int(headers.get(b"content-length", 0)))
        received = await (self._receive(receive) if has_arrived else self._receive_in_time(receive))
        if encoding != b"identity" or received.startswith(_GZIP):
            return await self.in_thread(lambda: self._unpack(received))
        return received

    async def _receive_in_time(self, receive: Receive) -> bytes:
        try:
            async with asyncio.timeout(self._intake.upload_seconds):
                return await self._receive(receive)
        except TimeoutError:
            reason = f"the request took more than {self._intake.upload_seconds:g} seconds to arrive"
            raise HTTPException(408, reason, {"connection": "close"}) from None

    async def _receive(self, receive: Receive) -> bytes:
        received = io.BytesIO()
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise InputError("the connection was closed before the request's end")
            received.write(message.get("body", b""))
            self._grow_to(received.tell())
            if not message.get("more_body"):
                return received.getvalue()

    def _unpack(self, packed: bytes) -> bytes:
        body = bytearray()
        try:
            for part in _inflate(packed):
                self._grow_to(len(body) + len(part))
                body += part
        except zlib.error as error:
            raise InputError(f"the request's compressed data is damaged: {error}") from None
        if body.startswith(_GZIP):  # the reader of events would unpack it, and with no regard to the limit
            raise InputError("the request is compressed twice")
        return bytes(body)


def _inflate(packed: bytes) -> Iterator[bytes]:
    """Yield gzip or deflate data in small parts. The gzip module spends minutes on empty members or padding."""
    at = 0
    for _ in range(_GZIP_MEMBERS):
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)  # either header
        while not stream.eof:
            piece = packed[at : at + _PACKED_PIECE]
            if not piece:
                raise zlib.error("it is cut short")
            yield stream.decompress(piece, MiB)
            at += len(piece) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if at == len(packed):
            return
    raise HTTPException(413, f"the request has more than {_GZIP_MEMBERS:,} gzip members; compress it as one")
