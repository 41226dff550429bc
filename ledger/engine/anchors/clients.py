"""Asks one witness, time-stamp authority or monitor about one checkpoint.

No other module of the engine uses the network.
"""

from __future__ import annotations

import time
from base64 import b64encode
from bisect import bisect_right
from http.client import HTTPException
from itertools import accumulate
from typing import TYPE_CHECKING, Literal
from urllib import request
from urllib.parse import unquote, urlsplit

from ledger.engine.anchors.stored import StoredAnchor, key_changes
from ledger.errors import InputError, RollbackError, StorageError, VerificationError
from ledger.limits import MAX_MONITOR_BYTES, MAX_MONITOR_LEAVES, MAX_TOKEN_BYTES
from ledger.store.source import StoredSource
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import prove_consistency
from ledger.tlog.policy import Witness
from ledger.tlog.witness import AddCheckpoint, add_cosignatures, parse_conflict
from ledger.verify.statement import AddLeaves, Statement
from ledger.wire import is_loopback

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from ledger.store.log import Snapshot

AnchorKind = Literal["witness", "authority", "monitor"]

_ATTEMPTS = 4  # another host that anchors the same log can move the witness between two of them
_ADVICE = {
    403: "it does not trust the log's key; after a rotation, its operator must add the new one",
    404: "it does not know this log; its operator must add the log's key",
}


class Ahead(RollbackError):
    """The witness or monitor has seen a log of `size`, which is more than it was offered."""

    def __init__(self, size: int) -> None:
        super().__init__(f"it has seen {size:,} records, more than this ledger has; see `ledger recover`")
        self.size = size


