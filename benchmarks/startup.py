"""`ledger verify` on one decision's proof, as a whole process, against importing the three libraries that it needs."""

import subprocess
import sys

from benchmarks.harness import Row, duration, medians, texts, timed
from ledger import Ledger
from ledger.server.witness import WitnessServer

COMMAND = "from ledger.cli import main; main()"  # what the installed script does
BASELINE = "import cryptography, msgspec, click"


def process(*arguments):
    return lambda: timed(lambda: subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True))


def rows(folder):
    with Ledger.create(folder / "ledger") as ledger:
        run, key = ledger.run("run"), ledger.verifier_key
        evidence = [run.agent("analyst").evidence(text) for text in texts(10)]
        decision = run.agent("reviewer").decide("Decline", evidence=evidence)
        run.seal()
        ledger.prove(decision).save(folder / "plain")
        with WitnessServer(folder / "witness", key, name="witness") as witness:
            ledger.anchor(witness.policy)
            (folder / "policy").write_text(witness.policy)
        ledger.prove(decision).save(folder / "witnessed")
    baseline, *ours = medians(
        process(BASELINE),
        process(COMMAND, "verify", folder / "plain", "--key", key),
        process(COMMAND, "verify", folder / "witnessed", "--policy", folder / "policy"),
        rounds=31,
    )
    against = f"Python, cryptography, msgspec and click: {duration(baseline)}"
    for how, seconds in zip(("with the log's key", "with a witness policy"), ours, strict=True):
        work = f"`ledger verify` on one decision's proof, {how}"
        yield Row(work, duration(seconds), against, seconds / baseline, 2, at_most=True)
