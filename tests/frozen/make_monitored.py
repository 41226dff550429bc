"""`python -m tests.frozen.make_monitored`: freezes version 2 of proofs and exports. It was run once, and is not again.

The archive holds a ledger with a statement, its monitor's folder, both with throwaway secrets, an export, a complete
proof of each run and of one decision, and the answers that the proofs gave.
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

from ledger import Ledger, verify_path
from ledger.server.monitor import MonitorServer
from tests.frozen.make import anonymous, answers, maintain, record_debate, record_reasoning

ARCHIVE = Path(__file__).with_name("monitored-2.tar.gz")


def verdicts(verified):
    """What no later version may answer otherwise from a complete proof."""
    run = verified.run
    attribution, lineage = verified.attribution(run), verified.lineage(run)
    judged = [attribution.verdict, attribution.proceed, attribution.continued_in, lineage.verdict]
    return {**answers(verified, False), "judged": judged, "size": verified.monitored.size}


def main(folder):
    os.chdir(folder)
    with Ledger.create("ledger", origin="example.com/frozen") as ledger:
        (folder / "first.vkey").write_text(key := ledger.verifier_key)
        record_reasoning(ledger)
        record_debate(ledger)
        ledger.quarantine(source="bureau", reason="Out of date")
        ledger.quarantine(agent="pro", reason="Drifted")
        maintain(ledger)
        ledger.rotate_key()
        with MonitorServer("monitor", key, name="audit.example.com/monitor") as monitor:
            assert ledger.anchor(monitor=monitor.url).complete
        ledger.export("export")
        runs = ledger.runs()
        ledger.run("later").agent("analyst").evidence("After the statement")
        for run in runs:
            ledger.prove(run=run).save(f"run-{run}.proof")
        ledger.prove("verdict", run="loan", withhold=True).save("decision.proof")
    expected = {path.name: verdicts(verify_path(path, key, monitor=monitor.key)) for path in folder.glob("*.proof")}
    (folder / "answers.json").write_text(json.dumps(expected))
    with tarfile.open(ARCHIVE, "x:gz") as archive:
        archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept:
        main(Path(kept))
