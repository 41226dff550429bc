"""Where adapters and scopes take part in a ledger's calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary, ref

from ledger.recording.handle import Handle
from ledger.tlog.keys import Signer

if TYPE_CHECKING:
    from ledger.recording.batch import Sink


class Adapter(Protocol):
    def before_seal(self, run: str) -> None:
        """Commit all that is owed to `run`, or raise, so that the seal cannot pass it off as complete."""

    def before_close(self) -> None:
        """Commit all that is owed, and log what cannot be."""


class CallRecorder:
    """An adapter that records model calls."""

    keys: Mapping[str, Signer]  # of the agents that hold their own

    def before_declaration(self, run: str) -> None:
        """Note that the program itself adds edits or messages to `run`, on which later calls may rest."""


class Observer(Protocol):
    def observe(self, sink: Sink, handle: Handle) -> None:
        """See a draft that a run is about to record, and maybe add to its links."""


observer: ContextVar[Observer | None] = ContextVar("ledger_scope", default=None)

# One for each framework whose adapter is imported. It sees each record made by hand, in case an invocation is on.
bystanders: list[Callable[[Sink, Handle], None]] = []

_attached: WeakKeyDictionary[Sink, set[ref[Adapter]]] = WeakKeyDictionary()


def attach(sink: Sink, adapter: Adapter) -> None:
    """An adapter is held weakly: one that owes something must keep itself alive."""
    adapters = _attached.setdefault(sink, set())
    adapters.add(ref(adapter, adapters.discard))


def adapters_of(sink: Sink) -> list[Adapter]:
    return [adapter for held in _attached.get(sink, set()).copy() if (adapter := held()) is not None]


def call_recorders_of(sink: Sink) -> list[CallRecorder]:
    return [adapter for adapter in adapters_of(sink) if isinstance(adapter, CallRecorder)]