class RemoteUrl:
    """An address that the user gave. No redirect is followed, so no other is contacted but the user's own proxy."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise InputError(f"{url.rpartition('@')[2]!r:.300} is not an http:// or https:// address") from None
        self.text = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.last_heard = 0.0  # by `time.monotonic`
        self._timeout = timeout
        self._headers = {"User-Agent": "lineage-ledger"}
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
        self._opener = request.OpenerDirector()
        self._opener.add_handler(request.HTTPSHandler() if parts.scheme == "https" else request.HTTPHandler())
        if not is_loopback(parts.hostname):
            self._opener.add_handler(request.ProxyHandler())

    def post(self, body: bytes, content_type: str) -> tuple[int, bytes]:
        asked = request.Request(self.text, body, {**self._headers, "Content-Type": content_type})
        try:
            with self._opener.open(asked, timeout=self._timeout) as response:
                status, answer = response.status, response.read(MAX_TOKEN_BYTES + 1)
        except (OSError, HTTPException, ValueError) as error:
            raise StorageError(f"no answer from {self.text}: {getattr(error, 'reason', error)}") from None
        self.last_heard = time.monotonic()
        if len(answer) > MAX_TOKEN_BYTES:
            raise StorageError(f"its answer is longer than {MAX_TOKEN_BYTES:,} bytes")
        return status, answer


def _refusal(status: int, answer: bytes) -> str:
    return f"HTTP {status}: {answer.decode(errors='replace').strip()!r:.400}"


def _failure(status: int, answer: bytes) -> StorageError:
    advice = _ADVICE.get(status)
    return StorageError(f"{advice} ({_refusal(status, answer)})" if advice else _refusal(status, answer))


class WitnessClient:
    kind: AnchorKind = "witness"

    def __init__(self, witness: Witness, timeout: float) -> None:
        assert witness.url is not None
        self.name = witness.name
        self.filed_as = str(witness.key)
        self.key = witness.key
        self._url = RemoteUrl(witness.url.rstrip("/") + "/add-checkpoint", timeout)

    def ask(self, snapshot: Snapshot, last: StoredAnchor | None) -> StoredAnchor | None:
        """It is asked even if the log has not grown, since the new time shows that nothing was cut off."""
        old_size = last.size if last and last.size <= snapshot.size else 0
        for _ in range(_ATTEMPTS):
            proof = prove_consistency(old_size, snapshot.size, snapshot.read_node)
            body = bytes(AddCheckpoint(old_size, proof, snapshot.checkpoint))
            status, answer = self._url.post(body, "text/plain; charset=utf-8")
            if status == 200:
                return StoredAnchor(snapshot.size, add_cosignatures(snapshot.checkpoint, answer, [self.key]))
            if status not in (409, 422):
                raise _failure(status, answer)
            seen = _size_in(answer) if status == 409 else None
            if seen is None or seen == old_size:  # release 1.0.0 of the protocol answers a fork with 409
                raise RollbackError(f"it has cosigned another history of this log ({_refusal(status, answer)})")
            if seen > snapshot.size:
                raise Ahead(seen)
            old_size = seen
        raise StorageError("the size that it has cosigned keeps changing")


def _size_in(answer: bytes) -> int | None:
    try:
        return parse_conflict(answer)
    except VerificationError:
        return None


class MonitorClient:
    kind: AnchorKind = "monitor"

    def __init__(self, url: str, timeout: float) -> None:
        self.url = RemoteUrl(url.rstrip("/") + "/add-leaves", timeout)
        self.name = self.filed_as = self.url.text.removesuffix("/add-leaves")

    def ask(self, snapshot: Snapshot, last: StoredAnchor | None) -> StoredAnchor | None:
        """Send the leaves that the monitor lacks. The first request has none, and finds out which those are."""
        checkpoint, source = Checkpoint.unverified(snapshot.checkpoint), StoredSource("", snapshot)
        keys, start, surprises = key_changes(StoredView(checkpoint.origin, snapshot)), snapshot.size, 0
        while surprises <= _ATTEMPTS:
            leaves = source.leaves(start, min(start + MAX_MONITOR_LEAVES, snapshot.size))
            del leaves[bisect_right(list(accumulate(map(len, leaves))), MAX_MONITOR_BYTES // 2) :]  # the rest is keys
            stop = start + len(leaves)
            path = tuple(prove_consistency(stop, snapshot.size, snapshot.read_node))
            body = bytes(AddLeaves(snapshot.checkpoint, keys, start, leaves, path))
            status, answer = self.url.post(body, "application/vnd.msgpack")
            if status == 200:
                if Statement.open(answer)[0].log != checkpoint:
                    raise VerificationError("its statement is about another checkpoint")
                return StoredAnchor(snapshot.size, answer)
            if status == 202 and leaves:
                start = stop
            elif status == 409 and (seen := _size_in(answer)) is not None:
                if seen > snapshot.size:
                    raise Ahead(seen)
                start, surprises = seen, surprises + 1
            elif status in (410, 422):
                cause = "it refuses this log for good" if status == 410 else "it has read another history of this log"
                raise RollbackError(f"{cause} ({_refusal(status, answer)})")
            else:
                raise _failure(status, answer)
        raise StorageError("the size that it has read keeps changing")


class AuthorityClient:
    kind: AnchorKind = "authority"

    def __init__(self, url: str, roots: list[Certificate], timeout: float) -> None:
        from ledger.verify import timestamps

        self._timestamps = timestamps
        self._url = RemoteUrl(url, timeout)
        self._roots = roots
        self.name = self.filed_as = self._url.text

    def ask(self, snapshot: Snapshot, last: StoredAnchor | None) -> StoredAnchor | None:
        """Return None if there is nothing new to stamp. Only a record's first token says anything."""
        if snapshot.size <= (last.size if last else 0):
            return None
        text = Checkpoint.unverified(snapshot.checkpoint).text
        query = self._timestamps.Request(text)
        status, token = self._url.post(bytes(query), "application/timestamp-query")
        if status != 200:
            raise StorageError(_refusal(status, token))
        query.check_answer(token)
        if self._roots:
            self._timestamps.check_token(token, text, self._roots)
        return StoredAnchor(snapshot.size, snapshot.checkpoint, token)
