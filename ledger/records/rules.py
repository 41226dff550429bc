"""The rules that every log obeys. The writer applies them before it commits, and the verifier afterwards.

A broken rule raises InputError. Each kind's own rules are its `check` and `derive` methods.
"""

from collections.abc import Sequence
from functools import lru_cache

from ledger.errors import ConflictError, InputError
from ledger.records.kinds.base import Contribution, Notice, Record
from ledger.records.kinds.run import Seal
from ledger.records.kinds.signing import AgentKey, AgentSignature
from ledger.records.names import SEAL, check_name
from ledger.records.view import Entry, LogView


def check_record(view: LogView, record: Record) -> list[Entry]:
    """Check that `record` may follow the records in `view`, and return the targets of its links."""
    targets = []
    for link in record.links:
        target = view.target(link)
        check_link(record, link.relation, target.record)
        targets.append(target)
    check_place(view, record)
    if record.has_derived:
        check_derived(view, record)
    return targets


def check_link(record: Record, relation: str, target: Record) -> None:
    """Check that the record's kind allows such a link."""
    allowed = record.RELATIONS.get(relation)
    if allowed is None:
        raise InputError(f"a {record.kind} record cannot have a {relation!r:.80} link")
    if target.kind not in allowed.kinds:
        kinds = ", ".join(sorted(allowed.kinds))
        raise InputError(f"its {relation} is {target.name!r}, a {target.kind}, and must be one of: {kinds}")
    if allowed.same_run and target.run != record.run:
        raise InputError(f"its {relation} link must stay in its own run, and {target.name!r} is in {target.run!r}")


def check_link_counts(record: Record) -> None:
    for relation, allowed in record.counted:
        count = [link.relation for link in record.links].count(relation)
        if count < allowed.least:
            raise InputError(f"a {record.kind} record needs a {relation} link")
        if allowed.most is not None and count > allowed.most:
            raise InputError(f"it has {count} {relation} links; the limit is {allowed.most}")


def check_links(record: Record, targets: Sequence[Entry]) -> None:
    for link, target in zip(record.links, targets, strict=True):
        check_link(record, link.relation, target.record)


def check_place(view: LogView, record: Record, is_vacant: bool = False) -> None:
    """Check the record's names and shape, that its name is free and its run open, and its kind's own rules.

    A writer that has just had a yes from `view.is_vacant` passes it on.
    """
    kind, run, name = type(record), record.run, record.name
    _check_shape(kind, not run, record.agent, record.body is not None, name == SEAL)
    if run:
        _check_run_name(run)
    if record.counted:
        check_link_counts(record)
    if kind is not AgentSignature:  # which may follow the seal that was submitted with its records
        check_name(name)
        if not (is_vacant or view.is_vacant(run, name)):
            if view.find(run, name) is not None:
                raise ConflictError(f"the name {name!r} is already used in its run")
            raise ConflictError(f"run {run!r} is sealed; record what came later in its continuation")
    if record.has_check:
        record.check(view)


@lru_cache(maxsize=4096)
def _check_run_name(run: str) -> None:
    check_name(run, "run's name")


@lru_cache(maxsize=4096)
def _check_shape(kind: type[Record], has_no_run: bool, agent: str | None, has_body: bool, has_seal_name: bool) -> None:
    if has_no_run != issubclass(kind, Notice):
        raise InputError(f"a {kind.kind} record " + ("needs its run's name" if has_no_run else "belongs to no run"))
    if agent is not None:
        if not issubclass(kind, (Contribution, AgentSignature, AgentKey)):  # no key of that agent would vouch for it
            raise InputError(f"a {kind.kind} record is the operator's and names no agent of its own")
        check_name(agent, "agent's name")
    if ("never" if has_body else "always") == kind.BODY:
        raise InputError(f"a {kind.kind} record {'has no' if has_body else 'needs a'} body")
    if has_seal_name != (kind is Seal):
        raise InputError(f"the seal, and no other record, is named {SEAL}")


def check_derived(view: LogView, record: Record) -> None:
    derived = record.derive(view)
    if derived:
        for field, value in derived.items():
            if getattr(record, field) != value:
                raise InputError(f"its {field} does not match the records that it covers")
