import time
from datetime import timedelta

import pytest

from ledger import ConflictError, Ed25519Signer, InputError, Ledger, NotFoundError
from ledger.engine import seal
from ledger.mapping.branches import Branch, Invocation
from ledger.mapping.mapper import Mapper
from ledger.mapping.messages import Message, ToolCall
from tests.support import record_loan

DAY = 86_400_000_000
ASK = Message("user", "May I?")
ANSWER = Message("assistant", "You may")
CALL = Message("assistant", None, [ToolCall("c1", "lookup", {})])


def note(ledger, run, days_ago=0, **options):
    with ledger.batch():
        ledger.run(run).agent("a").evidence("x", **options).draft.time = time.time_ns() // 1000 - days_ago * DAY


def adapted(ledger, run, answer, invocation="i1", ends=False, keys=None):
    """Record a model call as an adapter does. Spans and the first release give the invocation no id."""
    mapper = Mapper(run, (drafts := []).append, keys=keys)
    with mapper.at(Branch(Invocation(given=[ASK], id=invocation))):
        mapper.model_call("ana", [ASK], [answer], name="call")
        if ends:
            mapper.end("ana")
    ledger._engine.commit(drafts)


def test_only_what_has_gone_quiet_is_sealed(ledger, address, cli, monkeypatch):
    monkeypatch.setattr(seal, "_TOGETHER", 2)
    for run in ("old", "older", "resumed", "oldest", "sealed"):
        note(ledger, run, 9)
    ledger.run("sealed").seal()
    for run in ("resumed", "new", "new", "new"):
        note(ledger, run)
    note(ledger, "slow clock", 9)
    assert cli("seal", address, "--idle", "7d", "--dry-run", "--json").json["runs"] == ["old", "older", "oldest"]
    assert not ledger.run("old").sealed
    assert cli("seal", address, "--idle", "7d", "--json").json["runs"] == ["old", "older", "oldest"]
    assert ledger.seal(idle="7d").runs == []
    assert "idle for 7d" in ledger.verify(ledger.verifier_key).get("@seal", run="old").content
    assert ledger.seal(idle=timedelta(0)).runs == ["resumed", "new", "slow clock"]


def test_a_run_that_wakes_meanwhile_stays_open(ledger, address, monkeypatch):
    note(ledger, "wakes", 9)
    note(ledger, "sleeps", 9)
    note(ledger, "closed", 9)
    survey = seal._idle_runs

    def then_write(*arguments):
        yield from survey(*arguments)
        with Ledger.open(address) as other:
            note(other, "wakes")
            other.run("closed").seal("by its program")

    monkeypatch.setattr(seal, "_idle_runs", then_write)
    assert ledger.seal(idle="1d").runs == ["sleeps"]
    note(ledger, "wakes")
    with pytest.raises(ConflictError):
        note(ledger, "sleeps")


def test_calls_that_never_finished_become_gaps(ledger):
    own = Ed25519Signer.generate()
    adapted(ledger, "killed in a tool", CALL, keys={"ana": own})
    for run, answer, options in [
        ("killed", ANSWER, {}),
        ("ended", ANSWER, {"ends": True}),
        ("paused", CALL, {"ends": True}),
        ("traced", ANSWER, {"invocation": None}),
        ("traced to a call", CALL, {"invocation": None}),
    ]:
        adapted(ledger, run, answer, keys={"ana": own}, **options)
    note(ledger, "odd", metadata={"mapped": "question"})
    with ledger.batch():
        ledger.run("raw").agent("a").evidence('{"received":1}', name="waiting/0", metadata={"mapped": "waiting"})
    record_loan(ledger, seal=False)
    done = ledger.seal(idle="0s", mark_outcome=True)
    assert done.gaps == {"killed in a tool": 2, "killed": 1, "traced to a call": 1, "odd": 1, "raw": 1}
    assert done.outcomes == {"ended": "call", "traced": "call"}
    verified = ledger.verify(ledger.verifier_key, pins={"ana": ledger.agent_key("ana")})
    gap = next(verified.records(run="killed in a tool", kind="gap"))
    assert gap.details["metadata"]["reported"] == {"tool": "lookup", "call_id": "c1", "asked_by": "call"}
    assert verified.attribution("killed").directive != "PROCEED" and verified.outcome("ended").word == "operator"


def test_sealing_by_name(ledger, address, cli):
    adapted(ledger, "r", ANSWER, ends=True)
    with pytest.raises(NotFoundError):
        ledger.seal(["r", "absent"])
    assert cli("seal", address, "--run", "r", "--json").json["runs"] == ["r"] and ledger.outcome("r") is None
    again = cli("seal", address, "--run", "r")
    assert again.code == 0 and "Sealed before" in again.out
    for options in ({}, {"run": "r", "idle": "1d"}, {"idle": "6m"}, {"run": 4711}):
        with pytest.raises(InputError):
            ledger.seal(**options)
