"""The client as a runtime sees it."""

from __future__ import annotations

import hmac
import os
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, cast

from ledger.api.aio import AsyncLedger, Opening
from ledger.api.ledger import Ledger
from ledger.client.history import History
from ledger.client.transport import Transport
from ledger.client.view import RemoteView
from ledger.client.writer import RemoteWriter
from ledger.engine.keys.keyring import load_secret
from ledger.errors import InputError, LedgerError, NotFoundError, VerificationError
from ledger.lineage.recorded import Recorded
from ledger.recording.adapters import adapters_of
from ledger.recording.batch import Batch
from ledger.recording.builder import Builder
from ledger.recording.group_commit import job_for
from ledger.recording.run import Run
from ledger.records.handle import Handle, Ref, locate, resolve
from ledger.records.hashing import message, tag, topic
from ledger.records.kinds.signing import AgentKey, current_key
from ledger.records.names import NO_RUN, check_name
from ledger.records.view import LogView
from ledger.store.address import Address
from ledger.tlog.keys import Ed25519Signer, Signer, VerifierKey
from ledger.util.files import write_atomic
from ledger.verify.proof import verify_proof
from ledger.verify.proof_file import Proof
from ledger.verify.receipt import Receipt
from ledger.verify.trust import Keys, load_checkpoint, load_keys
from ledger.wire import Described, Pseudonym

_AGENT_KEY = tag("derive-remote-agent-key")


