"""Evidence that lives elsewhere: a file's address, size and SHA-256 stand in the body, and so can be erased."""

from __future__ import annotations

import os
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

from ledger.errors import InputError, NotFoundError
from ledger.limits import MiB
from ledger.lineage.caveats import Caveat, Code, Result
from ledger.lineage.queries import Queries
from ledger.lineage.reading import RunRef
from ledger.lineage.recorded import Recorded
from ledger.records.refs import Ref
from ledger.util.files import PathLike, storage_errors


class FileReference(TypedDict):
    address: str
    size: int
    sha256: str


class FileCheck(Result):
    """Whether a file is one that was recorded by reference.

    Attributes:
        matches: True or False, or None if the reference may be in a body or a record that is absent.
        size: The file's own.
        sha256: Likewise, in hex.
        records: Those that refer to just these bytes, or else the one that was asked about.
    """

    matches: bool | None
    size: int
    sha256: str
    records: list[Recorded]

    def __bool__(self) -> bool:
        return self.matches is True

    def as_json(self) -> dict[str, Any]:
        records = [{**record.brief(), "body": record.body, "reference": record.content} for record in self.records]
        found = {"matches": self.matches, "size": self.size, "sha256": self.sha256, "records": records}
        return {**found, **self.limits_json()}


def _measure(file: PathLike | BinaryIO) -> tuple[int, str]:
    if isinstance(file, str | os.PathLike):
        if not os.path.exists(file) or os.path.isdir(file):
            raise NotFoundError(f"there is no file {os.fspath(file)!r:.300}; nothing is fetched from an address")
        with storage_errors(f"read {os.fspath(file)}"), open(file, "rb") as opened:
            return _measure(opened)
    size, digest = 0, sha256()
    try:
        while (part := file.read(MiB)) != b"":
            digest.update(part)
            size += len(part)
    except (AttributeError, TypeError, UnicodeError):
        raise InputError(f"give a file's path, or a stream of bytes, not this {type(file).__name__}") from None
    return size, digest.hexdigest()


def file_reference(file: PathLike | BinaryIO, address: str | None = None) -> FileReference:
    """Read a file of any size once, and return the content that records it by reference.

    Args:
        file: Its path, or a stream of bytes, which is read from where it stands.
        address: Where it is kept, such as an s3:// address. By default, its path as a file:// address.

    Raises:
        InputError: There is no such file, or a stream has no address.
    """
    if address is None and isinstance(file, str | os.PathLike):
        address = Path(file).absolute().as_uri()
    if not (isinstance(address, str) and address):
        raise InputError("give a file's path, or a stream of bytes with the address at which it is kept, as text")
    size, digest = _measure(file)
    return {"address": address, "size": size, "sha256": digest}


def _referred_to(record: Recorded) -> tuple[object, str] | None:
    content = record.content
    is_reference = isinstance(content, dict) and content.keys() >= FileReference.__required_keys__
    return (content["size"], str(content["sha256"]).lower()) if is_reference else None


def check_file(
    source: Queries, file: PathLike | BinaryIO, *, record: Ref | None = None, run: RunRef | None = None
) -> FileCheck:
    """Say whether a file is, byte for byte, one that was recorded by reference. The result is true only if it is.

    Args:
        source: A ledger, or what a verification returned.
        file: Its path, or a stream of bytes.
        record: The record that should refer to it. By default, any.
        run: That record's run, or the only run to look in.

    Raises:
        InputError: There is no such file or record, or the record is no reference.
    """
    if record is None:
        size, digest = _measure(file)
        found = source.records(run=run, grep=digest)
        records = [each for each in found if _referred_to(each) == (size, digest)]
        is_in_doubt = any(each.code in (Code.UNREAD_TEXTS, Code.MISSING_RECORDS) for each in found.warnings)
        matches = True if records else None if is_in_doubt else False
        return FileCheck(matches, size, digest, records).warning_of(found.warnings)
    named = source.get(record, run=run)
    if named.body in ("present", None) and _referred_to(named) is None:
        raise InputError(f"{named.entry} does not refer to a file: its content has no address, size and sha256")
    size, digest = _measure(file)
    if named.body == "present":
        return FileCheck(_referred_to(named) == (size, digest), size, digest, [named]).warning_of(named.warnings)
    absent = Caveat(Code.UNREAD_TEXTS, f"The body of {named.entry} is {named.body}, and any reference with it.")
    return FileCheck(None, size, digest, [named]).warning_of([*named.warnings, absent])
