"""The exceptions, sorted by what the caller does next."""

from collections.abc import Iterator
from contextlib import contextmanager


class LedgerError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(LedgerError, ValueError):
    """The request is wrong and nothing was changed: fix it and call again."""


class NotFoundError(InputError, LookupError):
    """The ledger, run or record that was named does not exist."""


class ConflictError(InputError):
    """The request clashes with what is recorded: a name is taken, a run is sealed, a hold is in place."""


class ClosedError(InputError):
    """The ledger was closed before the call could begin."""

    def __init__(self, message: str = "the ledger is closed") -> None:
        super().__init__(message)


class ForbiddenError(InputError):
    """The service's token is not valid, or does not allow the request."""


class MissingExtraError(InputError, ImportError):
    """The feature needs an optional dependency that is not installed."""


class VerificationError(LedgerError):
    """The data does not prove what it claims: do not trust it."""


class StorageError(LedgerError):
    """The disk, a lock or the network failed. A write may have landed, so retry it under the same name."""


class RollbackError(StorageError):
    """The store is older than, or differs from, what this host has signed. Writing stops until a person decides."""


class LossError(StorageError):
    """An adapter saw something happen and could not record it. Its run has, or will get, a gap that says so."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency, so that a failure says what to install."""
    try:
        yield
    except ImportError as error:
        advice = f"pip install 'lineage-ledger[{name}]'"
        raise MissingExtraError(f"this needs the extra {name!r} ({error}): {advice}") from None
