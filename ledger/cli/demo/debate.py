"""Three agents argue about an appeal, and an auditor reads the argument from the proof."""

from pathlib import Path
from typing import Any

from ledger.api.ledger import Ledger
from ledger.cli.argument import contradiction_line
from ledger.cli.output import say
from ledger.integrations.swarm.tracer import SwarmTracer
from ledger.verified.verify_proof import verify_proof

TITLE = "Trace a debate: who objected, and was the objection answered?"

# Agent, id, act, relationship, what it responds to, thesis.
_SCRIPT = [
    ("advocate", "grant", "assert", "none", [], "Grant the appeal"),
    ("advocate", "income", "assert", "supports", ["grant"], "Income has risen by a third"),
    ("skeptic", "probation", "challenge", "contradicts", ["grant"], "The new job is still on probation"),
    ("skeptic", "payslip", "challenge", "contradicts", ["income"], "One payslip shows no trend"),
    ("chair", "terms", "synthesise", "synthesises", ["income", "probation"], "Grant it once probation ends"),
]


def tell(ledger: Ledger, folder: Path) -> None:
    tracer = SwarmTracer(ledger, "appeal-5120")
    payslip = tracer.run.agent("advocate").evidence("October pay: 4,550", name="october", source="payslips")
    script = iter(_SCRIPT)

    @tracer.wrap_executor
    def speak(agent: str, trigger: dict[str, Any], messages: list[Any]) -> dict[str, Any]:
        fields = ("agent", "id", "act", "relationship", "responding_to", "thesis")
        message: dict[str, Any] = dict(zip(fields, next(script), strict=True))
        return {**message, "derived_from": [payslip] if message["id"] == "income" else []}

    messages = [{"id": "task", "agent": "clerk", "content": "Should the appeal on loan 5120 be granted?"}]
    for agent, *_ in _SCRIPT:
        messages.append(speak(agent, messages[0], messages))
    tracer.run.agent("chair").decide("Grant from January", name="ruling", derived_from=["terms"], outcome=True)
    tracer.finalize("the chair ruled", ["advocate", "skeptic", "chair"])

    path = folder / "appeal.proof"
    ledger.prove(tracer.run).save(path)
    trace = verify_proof(path, key=ledger.verifier_key).argument(tracer.run.name)
    say(f"   From {path.name} alone:")
    for line in (*trace.digest(), *map(contradiction_line, trace.find_contradictions())):
        say(f"     {line}")
    say(f"   The ruling rests, through the argument, on: {', '.join(e.name for e in trace.zoom('ruling').evidence)}.")
