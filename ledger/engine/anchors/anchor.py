"""Gathers cosignatures, time stamps and statements. The write lock is taken only to store them, after all answers."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from msgspec import Struct

from ledger.engine.anchors.clients import Ahead, AnchorKind, AuthorityClient, MonitorClient, WitnessClient
from ledger.engine.anchors.monitored import IndexUpdate
from ledger.engine.anchors.stored import StoredAnchor, StoredAnchors
from ledger.engine.engine import Engine
from ledger.errors import InputError, LedgerError, RollbackError, StorageError, VerificationError
from ledger.recording.adapters import attach
from ledger.store.address import Address
from ledger.store.backend import Transaction
from ledger.store.log import Snapshot
from ledger.store.view import StoredView
from ledger.tlog.cosignature import Cosignature
from ledger.tlog.policy import Policy
from ledger.util.durations import Duration, parse_duration
from ledger.util.forks import reset_in_child
from ledger.verify.statement import Statement
from ledger.verify.trust import Files, load_policy, load_time_roots

AnchorClient = WitnessClient | AuthorityClient | MonitorClient
AnchorResult = StoredAnchor | LedgerError | None

_DONE = {"witness": "cosigned", "authority": "stamped", "monitor": "read and vouched for"}


class AnchorAnswer(Struct, frozen=True):
    """What one witness, authority or monitor said."""

    kind: AnchorKind
    name: str
    error: str | None = None
    conflict: bool = False  # it has seen a log that this one does not extend, or one that breaks a rule

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.error or _DONE[self.kind]}"


class Anchored(Struct, frozen=True):
    """The result of one round of anchoring.

    `complete` means that the quorum cosigned (all witnesses, if there is none) and all others answered.
    """

    size: int
    complete: bool
    answers: tuple[AnchorAnswer, ...]

    @property
    def conflict(self) -> bool:
        return any(answer.conflict for answer in self.answers)


class _Question(threading.Thread):
    """A daemon, since a server that answers a byte at a time never meets the socket's time limit."""

    def __init__(self, client: AnchorClient, snapshot: Snapshot) -> None:
        super().__init__(name="ledger-anchor", daemon=True)
        self.outcome: AnchorResult = StorageError("no answer in time")
        self._asked = client, snapshot, StoredAnchors.by(snapshot.reader, client.filed_as).last
        self.start()

    def run(self) -> None:
        client, snapshot, last = self._asked
        try:
            self.outcome = client.ask(snapshot, last)
        except LedgerError as error:
            self.outcome = error


def _urls(given: str | Iterable[str]) -> Iterable[str]:
    return dict.fromkeys([given] if isinstance(given, str) else given)


