"""Rules and readings that are asked directly, since no honest writer and no verified log leads to them."""

from types import SimpleNamespace

import pytest

from ledger import InputError, VerificationError
from ledger.records import expansion
from ledger.records.body import pack_body, unpack_body
from ledger.records.kinds.argument import meaning
from ledger.records.kinds.base import UNSET_HASH, Link, Relation
from ledger.records.kinds.reasoning import Decision, Evidence, Set
from ledger.records.rules import check_link_counts
from ledger.records.stretches import signature_of
from tests.forge import Forge, link

BY_A = {"v": 1, "run": "r", "agent": "a"}


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored[:9] + stored[13:],  # three bytes of the salt
        lambda stored: stored.replace(b'"size":4', b'"size":2'),
        lambda stored: stored[:-1] + b"!",
    ],
    ids=["salt", "size", "ending"],
)
def test_a_malformed_body_is_not_read(change):
    with pytest.raises(VerificationError, match="its salt or its length is wrong"):
        unpack_body(change(pack_body("text")))


def test_a_record_that_nobody_signed_has_no_signer():
    forge = Forge()
    with pytest.raises(VerificationError, match="no agent signature covers"):
        signature_of(forge.view, forge.add(Evidence(name="e", **BY_A), "text"))


def test_repeats_count_toward_the_links_that_a_set_may_have(monkeypatch):
    forge = Forge()
    members = (link("member", forge.add(Evidence(name="e", **BY_A), "text")),) * 3
    evidence = link("evidence", forge.add(Set(name="set", links=members, **BY_A)))
    forge.add(Decision(UNSET_HASH, name="d", links=(evidence,), **BY_A), "decided", derive=False)
    forge.sign()
    monkeypatch.setattr(expansion, "MAX_EXPANSION_LINKS", 2)
    with pytest.raises(VerificationError, match="more than 2 links"):
        forge.audit()


def test_a_relation_may_have_a_least_and_no_most():
    record = SimpleNamespace(kind="new", counted=[("cites", Relation(frozenset(), least=1))])
    record.links = [Link("cites", "r", "e", UNSET_HASH)] * 100
    check_link_counts(record)
    record.links = []
    with pytest.raises(InputError, match="needs a cites link"):
        check_link_counts(record)


def test_only_ascii_letters_are_folded():
    with pytest.raises(InputError, match="unknown act"):
        meaning("as\N{KELVIN SIGN}", {"ask": "question"}, "act")
