import pytest

from ledger import Agent, AsyncAgent, InputError


def test_a_pair_of_texts_is_a_run_and_a_name_or_two_names(ledger):
    other = ledger.run("other").agent("a").evidence("x", name="e")
    agent = ledger.run("r").agent("a")
    first, second = agent.evidence("y", name="e"), agent.evidence("z", name="f")

    def cited(pair):
        return [each.id for each in ledger.get(agent.propose("s", derived_from=pair)).linked("derived_from")]

    assert cited(("other", "e")) == [other.id]
    assert cited(("e", "f")) == [first.id, second.id]
    agent.evidence("w", name="other")
    with pytest.raises(InputError, match="two names, or a run and a name"):
        cited(("other", "e"))
    assert cited([("other", "e")]) == [other.id]


def test_erasing_by_a_pair_takes_that_one_record(ledger):
    agent = ledger.run("r").agent("a")
    gone, kept = agent.evidence("x", name="e"), agent.evidence("y", name="f")
    ledger.erase(("r", "e"), reason="Request")
    assert [ledger.get(each).body for each in (gone, kept)] == ["erased", "present"]


def test_agents_are_instances_of_their_classes(ledger):
    assert isinstance(ledger.run().agent("a"), Agent)
    assert isinstance(ledger.aio.run().agent("a"), AsyncAgent)
