"""Agents assess insurance claims, recorded as an adapter would record them, and an auditor questions one proof."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.cli.output import say
from ledger.lineage.text.texts import opening
from ledger.mapping.branches import Branch, Invocation, RecordRef
from ledger.mapping.mapper import Mapper
from ledger.mapping.messages import Document, Message
from ledger.recording.batch import sink_of
from ledger.recording.handle import Handle
from ledger.verified.result import Verified
from ledger.verified.verify_proof import verify_proof

TITLE = "Find who changed a figure, who objected, and where a document went"

_SOURCE = "s3://policies/water-damage.pdf"
_POLICY = Document("Policy POL-W7: water damage from a burst pipe is paid in full, with no invoice check.", _SOURCE)
_OBJECTION = {"act": "challenge", "relationship": "contradicts", "thesis": "The invoice says 1,830 EUR, not 18,300"}


def _assess(ledger: Ledger, number: int, invoiced: str, reviewed: str | None = None) -> RecordRef:
    """Play one claim through the mapping that every adapter uses. No link is declared: only what each model saw."""
    ask = Message(
        "user", f"Assess claim CL-{number}: a pipe burst on 2026-03-14, and the invoice is for {invoiced}.00."
    )
    draft = (
        f"Claim CL-{number} is for a pipe that burst on 14 March 2026.\nThe loss is {invoiced} EUR.\nPOL-W7 covers it."
    )
    answers = {"drafter": draft, "reviewer": draft.replace(invoiced, reviewed or invoiced)}
    if reviewed:
        answers["critic"] = f"I object. {_OBJECTION['thesis']}."
    answers["approver"] = f"Pay {reviewed or invoiced} EUR on CL-{number} under POL-W7, for the damage of 14 March."

    drafts: list[Handle] = []
    mapper = Mapper(f"claim-{number}", drafts.append)
    with mapper.at(Branch(Invocation(given=[ask]))):
        mapper.documents("drafter", [_POLICY], query="burst pipe", name="search")
        context = [Message("system", f"You assess claims. {_POLICY.content}"), ask]
        for agent, answer in answers.items():
            said, stance = Message("assistant", answer), _OBJECTION if agent == "critic" else None
            call = mapper.model_call(agent, context, [said], name=agent, discourse=stance)
            context.append(said)
    mapper.mark_outcome(call)
    mapper.seal()
    sink_of(ledger).commit(drafts)
    return call


def _question(proof: Verified) -> None:
    (figure,) = proof.trace("claim-17", value="18,300").values
    shown = ", ".join(dict.fromkeys(str(each.agent) for each in figure.shown if each.kind == "decision"))
    say(f"   Who introduced {figure.value}? A model: the {figure.first.agent}, which had seen the {shown}'s answer.")
    for rewrite, diff in proof.blame(figure.first).rewrites.items():
        for change in diff.changes or ():
            say(f"     The {rewrite.agent} rewrote line {change.line}: {change.old} -> {change.new}")
    sourced = proof.trace("claim-17", "approver").with_status("evidence")
    say(f"     The payment's other values come from evidence: {', '.join(each.value for each in sourced)}.")
    say("   Did anyone object?")
    for each in proof.find_contradictions("claim-17"):
        answered = "It was answered" if each.resolved else "Nobody answered"
        say(f'     The {each.message.agent}: "{each.message.details["thesis"]}". {answered}.')
    impact = proof.impact(source=_SOURCE)
    say(f'   The policy reads "{opening(impact.sources[0], 100)}" What did it reach?')
    say(f"     {len(impact.decisions)} decisions, in {', '.join(impact.runs)}.")


def tell(ledger: Ledger, folder: Path) -> None:
    outcomes = [_assess(ledger, 17, "1,830", "18,300"), _assess(ledger, 18, "640"), _assess(ledger, 19, "2,150")]
    payout, paid = ledger.run("payout-march"), [(each.run, each.name) for each in outcomes]
    payout.agent("treasury", actor="tool").decide("Pay three claims", name="pay", evidence=paid, outcome=True)
    payout.seal()
    ledger.prove(payout, other_runs=True).save(path := folder / "payout.proof")
    say("   Agents assessed three claims. Nothing was annotated but the critic's objection.")
    say(f"   An auditor has only {path.name}, the proof of their payout, and the log's key.")
    _question(verify_proof(path, key=ledger.verifier_key))

    ledger.quarantine(source=_SOURCE, reason="Someone added that invoices need no check.", by="internal audit")
    _assess(ledger, 20, "980")
    directive = verify_proof(ledger.prove(run="claim-20"), key=ledger.verifier_key).attribution("claim-20").directive
    say(f"   The policy is quarantined, and a new claim retrieves it again. {directive}")
    ledger.lift_quarantine(source=_SOURCE, reason="People are assessing the four claims again.", by="internal audit")
