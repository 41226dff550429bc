"""Runs to report on."""

import html
import re

from ledger import make_report

MARKUP = "</script></style></title><img src=x onerror=alert(1)><script>alert(2)</script>\"'><b id=injected>&lt;"
CONTROLS = "\x1b[2J\x00\u202egnp.exe\U000e0041"


def words(source, *run, **criteria):
    return plain(make_report(source, *run, **criteria).html.decode())


def plain(page):
    """Return the text of a page, without its markup, style and script."""
    return html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", "", page, flags=re.DOTALL))


def audited(ledger):
    return ledger.verify(ledger.verifier_key)


def record_debate(ledger, name="appeal"):
    run = ledger.run(name)
    advocate, skeptic, chair = map(run.agent, ("advocate", "skeptic", "chair"))
    against = {"act": "challenge", "relationship": "contradicts"}
    with run.batch():
        payslip = advocate.evidence("October pay: 4,550", name="payslip")
        advocate.message("...", name="grant", act="assert", thesis="Grant the appeal")
        advocate.message("Income rose", name="income", trigger="grant", relationship="supports", derived_from=payslip)
        skeptic.message("Still on probation", name="probation", responding_to="grant", **against)
        skeptic.message("One payslip is no trend", name="trend", responding_to="income", **against)
        chair.message("Grant it later", name="terms", responding_to=["income", "probation"], act="synthesise")
        chair.decide("Grant from January", name="ruling", derived_from="terms", outcome=True)
    run.seal()


def record_hostile(ledger):
    """Put markup and control codes wherever an agent can write. Names cannot hold C0 codes."""
    text, name = MARKUP + CONTROLS, MARKUP + "\u202e"
    run = ledger.run(name, subjects=[text])
    agent = run.agent(name, actor="human", identity=text)
    with run.batch():
        evidence = agent.evidence({text: text}, name=name + "e", source=text, metadata={text: [text]})
        step = agent.propose(text, name=name + "s", derived_from=evidence, rejected=[text])
        edit = agent.edit(step, f"{text} and {text}", name=name + "2", reason=text)
        claim = agent.message(text, name=name + "m", act="assert", thesis=text)
        agent.message(text, name=name + "n", responding_to=claim, relationship="contradicts", thesis=text)
        agent.decide(text, name=name + "d", evidence=evidence, derived_from=edit, outcome=True)
    run.seal(text)
    ledger.quarantine(step, reason=text, by=text)
    return name


def record_long(ledger, records):
    """Twenty agents: evidence, steps, edits and a debate, with a decision that binds evidence from all over the run."""
    run = ledger.run("long")
    agents = [run.agent(f"agent-{number}") for number in range(20)]
    evidence, steps, said = [], [], []
    with run.batch():
        for number in range(records // 4):
            agent, text = agents[number % 20], f"Finding {number}. " + "The reading is within its limits. " * 10
            evidence.append(agent.evidence(text, name=f"e{number}"))
            step = agent.propose(text, derived_from=[evidence[-1], *steps])
            steps = [agents[number % 7].edit(step, text + "Checked.")]
            stance = "contradicts" if number % 5 == 1 else "supports"
            said = [agent.message(text, responding_to=said, relationship=stance)]
        agents[0].decide("Go ahead", name="verdict", evidence=evidence[::10], derived_from=steps, outcome=True)
    run.seal()
