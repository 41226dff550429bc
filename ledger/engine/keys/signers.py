"""Signers that hold the log's key elsewhere: how one is named, and how long it may take."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import TypeVar

from ledger.errors import InputError, LedgerError, StorageError, extra
from ledger.limits import MAX_SIGNER_SECONDS
from ledger.tlog.keys import Ed25519Signer, Signer
from ledger.util.durations import parse_duration

T = TypeVar("T")

_FACTORY = re.compile(r"[\w.]+:[\w.]+")
_MOST_STUCK = 4  # calls that were given up on and have not returned, each of which holds a thread


class _Deadline:
    """Calls a signer on a thread of its own, since the caller holds the write lock, and a call cannot be cancelled."""

    def __init__(self) -> None:
        limit = os.environ.get("LEDGER_SIGNER_TIMEOUT") or MAX_SIGNER_SECONDS
        self._seconds = parse_duration(limit, "LEDGER_SIGNER_TIMEOUT")
        self._stuck: list[Thread] = []

    def run(self, call: Callable[[], T]) -> T:
        results: list[T] = []
        errors: list[BaseException] = []

        def attempt() -> None:
            try:
                results.append(call())
            except BaseException as error:
                errors.append(error)

        self._stuck = [thread for thread in self._stuck if thread.is_alive()]
        if len(self._stuck) < _MOST_STUCK:
            thread = Thread(target=copy_context().run, args=[attempt], name="ledger-signer", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # Python is exiting, and adapters are making their last commits
                attempt()
            else:
                thread.join(self._seconds)
                self._stuck.append(thread)
        if results:
            return results[0]
        if not errors:
            raise StorageError(
                f"the signer did not answer within {self._seconds:g} s (LEDGER_SIGNER_TIMEOUT), so nothing was signed"
            )
        if isinstance(error := errors[0], LedgerError) or not isinstance(error, Exception):
            raise error
        raise StorageError(f"the signer failed, so nothing was signed: {type(error).__name__}: {error}") from error


class _Guarded:
    """Implements `Signer`. A failure or a long wait becomes a StorageError, and the commit is undone."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._deadline = _Deadline()
        self.public_key = self._deadline.run(lambda: getattr(signer, "public_key", b""))
        if type(self.public_key) is not bytes or len(self.public_key) != 32:
            raise InputError(f"a signer has `sign` and a `public_key` of 32 bytes, unlike this {type(signer).__name__}")

    def sign(self, message: bytes) -> bytes:
        signature = self._deadline.run(lambda: self._signer.sign(message))
        if not isinstance(signature, bytes):
            raise InputError(f"the signer returned a {type(signature).__name__}, and not the bytes of a signature")
        return signature


def guarded(signer: Signer) -> Signer:
    return signer if type(signer) in (Ed25519Signer, _Guarded) else _Guarded(signer)


def load_signer(name: str, what: str) -> Signer:
    """Return the signer that `module:factory` or a pkcs11: URI names. No error quotes a URI, which may hold a PIN."""
    name = name.strip()
    factory: Callable[[], Signer]
    if name.lower().startswith("pkcs11:"):
        with extra("pkcs11"):
            from ledger.engine.keys.pkcs11 import Pkcs11Signer
        factory = partial(Pkcs11Signer, name)
    elif _FACTORY.fullmatch(name):
        from pkgutil import resolve_name

        try:
            factory = resolve_name(name)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"the factory in {what} cannot be loaded ({cause}); is it on PYTHONPATH?") from error
        if not callable(factory):
            raise InputError(f"{what} must name a function that returns a signer, not a {type(factory).__name__}")
    else:
        raise InputError(f"{what} is `module:factory`, or a URI that starts with `pkcs11:`")
    return guarded(_Deadline().run(factory))


def choose_signer(given: Signer | None) -> Signer | None:
    """Return the caller's signer, or else the one in LEDGER_SIGNER."""
    if given is not None:
        return guarded(given)
    name = os.environ.get("LEDGER_SIGNER")
    return load_signer(name, "LEDGER_SIGNER") if name else None
