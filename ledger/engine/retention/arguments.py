"""Checks the arguments that erasing, pruning and holding share."""

import getpass
import os
from collections.abc import Iterable
from contextlib import suppress

from ledger.errors import InputError
from ledger.records.refs import Ref, related


def text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"the {what} must be text that is not empty")
    return value


def person(by: str | None) -> str:
    """Return who acts: `by`, or else the user of this process."""
    if by is not None:
        return text(by, "name of who does this")
    with suppress(KeyError, OSError):  # a container's user often has no name
        return getpass.getuser()
    return f"user {os.getuid()}"


def references(records: Ref | Iterable[Ref] | None) -> list[Ref] | None:
    return None if records is None else [record for _, record in related("", records)]
