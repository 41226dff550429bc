import asyncio
import inspect
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from graphlib import TopologicalSorter
from importlib import import_module
from typing import get_args

import grimp
import pytest

import ledger as package
from ledger import AsyncClient, AsyncLedger, Client, InputError, Ledger, SwarmTracer
from ledger.lineage.recorded import RelationName
from ledger.records.codec import KINDS
from tests.support import ROOT, record_loan

# A user's program. mypy must refuse exactly the lines that say so.
PROGRAM = """
from ledger import AsyncClient, AsyncLedger, Client, Ledger, SwarmTracer, verify_proof
from ledger import Ledgr  # refused
from ledger.integrations.functions import Scope, evidence
from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.integrations.openai_agents import LedgerHooks
from ledger.integrations.otel import LedgerSpanProcessor

def cite(ledger: Ledger, handler: LedgerCallbackHandler) -> None:
    if decision := handler.latest_decision():
        ledger.get(decision)
    ledger.prove(handler)  # refused

def adapt(ledger: Ledger, client: Client) -> None:
    LedgerCallbackHandler(ledger.aio), LedgerHooks(client), LedgerSpanProcessor(ledger.run("r")).install()
    LedgerCallbackHandler("audit")  # refused
    LedgerHooks("audit")  # refused
    LedgerSpanProcessor("audit")  # refused
    LedgerHooks(ledger, keep_opne=True)  # refused
    with Scope(ledger.run("r").agent("a")) as scope:
        evidence(len, source="counter")(4)  # refused
        scope.decide("No", outcom=True)  # refused

def debate(ledger: Ledger) -> list[str]:
    tracer = SwarmTracer(ledger, "swarm")
    SwarmTracer("audit", "swarm")  # refused
    tracer.record_message("No", id=1, agent="a", act="challenge")
    tracer.record_message("No", relationshp="contradicts")  # refused
    tracer.find_contradiction()  # refused
    tracer.first_claim(42)  # refused
    wrong: str = tracer.sealed  # refused
    return [each.name for each in [*tracer.messages, *tracer.trace_lineage("m")]]

async def main(ledger: Ledger) -> str:
    ledger.hold("r", reason="asked")
    ledger.hold(42, reason="asked")  # refused
    verify_proof("p", "k", max_age="1d")
    verify_proof("p", "k", max_aeg="1d")  # refused
    AsyncLedger.open("audit", redonly=True)  # refused
    async with AsyncLedger.open("audit", readonly=True) as opened, AsyncClient.connect("u", key="k") as client:
        await opened.no_such_method()  # refused
        await opened.prove(run="r", withold=True)  # refused
        await client.prove(run="r", withold=True)  # refused
        await client.erase(run="r", reason="asked")  # refused
        wrong: int = await opened.agent_key("a")  # refused
        handle = await opened.run("r").agent("a").evidence("x")
        (await client.prove(handle)).save("p")
        found = await opened.get(handle)
        found.linked("evidense")  # refused
        found.contnet  # refused
        sure: str = found.confidence  # refused
        return found.action if found.kind == "edit" else found.name
"""


def test_a_users_type_checker_refuses_mistakes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    refused = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
    assert set(map(int, re.findall(r":(\d+): error", said))) == refused, said


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_twins_have_every_call():
    assert public(Ledger) - {"aio"} <= public(AsyncLedger)
    assert public(Client) - {"aio"} <= public(AsyncClient)


def test_a_tracer_answers_every_question_of_a_trace(ledger):
    tracer = SwarmTracer(ledger, "swarm")
    tracer.record_message("Ship it", id="m", agent="a")
    assert public(tracer.trace) <= public(tracer)
    assert (tracer.digest(), tracer.sealed) == (tracer.trace.digest(), False)


def test_every_public_name_says_what_it_is():
    adapters = [
        import_module(f"ledger.integrations.{name}") for name in ("functions", "langchain", "openai_agents", "otel")
    ]
    named = {name: getattr(module, name) for module in (package, *adapters) for name in module.__all__}
    for name, value in list(named.items()):
        own = [each for each in getattr(value, "__mro__", ()) if each.__module__.startswith("ledger")]
        members = {member: inspect.getattr_static(value, member) for each in own for member in vars(each)}
        calls = (property, classmethod, staticmethod, type(public))
        named |= {f"{name}.{m}": getattr(value, m) for m in public(value) if isinstance(members.get(m), calls)}
    assert not " ".join(name for name, value in named.items() if not inspect.getdoc(value))