class Anchorer:
    """Asks the same witnesses, authorities and monitors in each round."""

    def __init__(
        self,
        engine: Engine,
        policy: Policy | bytes | Address | None,
        tsa: str | Iterable[str] = (),
        time_roots: Files | None = None,
        timeout: Duration = 10,
        monitor: str | Iterable[str] = (),
    ) -> None:
        self.engine = engine
        engine.require_writable()
        self._timeout = parse_duration(timeout, "the time limit")
        self._policy = None if policy is None else load_policy(policy)
        witnesses = [each for each in self._policy.witnesses if each.url] if self._policy else []
        if self._policy and not witnesses:
            raise InputError("the policy gives no witness's address: write 'witness <name> <vkey> <url>'")
        roots = load_time_roots(time_roots)
        self._clients: list[AnchorClient] = [
            *(WitnessClient(witness, self._timeout) for witness in witnesses),
            *(AuthorityClient(url, roots, self._timeout) for url in _urls(tsa)),
            *(MonitorClient(url, self._timeout) for url in _urls(monitor)),
        ]
        if not self._clients:
            raise InputError("say whom to ask: a policy that names witnesses, a time-stamp authority or a monitor")
        self._open_questions: dict[AnchorClient, _Question] = {}

    def round(self, snapshot: Snapshot | None = None) -> Anchored:
        snapshot = snapshot or self.engine.view().snapshot
        outcomes = self._ask_all(snapshot)
        given = {client: each for client, each in outcomes.items() if isinstance(each, StoredAnchor)}
        statements = {client: given.pop(client).checkpoint for client in list(given) if client.kind == "monitor"}
        self._store(given)
        outcomes.update(self._store_statements(snapshot, statements) if statements else {})
        answers = tuple(self._answer(client, outcome) for client, outcome in outcomes.items())
        needed = answers
        met = True
        if self._policy and self._policy.quorum is not None:
            cosigned = [
                Cosignature(client.key, 0)
                for client, outcome in outcomes.items()
                if isinstance(client, WitnessClient) and isinstance(outcome, StoredAnchor)
            ]
            met = self._policy.quorum_time(cosigned) is not None
            needed = tuple(answer for answer in answers if answer.kind != "witness")
        return Anchored(snapshot.size, met and not any(answer.error for answer in needed), answers)

    def require(self, snapshot: Snapshot) -> None:
        """Anchor a snapshot that is about to be handed out, or raise."""
        done = self.round(snapshot)
        if done.conflict or not done.complete:
            failures = "; ".join(str(answer) for answer in done.answers if answer.error)
            cause = failures or "the witnesses that have an address do not make a quorum"
            raise (RollbackError if done.conflict else StorageError)(f"could not anchor the log: {cause}")

    def _ask_all(self, snapshot: Snapshot) -> dict[AnchorClient, AnchorResult]:
        """One that is still busy with an earlier round is not asked, so threads cannot pile up."""
        stuck = {client: question for client, question in self._open_questions.items() if question.is_alive()}
        asked = {client: _Question(client, snapshot) for client in self._clients if client not in stuck}
        self._open_questions = stuck | asked
        deadline = time.monotonic() + self._timeout
        for client, question in asked.items():
            question.join(max(0, deadline - time.monotonic()))
            while isinstance(client, MonitorClient) and question.is_alive():  # it may need many requests
                if (left := client.url.last_heard + self._timeout - time.monotonic()) <= 0:
                    break
                question.join(left)
        busy = StorageError("it is still answering an earlier request")
        return {client: asked[client].outcome if client in asked else busy for client in self._clients}

    def _store(self, anchors: dict[AnchorClient, StoredAnchor]) -> None:
        def store(txn: Transaction, _: object) -> None:
            for client, anchor in anchors.items():
                StoredAnchors.by(txn, client.filed_as).add(txn, anchor)
            txn.commit()

        if anchors:
            self.engine.writer.update(store)

    def _store_statements(
        self, snapshot: Snapshot, statements: dict[AnchorClient, bytes]
    ) -> dict[AnchorClient, LedgerError]:
        """Store those that sign the index which the ledger's own leaves give, and return why any other was not."""
        roots = {client: Statement.open(signed)[0].index_root for client, signed in statements.items()}
        try:
            update = IndexUpdate.towards(StoredView(self.engine.identity.origin, snapshot), set(roots.values()))
            true = [client for client in statements if roots[client] == update.root]
            if true:
                update.store(self.engine, {client.name: statements[client] for client in true})
        except StorageError as error:
            return dict.fromkeys(statements, error)
        false = VerificationError("its statement is FALSE: the log's records give another index")
        return {client: false for client in statements if client not in true}

    def _answer(self, client: AnchorClient, outcome: AnchorResult) -> AnchorAnswer:
        if isinstance(outcome, Ahead) and outcome.size <= self.engine.view().size:
            outcome = StorageError("it was given a later checkpoint meanwhile; anchor again")
        error = str(outcome) if isinstance(outcome, LedgerError) else None
        return AnchorAnswer(client.kind, client.name, error, isinstance(outcome, RollbackError))


def _log(outcome: Anchored | LedgerError) -> None:
    logger = logging.getLogger("ledger")
    if isinstance(outcome, LedgerError):
        logger.error("could not anchor the log: %s", outcome)
        return
    for answer in outcome.answers:
        if answer.error:
            logger.log(logging.ERROR if answer.conflict else logging.WARNING, "not anchored by %s", answer)


class Anchoring:
    """Anchors on a thread, and a last time when it or its ledger is closed."""

    def __init__(
        self, anchorer: Anchorer, every: Duration, report: Callable[[Anchored | LedgerError], None] | None
    ) -> None:
        self._anchorer = anchorer
        self._interval = parse_duration(every, "the interval")
        self._report = report or _log
        self._closing = threading.Event()
        self._ended = threading.Event()  # before Python 3.13, a join that Ctrl-C interrupted cannot be taken up again
        self._thread = threading.Thread(target=self._run, name="ledger-anchoring", daemon=True)
        reset_in_child(self, Anchoring._end_in_child)
        attach(anchorer.engine, self)
        self._thread.start()

    def _run(self) -> None:
        try:
            began = self._round()
            while not self._closing.wait(max(0, began + self._interval - time.monotonic())):
                began = self._round()
            self._round()
        finally:
            self._ended.set()

    def _round(self) -> float:
        """Anchor and report, and return when that began."""
        began = time.monotonic()
        try:
            outcome: Anchored | LedgerError = self._anchorer.round()
        except LedgerError as error:
            outcome = error
        self._report(outcome)
        return began

    def _end_in_child(self) -> None:
        """A fork has no thread, and the events' locks may have been held."""
        self._closing, self._ended = threading.Event(), threading.Event()
        self._ended.set()

    def wait(self) -> None:
        """Block until the anchoring has ended."""
        self._ended.wait()

    def close(self) -> None:
        """Anchor a last time, and stop."""
        self._closing.set()
        if self._thread is not threading.current_thread():
            self.wait()

    before_close = close

    def before_seal(self, run: str) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
