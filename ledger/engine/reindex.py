"""Rebuilds a ledger's index."""

from functools import partial

from ledger.engine.anchors.monitored import forget_statements
from ledger.engine.engine import Engine
from ledger.errors import VerificationError
from ledger.store.backend import Transaction
from ledger.store.index import rebuild_index
from ledger.store.view import StoredView


def reindex(engine: Engine) -> int:
    writer = engine.require_writable()

    def rebuild(txn: Transaction, view: StoredView) -> int:
        forget_statements(txn)
        return rebuild_index(txn, view.snapshot)

    mended = engine.maintain(partial(writer.update, rebuild))
    # A changed key can put the store's keys out of order, which writing more of them does not mend.
    if mended and engine.maintain(partial(writer.update, rebuild)):
        raise VerificationError("the store does not keep the mended index; back the ledger up, and reindex the copy")
    return mended
