"""Drafts of the operator's records in a run."""

from collections.abc import Iterable
from typing import Any

from ledger.errors import InputError
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.kinds.run import Continuation, Outcome, Seal, Subjects
from ledger.records.names import CONTINUATION, SEAL, SUBJECTS, check_name, fresh_name
from ledger.records.refs import Ref


def draft_subjects(run: str, subjects: str | Iterable[str], name: str = SUBJECTS) -> Handle:
    listed = list(subjects) if isinstance(subjects, Iterable) and not isinstance(subjects, str) else [subjects]
    if not all(isinstance(subject, str) and subject for subject in listed):
        raise InputError("each subject must be text that is not empty")
    return Handle(Subjects(v=1, run=run, name=check_name(name)), (), pack_body(sorted(set(listed))))


def draft_continuation(run: str, sealed_run: str) -> Handle:
    return Handle(Continuation(v=1, run=run, name=CONTINUATION), [("continues", (sealed_run, SEAL))])


def draft_outcome(run: str, decision: Ref, name: str | None = None) -> Handle:
    return Handle(Outcome(v=1, run=run, name=fresh_name() if name is None else check_name(name)), [("marks", decision)])


def draft_seal(run: str, note: Any = None) -> Handle:
    """`note` is text or JSON data for the seal's body, such as why the run ended."""
    draft = Seal.draft()
    draft.run, draft.name = check_name(run, "run's name"), SEAL
    return Handle(draft, (), None if note is None else pack_body(note))
