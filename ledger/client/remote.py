"""What is behind a client: the connection, the checkpoints seen, this host's keys and the writer."""

import hmac
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Thread

from ledger.client.history import History
from ledger.client.transport import Transport
from ledger.client.view import RemoteView
from ledger.client.writer import RemoteWriter
from ledger.engine.keys.keyring import load_secret
from ledger.errors import InputError, LedgerError
from ledger.recording.adapters import adapters_of
from ledger.recording.batch import Head
from ledger.recording.builder import Builder
from ledger.recording.group_commit import job_for
from ledger.recording.handle import Handle
from ledger.records.hashing import message, tag, topic
from ledger.store.address import Address
from ledger.tlog.keys import Ed25519Signer, Signer, VerifierKey
from ledger.util.files import best_effort, write_atomic
from ledger.verify.trust import load_checkpoint
from ledger.wire import Pseudonym

_AGENT_KEY = tag("derive-remote-agent-key")


class Remote:
    """Implements `Sink`."""

    def __init__(
        self, transport: Transport, trusted: Sequence[VerifierKey], keys: Address | None, since: bytes | Address | None
    ) -> None:
        self.transport = transport
        self._keys = None if keys is None else Path(keys).resolve()
        self._secret = None if self._keys is None else load_secret(self._keys, create=True)
        self._state = self._keys / f"checkpoint-{topic(trusted[0].name)}" if self._keys else None
        # Read before the log is asked, since another process may note a later checkpoint meanwhile.
        kept = self._state if self._state and self._state.is_file() else None
        earlier = [load_checkpoint(each) for each in (since, kept) if each is not None]
        try:
            self.history = History(self.transport, trusted)
            for checkpoint in earlier:
                self.history.require_extends(checkpoint)
        except BaseException:
            self.transport.close()
            raise
        self.origin = self.history.origin
        self._remember()
        self.agent_key = lru_cache(maxsize=4096)(self._derive_key)
        self._writer = RemoteWriter(self.transport, self.history, self.agent_key)

    def _derive_key(self, agent: str | None, generation: int) -> Signer:
        """The generation is left out, so that the key can be registered after a revoked one."""
        if self._secret is None:
            raise InputError(f"agent {agent!r} has no key: give the client keys=FOLDER, or the agent key=")
        return Ed25519Signer(hmac.digest(self._secret, message(_AGENT_KEY, self.origin, agent or ""), "sha256"))

    def _remember(self) -> None:
        if self._state is not None:
            with best_effort():  # the keys may be read-only
                write_atomic(self._state, self.history.latest.signed.encode())

    def close(self) -> None:
        """Wait for commits that are under way. All that was recorded is already durable."""
        if self.transport.closed:
            return
        if self._writer.queue.has_own_job():  # a signal handler has broken into a call
            Thread(target=self.close, name="ledger-close").start()
            return
        try:
            for adapter in adapters_of(self):
                adapter.before_close()
            with suppress(LedgerError):
                self.commit(())
        finally:
            self.transport.close()
            self._remember()

    def commit(self, handles: Sequence[Handle]) -> None:
        self._writer.queue.submit(job_for(handles))

    async def commit_async(self, handles: Sequence[Handle]) -> None:
        await self._writer.queue.submit_async(job_for(handles))

    def view(self) -> RemoteView:
        return RemoteView(self.transport, self.history)

    def rehearsal(self) -> Builder:
        return self._writer.rehearsal()

    def pseudonym(self, text: str) -> str:
        """Return the ledger's opaque stand-in for `text`, which is the same on every host."""
        return self.transport.call("/v1/pseudonym", Pseudonym, Pseudonym(text)).text

    def refresh(self) -> None:
        self.history.refresh()

    def last_seen(self) -> Head:
        latest = self.history.latest
        return Head(latest.checkpoint.size, latest.signed, [str(self.history.key)])