class Client:
    """Has the recording calls of `Ledger`. Safe to share between threads and to use after a fork.

    `key` is the log's vkey, which must come by another route than the service. `keys` is a folder on this host, made
    on first use: agents that bring no key of their own get one from its secret, and it keeps the last checkpoint
    between processes. `since` is another checkpoint that the log must extend. A request is retried for `timeout`
    seconds.
    """

    def __init__(
        self,
        url: str,
        *,
        key: Keys,
        token: str | None = None,
        keys: Address | None = None,
        since: bytes | Address | None = None,
        timeout: float = 60,
        tls: ssl.SSLContext | None = None,
        allow_plaintext: bool = False,
    ) -> None:
        trusted = load_keys(key)
        if not trusted:
            raise InputError("a client checks every answer, so it needs the log's key; `ledger key DIR` prints it")
        token = (token or os.environ.get("LEDGER_TOKEN", "")).strip()
        self._transport = Transport(url, token, timeout, tls, allow_plaintext)
        self._keys = None if keys is None else Path(keys).resolve()
        self._secret = None if self._keys is None else load_secret(self._keys, create=True)
        self._state = self._keys / f"checkpoint-{topic(trusted[0].name)}" if self._keys else None
        # Read before the log is asked, since another process may note a later checkpoint meanwhile.
        kept = self._state if self._state and self._state.is_file() else None
        earlier = [load_checkpoint(each) for each in (since, kept) if each is not None]
        try:
            self._history = History(self._transport, trusted)
            for checkpoint in earlier:
                self._history.require_extends(checkpoint)
        except BaseException:
            self._transport.close()
            raise
        self.origin = self._history.origin
        self._remember()
        self._agent_key = lru_cache(maxsize=4096)(self._derive_key)
        self._writer = RemoteWriter(self._transport, self._history, self._agent_key)

    def _derive_key(self, agent: str | None, generation: int) -> Signer:
        """The generation is left out, so that the key can be registered after a revoked one."""
        if self._secret is None:
            raise InputError(f"agent {agent!r} has no key: give the client keys=FOLDER, or the agent key=")
        return Ed25519Signer(hmac.digest(self._secret, message(_AGENT_KEY, self.origin, agent or ""), "sha256"))

    def agent_key(self, agent: str) -> str:
        """Return the vkey that this host derives for `agent`, for an auditor to pin."""
        return str(VerifierKey.ed25519("agent", self._agent_key(agent, 0).public_key))

    def rotate_agent_key(self, agent: str, key: Signer, *, old: Signer | None = None) -> Handle:
        """Give an agent `key`. Its present key signs the change: pass that as `old` unless this host derives it."""
        current = current_key(self.view(), check_name(agent, "agent's name"))
        if current is None:
            raise NotFoundError(f"the log has no key for an agent named {agent!r}")
        generation = current.generation + 1
        change = AgentKey(generation, key.public_key, v=1, name=AgentKey.name_of(agent, generation), agent=agent)
        change.endorsement = (old or self._agent_key(agent, 0)).sign(change.endorsed_text(self.origin))
        self.commit([handle := Handle(change)])
        return handle

    def _remember(self) -> None:
        if self._state is not None:
            with suppress(OSError):  # the keys may be read-only
                write_atomic(self._state, self._history.latest.signed.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for commits that are under way. All that was recorded is already durable."""
        if self._transport.closed:
            return
        try:
            for adapter in adapters_of(self):
                adapter.before_close()
            with suppress(LedgerError):
                self.commit(())
        finally:
            self._transport.close()
            self._remember()

    @property
    def aio(self) -> AsyncClient:
        """The same client, with calls to await."""
        return AsyncClient(cast(Ledger, self))

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> Run:
        return Run(self, name, subjects=subjects, continues=continues)

    def batch(self) -> Batch:
        return Batch(self, None)

    def commit(self, handles: Sequence[Handle]) -> None:
        self._writer.queue.submit(job_for(handles))

    async def commit_async(self, handles: Sequence[Handle]) -> None:
        await self._writer.queue.submit_async(job_for(handles))

    def view(self) -> RemoteView:
        return RemoteView(self._transport, self._history)

    def rehearsal(self) -> Builder:
        return self._writer.rehearsal()

    def pseudonym(self, text: str) -> str:
        """Return the ledger's opaque stand-in for `text`, which is the same on every host."""
        return self._transport.call("/v1/pseudonym", Pseudonym, Pseudonym(text)).text

    @property
    def checkpoint(self) -> str:
        """The log's latest checkpoint, fetched and checked."""
        before = self._history.latest
        return self._history.accept(
            before, self._transport.call("/v1/log", Described, since=before.checkpoint.size)
        ).signed

    @property
    def verifier_key(self) -> str:
        """The key that was given, or the latest that follows from it."""
        return str(self._history.key)

    def runs(self) -> list[str]:
        return self.view().runs()

    def get(self, record: Ref, *, run: str | None = None) -> Recorded:
        """Return a proved record. Its body is "withheld" unless the token may read bodies."""
        view = self.view()
        return Recorded(view, resolve(view, record, run or NO_RUN))

    def receipt(self, record: Ref, *, run: str | None = None) -> Receipt:
        view = self.view()
        return view.receipt(resolve(view, record, run or NO_RUN))

    def prove(
        self,
        record: Ref | Run | None = None,
        *,
        run: str | None = None,
        history: bool = False,
        withhold: bool = False,
        other_runs: bool = False,
        since: bytes | Address | None = None,
    ) -> Proof:
        """Fetch a proof file as `Ledger.prove` makes it, and verify it."""
        name = None
        if hasattr(record, "sink"):
            run = getattr(record, "name", None)
        elif record is not None:
            run, name = locate(record, run or NO_RUN)
        if run is None:
            raise InputError("say which record or which run to prove")
        before, earlier = self._history.latest, None if since is None else load_checkpoint(since)
        options: dict[str, Any] = {"history": history, "bodies": not withhold, "other_runs": other_runs}
        raw = self._transport.fetch("/v1/proof", run=run, record=name, since=earlier, **options)
        proof = Proof.parse(raw)
        self._history.accept_alone(before, proof.checkpoint)
        verified = verify_proof(raw, key=self._history.key, since=earlier)
        scope = "run" if name is None else "history" if history else "record"
        if (proof.subject.scope, proof.subject.run) != (scope, run) or not _is_about(verified.view(), proof, record):
            raise VerificationError("the service sent the proof of something else")
        return proof

    def __repr__(self) -> str:
        return f"<client of {self.origin!r} at {self._transport.url}>"


def _is_about(view: LogView, proof: Proof, record: Ref | Run | None) -> bool:
    subject = proof.subject
    try:
        entry = None if subject.scope == "run" else resolve(view, record, subject.run)
    except NotFoundError:
        return False
    return entry is None or subject.scope == "history" or entry.hash == subject.id


class AsyncClient(AsyncLedger):
    """Has every method of `Client` as a coroutine, apart from `run` and `batch`, which send nothing."""

    @staticmethod
    def connect(url: str, **options: Any) -> Opening:
        """Await it, or use it with `async with`. The options are those of `Client`."""
        return Opening(cast(Any, partial(Client, url, **options)))
