"""Backups and moves: a ledger copied to a new store of either kind, and audited there.

The copy gets its identity last. Until then nothing opens it, and the same call made again starts it afresh.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ledger.engine.anchors.stored import AnnexedSource
from ledger.engine.copies import note_copy, note_finished_backup
from ledger.engine.engine import Engine
from ledger.engine.keys.keyring import log_key
from ledger.errors import ConflictError, InputError
from ledger.store.address import (
    COPY_KEY,
    IDENTITY_KEY,
    Address,
    create_backend,
    exists,
    local_folder,
    open_backend,
    public_name,
)
from ledger.store.backend import Backend, Dump, Transaction
from ledger.store.bodies import pieces
from ledger.store.log import CHECKPOINT_KEY, Log
from ledger.store.view import StoredView
from ledger.util.files import storage_errors
from ledger.verify.trust import Trust

if TYPE_CHECKING:
    from ledger.verify.audit.audit import Progress


class Copied(NamedTuple):
    """The audited copy that a backup or a move made: its `place`, and the number of its `records`."""

    place: str
    records: int


def backup(engine: Engine, to: Address, progress: Progress | None) -> Copied:
    from ledger.engine.retention import destroy

    def copy(target: Backend, start_dump: Dump) -> Copied:
        def pause(txn: Transaction, view: StoredView) -> tuple[StoredView, Iterator[dict[bytes, bytes]]]:
            txn.tidy()
            return view, start_dump()

        destroy.finish(engine)  # or text that a killed erasure left behind would live on in the copy
        note_copy(engine, "backup", public_name(to), engine.view().size, True)
        began = time.time_ns() // 1000
        view, keys = engine.writer.update(pause)
        _fill(engine, view, keys, target, progress)
        _finish(target)
        note_finished_backup(engine, began)
        return Copied(public_name(to), view.size)

    return _copying(engine, to, copy)


def move(address: Address, to: Address, progress: Progress | None, options: dict[str, Any]) -> Copied:
    with closing(Engine(address, readonly=True)) as old:
        if old.retired:
            return _finish_interrupted_move(old, to)

    def copy(target: Backend, start_dump: Dump) -> Copied:
        def copy_and_retire(txn: Transaction, view: StoredView) -> int:
            txn.tidy()
            _fill(old, view, start_dump(), target, progress)
            # A crash after this leaves neither store open to writers. The other order could leave both.
            Log(old.backend).retire(txn)
            return view.size

        note_copy(old, "backup", public_name(address), old.view().size, True)  # what stays behind
        size = old.writer.update(copy_and_retire)
        _finish(target)
        return Copied(public_name(to), size)

    with closing(Engine(address, **options, signing=False)) as old:
        return _copying(old, to, copy)


def _copying(engine: Engine, to: Address, copy: Callable[[Backend, Dump], Copied]) -> Copied:
    def into_target() -> Copied:
        with closing(_prepare(engine, to)) as target:
            return engine.backend.dump(partial(copy, target))

    engine.require_writable()
    return engine.maintain(into_target)


def _is_unfinished_copy(target: Backend, engine: Engine) -> bool:
    target.refresh()
    return target.get(IDENTITY_KEY) is None and target.get(COPY_KEY) == engine.backend.get(IDENTITY_KEY)


def _prepare(engine: Engine, to: Address) -> Backend:
    own, folder = local_folder(engine.backend.address), local_folder(to)
    if own and folder and folder != own and folder.is_relative_to(own):
        raise InputError(f"{folder} is inside the ledger; choose a place outside it")
    if not exists(to):
        create_backend(to, {COPY_KEY: engine.backend.get(IDENTITY_KEY) or b""})
    with ExitStack() as stack:
        target = stack.enter_context(closing(open_backend(to, for_writing=True)))
        if not _is_unfinished_copy(target, engine):
            raise ConflictError(f"{public_name(to)} is a ledger already; choose a new place")
        stack.pop_all()
    return target


def _put(target: Backend, items: dict[bytes, bytes], stream_end: int | None = None) -> None:
    def put(txn: Transaction) -> None:
        txn.put_many(items)
        if stream_end is not None:
            txn.close_pack(stream_end)
        txn.commit()
        txn.tidy()

    target.write(put)


def _fill(
    engine: Engine, view: StoredView, keys: Iterator[dict[bytes, bytes]], target: Backend, progress: Progress | None
) -> None:
    from ledger.verify.audit.audit import audit

    blobs, end = engine.backend.blobs, view.snapshot.body_end(view.size - 1) if view.size else 0

    def copy_all() -> None:
        for container in target.blobs.containers():  # of an earlier attempt, perhaps from before an erasure
            target.blobs.drop(container)
        target.blobs.sweep()
        _put(target, {}, end)
        for part in keys:
            part.pop(IDENTITY_KEY, None)
            _put(target, part)
        for container in blobs.containers():
            with blobs.open(container) as blob:
                if blob and container.start < end:  # the open pack may have grown since
                    size = end - container.start if container.form == "pack" else None
                    target.blobs.put(container, pieces(blob, size))

    with storage_errors(f"copy the ledger to {public_name(target.address)}"):
        target.maintain(copy_all)
    copy = StoredView(engine.origin, Log(target).snapshot())
    trust = Trust(log_key(engine.identity, view), since=view.snapshot.checkpoint)
    audit(AnnexedSource(target.address, copy), trust, progress=progress)


def _finish(target: Backend) -> None:
    _put(target, {IDENTITY_KEY: target.get(COPY_KEY) or b""})


def _finish_interrupted_move(old: Engine, to: Address) -> Copied:
    view = old.view()
    if exists(to):
        with closing(open_backend(to, for_writing=True)) as target:
            if _is_unfinished_copy(target, old) and target.get(CHECKPOINT_KEY) == view.snapshot.checkpoint:
                _finish(target)
                return Copied(public_name(to), view.size)
    raise ConflictError(f"{public_name(old.backend.address)} has been moved already")