def look_at(answer, depth=3):
    """Ask for every public attribute of an answer, and of its parts."""
    if isinstance(answer, Sequence) and not isinstance(answer, str | bytes):
        for part in answer[:2]:
            look_at(part, depth)
    if depth and type(answer).__module__.startswith("ledger.lineage."):
        for name in public(answer):
            look_at(getattr(answer, name, None), depth - 1)


def test_the_awaitable_ledger_reads_nothing_on_the_loop(ledger, address, monkeypatch):
    loan, key, on_loop = record_loan(ledger), ledger.verifier_key, []
    debate = ledger.run("debate")
    with debate.batch():
        claim = debate.agent("a").message("Lend", act="assert", derived_from=[loan.score])
        for number in range(300):  # more than a block of `PackedRecords`
            debate.agent("b").message(f"No {number}", trigger=claim, act="challenge", relationship="contradicts")
    ledger.quarantine(loan.score, reason="Stale")
    backend = type(ledger._engine.backend)

    def watched(real):
        def call(*arguments):
            on_loop.append(threading.current_thread() is threading.main_thread())
            assert not on_loop[-1]
            return real(*arguments)

        return call

    async def main():
        async with AsyncLedger.open(address, readonly=True) as reader:
            size = reader.size
            assert (await reader.get(loan.score)).content == "Credit score 612"
            assert (await reader.outcome(loan.run)).content == "Decline"
            assert "Risk is high" in [each.content for each in (await reader.blame(loan.decision)).records]
            assert (await reader.records(kind="evidence"))[1].content == {"income": 41000}
            for call in (reader.impact, reader.blame, reader.trace, reader.get_argument_chain, reader.impact_analysis):
                look_at(await call(loan.score if call == reader.impact else claim))
            for call in (reader.argument, reader.attribution, reader.lineage, reader.find_contradictions):
                look_at(await call("debate"))
            look_at([await reader.dispute(loan.decision, loan.score), await reader.quarantines()])
            assert "No 0" in [each.content for each in (await reader.impact(loan.score)).records]
            rotated = await ledger.aio.rotate_key()
            assert (ledger.aio.verifier_key, ledger.aio.size, reader.verifier_key) == (rotated.key, size + 1, key)
            await reader.refresh()
            assert (reader.verifier_key, reader.checkpoint) == (rotated.key, ledger.aio.checkpoint)

    with monkeypatch.context() as patch:
        for name in ("refresh", "get", "get_many", "scan", "read_bodies"):
            patch.setattr(backend, name, watched(getattr(backend, name)))
        asyncio.run(main())
    assert set(on_loop) == {False}


def test_a_run_stands_wherever_its_name_does(ledger, tmp_path):
    run = record_loan(ledger).run
    assert bytes(ledger.prove(run=run)) == bytes(ledger.prove(run)) == bytes(ledger.prove(run="loan"))
    assert ledger.receipt("score", run=run).verify(ledger.verifier_key).name == "score"
    assert ledger.export(tmp_path / "export", run=run).withheld == 0
    assert ledger.quarantine("score", run=run, reason="Stale").kind == "quarantine"
    assert ledger.lift_quarantine("score", run=run, reason="Checked")


def test_a_misspelt_relation_is_not_taken_for_one_without_links(ledger):
    decision = ledger.get(record_loan(ledger).decision)
    assert set(get_args(RelationName)) == {relation for kind in KINDS for relation in kind.RELATIONS}
    assert decision.linked("trigger") == []
    with pytest.raises(InputError, match="unknown relation 'evidense'"):
        decision.linked("evidense")


def test_an_earlier_checkpoint_needs_its_signature(ledger):
    verified = ledger.verify(ledger.verifier_key)
    assert ledger.verify(ledger.verifier_key, since=verified.signed_checkpoint).count == 0
    with pytest.raises(InputError, match="signed_checkpoint"):
        ledger.verify(ledger.verifier_key, since=verified.checkpoint)


def test_no_modules_import_each_other_in_a_circle():
    imports = grimp.build_graph("ledger", cache_dir=None)  # with those for types, and those inside functions
    graph = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules}
    assert len(list(TopologicalSorter(graph).static_order())) > 100
