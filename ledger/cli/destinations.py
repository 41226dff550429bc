"""The file that a command writes. A slip of the hand must not destroy a ledger or its secret."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ledger.cli.sources import Command
from ledger.errors import InputError


def _check(path: str) -> str:
    from ledger.api.verify_path import is_export
    from ledger.store.file_names import SECRET_FILE, is_ledger

    if os.path.islink(path) and is_export(os.path.dirname(path) or "."):
        raise InputError(f"{path} is a link in an export, and is not followed; write elsewhere")
    target = Path(os.path.realpath(path))
    if folder := next(filter(is_ledger, target.parents), None):
        raise InputError(f"{path} is inside the ledger {folder}; write it elsewhere")
    given = os.environ.get("LEDGER_KEYS")
    secret = Path(os.path.realpath(given)) if given else None
    is_secret = f"{target.name}.".startswith(f"{SECRET_FILE}.") and (
        target.name == SECRET_FILE or target.with_name(SECRET_FILE).is_file()
    )
    is_given = secret is not None and f"{target}.".startswith(f"{secret}.")
    if target.is_file() and (is_secret or is_given or target.suffix == ".guard"):
        raise InputError(f"{path} is a ledger's secret or rollback guard, and is not overwritten")
    return path


def file_option(*names: str, **attributes: Any) -> Callable[[Command], Command]:
    """Declare an option that names a file to write."""
    attributes.setdefault("metavar", "FILE")
    return click.option(*names, callback=lambda _context, _option, path: path and _check(path), **attributes)
