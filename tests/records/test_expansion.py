"""What is remembered of earlier sets must change neither a binding nor where a limit falls."""

import random

import pytest
from msgspec.structs import replace

from ledger.errors import InputError
from ledger.records import expansion
from ledger.records.expansion import member_ids_of, members_of
from ledger.records.kinds.base import Link


def random_sets(source):
    """Return the links of each set by its id. Most grow from a recent one, and some merge several."""
    records = [Link("member", "r", "e", source.randbytes(32)) for _ in range(400)]
    sets = {}
    for _ in range(120):
        below = (
            source.choices(list(sets)[-source.choice((1, 3, 100)) :], k=source.choice((0, 1, 1, 2, 3))) if sets else []
        )
        members = source.choices(records, k=source.choice((0, 1, 2, 2, 60)))
        sets[source.randbytes(32)] = [*(Link("subset", "r", "s", each) for each in below), *members]
    return sets


def below(sets, top):
    found = {top}
    for digest in reversed(sets):
        if digest in found:
            found.update(link.id for link in sets[digest] if link.relation == "subset")
    return [link for digest in found for link in sets[digest]]


@pytest.mark.parametrize("generation_bytes", [0, 20_000, 1 << 24])
@pytest.mark.parametrize("seed", range(3))
def test_members_and_the_count_of_links_are_those_of_a_plain_walk(monkeypatch, seed, generation_bytes):
    source = random.Random(seed)
    sets = random_sets(source)
    monkeypatch.setattr(expansion, "_memory", expansion._Memory())
    monkeypatch.setattr(expansion, "_GENERATION_BYTES", generation_bytes)
    for digest in filter(lambda _: source.random() < 0.7, sets):
        top, links = Link("evidence", "r", "s", digest), below(sets, digest)
        ids = sorted({link.id for link in links if link.relation == "member"})
        monkeypatch.setattr(expansion, "MAX_EXPANSION_LINKS", len(links) - 1)
        for expand in (members_of, member_ids_of):
            with pytest.raises(InputError, match="links"):
                expand(top, lambda link: sets[link.id])
        monkeypatch.setattr(expansion, "MAX_EXPANSION_LINKS", len(links))
        assert sorted(members_of(top, lambda link: sets[link.id])) == ids
        assert member_ids_of(top, lambda link: sets[link.id]).split() == ids


def test_a_growing_context_reads_each_set_once():
    source, sets, read, last = random.Random(), {}, [], []
    for _ in range(50):
        top = Link("subset", "r", "s", source.randbytes(32))
        sets[top.id], last = [*last, Link("member", "r", "e", source.randbytes(32))], [top]
        assert member_ids_of(top, lambda link: read.append(link.id) or sets[link.id]).size == len(sets)
    assert read == list(sets)


def test_a_decision_binds_each_record_once_however_it_is_cited(ledger):
    agent = ledger.run("r").agent("a")
    with ledger.batch():
        seen = [agent.evidence(number) for number in range(50)]
        small, large = agent.group(seen[:3]), agent.group(seen[2:49])
        ways = [seen, [small, large, seen[49]], [seen[49], large, seen[7], small]]
        decisions = [agent.decide("d", evidence=way) for way in ways]
    assert len({ledger.get(each).decision_evidence_binding_hash for each in decisions}) == 1


@pytest.mark.parametrize("method", ["expand", "expanded_ids"])
def test_an_expansion_past_the_limit_is_refused_before_the_remaining_links_are_followed(ledger, monkeypatch, method):
    agent = ledger.run("r").agent("a")
    with ledger.batch():
        decision = agent.decide("d", evidence=[agent.group(map(agent.evidence, "abc")) for _ in range(3)])
    record = decision.entry.record
    record = replace(record, links=(*record.links, Link("evidence", "r", "nowhere", bytes(32))))
    monkeypatch.setattr("ledger.records.view.MAX_EXPANSION", 5)
    with pytest.raises(InputError, match="more than 5 records"):
        getattr(ledger._engine.view(), method)(record, "evidence")
