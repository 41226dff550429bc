"""`Client`, which records into a ledger over HTTP, and its awaitable twin."""

from __future__ import annotations

import os
import ssl
from collections.abc import Iterable
from typing import Any, Self, Unpack

from ledger.api.awaitable import AsyncTwin, awaitable, opening
from ledger.client.remote import Remote
from ledger.client.transport import Transport
from ledger.engine.assemble_proof import ProofRequest
from ledger.engine.keys.rotation import agent_key_change
from ledger.errors import InputError, NotFoundError, VerificationError
from ledger.limits import MAX_RUNS_LISTED
from ledger.lineage.caveats import Caveat, Code, Listing
from ledger.lineage.queries import source_of
from ledger.lineage.reading import RunRef, run_name
from ledger.lineage.recorded import Recorded
from ledger.lineage.runs import RunCriteria, written_where
from ledger.recording.batch import Batch, Destination
from ledger.recording.handle import Handle
from ledger.recording.proof import Proof
from ledger.recording.receipt import Receipt
from ledger.recording.run import Run
from ledger.records.names import NO_RUN
from ledger.records.refs import Ref, locate, resolve
from ledger.records.view import LogView
from ledger.store.address import Address
from ledger.tlog.keys import Signer, VerifierKey
from ledger.verified.verify_proof import verify_proof
from ledger.verify.trust import Keys, load_checkpoint, load_keys
from ledger.wire import ListedRun, RunsPage


class Client(Destination):
    """A ledger behind `ledger serve`, with the recording calls of `Ledger`. It checks every answer against `key`.

    Threads can share it, and a forked child can use it. A call raises ForbiddenError if the token does not allow it,
    and VerificationError if the service's answer is not proved.

    Args:
        url: The service's address.
        key: The log's vkey, which must come by another route than the service.
        token: By default `LEDGER_TOKEN`.
        keys: A folder on this host, made on first use. Agents that bring no key of their own get one from its
            secret, and it keeps the last checkpoint between processes.
        since: Another checkpoint that the log must extend.
        timeout: The seconds for which a request is retried.
        tls: How to check the service's certificate.
        allow_plaintext: Allow http:// to another host.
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
        self._remote = self._sink = Remote(Transport(url, token, timeout, tls, allow_plaintext), trusted, keys, since)
        self.origin = self._remote.origin

    def close(self) -> None:
        """Let go of the service, once adapters have committed what they owe and the writes under way have ended."""
        self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<client of {self.origin!r} at {self._remote.transport.url}>"

    @property
    def aio(self) -> AsyncClient:
        """The same client, with calls to await."""
        return AsyncClient(self)

    @property
    def checkpoint(self) -> str:
        """The log's latest checkpoint, fetched and checked."""
        return self._remote.history.refresh().signed

    @property
    def verifier_key(self) -> str:
        """The key that was given, or the latest that follows from it."""
        return str(self._remote.history.key)

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> Run:
        """Begin a run, or go on with it, as `Ledger.run` does."""
        return Run(self._remote, name, subjects=subjects, continues=continues)

    def batch(self) -> Batch:
        """Make all records in a `with` block, of any run, one atomic commit and one request."""
        return Batch(self._remote, None)

    def agent_key(self, agent: str) -> str:
        """Return the vkey that this host derives for `agent`, for an auditor to pin.

        Unlike `Ledger.agent_key` it does not ask the log, which may have another key for the agent, or none yet.
        """
        return str(VerifierKey.ed25519("agent", self._remote.agent_key(agent, 0).public_key))

    def rotate_agent_key(self, agent: str, key: Signer, *, old: Signer | None = None) -> Handle:
        """Give an agent `key`. Its present key signs the change: pass that as `old` unless this host derives it."""
        handle = Handle(agent_key_change(self._remote.view(), self._remote.agent_key, agent, key, old))
        self._remote.commit([handle])
        return handle

    def runs(self) -> Listing[str]:
        """Return the names of the runs, on the service's word."""
        return Listing(self._remote.view().runs(), [])

    def find_runs(self, **criteria: Unpack[RunCriteria]) -> Listing[ListedRun]:
        """Return the runs that meet the criteria of `Ledger.find_runs`, on the service's word: nothing is proved.

        Raises:
            ForbiddenError: The token may not read proofs, or no bodies, and a criterion looks into text.
        """
        query: dict[str, Any] = {**criteria, "where": written_where(criteria.get("where")), "limit": MAX_RUNS_LISTED}
        query |= {name: str(query[name]) for name in ("thread", "after", "before") if query.get(name) is not None}
        runs, warnings = list[ListedRun](), dict[str, Code]()
        while True:
            page = self._remote.transport.call("/v1/runs/search", RunsPage, query)
            runs += page.runs
            warnings.update(zip(page.warnings, page.warning_codes, strict=False))
            if page.next is None:
                return Listing(runs, [Caveat(code, words) for words, code in warnings.items()])
            query["start"] = page.next

    def get(self, record: Ref, *, run: RunRef | None = None) -> Recorded:
        """Return a proved record, as `Ledger.get` does. Its body is "withheld" unless the token may read bodies."""
        view = self._remote.view()
        return Recorded(view, resolve(view, record, run_name(run or NO_RUN)))

    def receipt(self, record: Ref, *, run: RunRef | None = None) -> Receipt:
        """Return a record's receipt, checked. Its arguments and errors are those of `Ledger.receipt`."""
        view = self._remote.view()
        return view.receipt(resolve(view, record, run_name(run or NO_RUN)))

    def prove(
        self,
        record: Ref | RunRef | None = None,
        *,
        run: RunRef | None = None,
        history: bool = False,
        withhold: bool = False,
        other_runs: bool = False,
        since: bytes | Address | None = None,
    ) -> Proof:
        """Fetch a proof, and verify it. Its arguments and errors are those of `Ledger.prove`."""
        request, seen = ProofRequest.of(record, run, history), self._remote.history
        run, name = (request.run, None) if request.record is None else locate(request.record, request.run or NO_RUN)
        before, earlier = seen.latest, None if since is None else load_checkpoint(since)
        options: dict[str, Any] = {"history": history, "bodies": not withhold, "other_runs": other_runs}
        raw = self._remote.transport.fetch("/v1/proof", run=run, record=name, since=earlier, **options)
        proof = Proof.parse(raw)
        seen.accept(before, proof.checkpoint, None)
        view = source_of(verify_proof(raw, key=seen.key, since=earlier)).view
        if (proof.subject.scope, proof.subject.run) != (request.scope, run) or not _is_about(view, proof, request):
            raise VerificationError("the service sent the proof of something else")
        return proof


def _is_about(view: LogView, proof: Proof, request: ProofRequest) -> bool:
    subject = proof.subject
    try:
        entry = None if request.record is None else resolve(view, request.record, subject.run)
    except NotFoundError:
        return False
    return entry is None or subject.scope == "history" or entry.hash == subject.id


def _twin(client: Client) -> AsyncClient:
    return AsyncClient(client)


class AsyncClient(AsyncTwin[Client]):
    """A client whose calls are awaited. `connect` takes the arguments of `Client`."""

    connect = staticmethod(opening(Client, _twin))

    agent_key = awaitable(Client.agent_key)
    find_runs = awaitable(Client.find_runs)
    get = awaitable(Client.get)
    prove = awaitable(Client.prove)
    receipt = awaitable(Client.receipt)
    rotate_agent_key = awaitable(Client.rotate_agent_key)
    runs = awaitable(Client.runs)
