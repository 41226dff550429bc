"""Runs a program that uses a framework, against a scripted model, and checks its trace by every route."""

import os
import re
import subprocess
import sys

from ledger import Ledger
from tests.frameworks.scripted import scripted_model
from tests.importers import promises
from tests.importers.helpers import all_text
from tests.support import ROOT

ASKS = ("credit_score", {"customer": "Bob"})

# Beside the recording, the program writes its spans and log records to a file.
BEFORE = '''
import sys
from importlib import import_module
from importlib.util import find_spec

from opentelemetry import trace
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from ledger import Ledger
from ledger.integrations.otel import LedgerSpanProcessor

ledger = Ledger.create("live")
processor = LedgerSpanProcessor(ledger, "loan").install()
saved = open("trace.jsonl", "w")
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=saved)))
logs = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"
export = import_module(f"opentelemetry.sdk.{logs}.export")
import_module(f"opentelemetry.{logs}").get_logger_provider().add_log_record_processor(
    export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter(out=saved))
)


def credit_score(customer: str) -> str:
    """Look up a score.

    Args:
        customer: The customer's name.
    """
    return "The score is 612"

'''
AFTER = """
processor.mark_outcome()
processor.seal()
ledger.close()
"""


def recipe(heading):
    page = (ROOT / "docs/opentelemetry.md").read_text()
    return re.search(r"```python\n(.*?)```", page[page.index(f"### {heading}\n") :], re.DOTALL)[1]


def run(folder, program, answers):
    """Return the live ledger, once it has kept the four promises. A line `# NAME=value` sets a variable."""
    variables = dict(re.findall(r"^# ([A-Z_]+)=(\S+)$", program, re.MULTILINE))
    (folder / "program.py").write_text(BEFORE + program + AFTER)
    with scripted_model(answers) as model:
        environment = {**os.environ, **model, **variables, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, "program.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stderr
    live, signals = Ledger.open(folder / "live"), promises.signals_of(folder / "trace.jsonl")
    assert "SECRET" not in all_text(live)
    promises.check_nothing_is_dropped(live, signals)
    promises.check_no_false_independence(live)
    promises.check_no_guessed_speaker(live)
    with promises.by_file(folder, signals) as file:
        expected = promises.picture(file, without_times=True)
    assert promises.picture(live, without_times=True) == expected
    for order, settle in (("ended", 0), ("reversed", 600), (1, 600)):
        with promises.by_otlp(folder, signals, order, settle) as sent:
            assert promises.picture(sent, without_times=True) == expected
    return live


def decisions(ledger):
    return list(ledger.records(run="loan", kind="decision"))


def check_loan(ledger, agent, calls):
    """The person asked, the agent declined after `calls` model calls, and all of it is attributed."""
    made, outcome = decisions(ledger), ledger.outcome("loan")
    assert [each.agent for each in made] == [agent] * calls
    assert outcome.name == made[-1].name and "Decline" in str(outcome.content)
    [question] = [each for each in ledger.records(run="loan") if each.agent == "user"]
    assert question.content == "Assess Bob" and ledger.dispute(outcome, question).relation != "none"
    usage = ledger._engine.view().body(ledger._engine.view().lookup("loan", outcome.name)).details["metadata"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (11, 7)
    assert ledger.attribution("loan").proceed


def check_the_score_halts(ledger):
    result = next(
        each
        for each in ledger.records(run="loan", kind="evidence")
        if "The score is 612" in str(each.content) and "waiting/" not in each.name
    )
    ledger.quarantine(result, reason="The bureau was wrong")
    assert not ledger.attribution("loan").proceed
