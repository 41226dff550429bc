import json
import os
import re
import subprocess
import sys

from ledger import limits
from tests.format.past_limits import CASES
from tests.support import ROOT, needs

NOT_REFUSALS = {
    "MAX_OPEN_CALLS",  # past it an adapter gives up its oldest call, which test_recorder.py covers
    "MAX_RUNS_LISTED",  # the rest are on the next page
    "MAX_SIGNER_SECONDS",  # a default time limit
    "MAX_IDLE_SECONDS",  # past it a quiet connection is closed
}
ON_A_SOCKET = {  # tests/server/test_limits.py and tests/monitor/test_monitor.py meet these on a running server
    *("MAX_HEAD_BYTES", "MAX_WAIT_SECONDS", "MAX_MONITOR_BYTES"),
    *("MAX_CONNECTIONS", "MAX_WITNESS_CONNECTIONS", "MAX_MONITOR_CONNECTIONS"),
    *("MAX_REQUEST_VALUES", "MAX_REQUEST_LEAVES", "MAX_REQUEST_RECEIPTS"),
}


def test_every_limit_has_a_case():
    stated = {name for name in vars(limits) if name.startswith("MAX_")}
    assert {limit for limit, *_ in CASES.values()} == stated - NOT_REFUSALS - ON_A_SOCKET


def test_input_past_a_limit_is_refused_by_name_in_little_memory(tmp_path):
    needs(sys.platform == "linux", "the memory cap is set from /proc")
    command = [sys.executable, "-m", "tests.format.past_limits", tmp_path]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE, check=True)
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    faults = [
        f"{name}: {outcomes.get(name, 'killed')}"
        for name, (_, stated, *_) in CASES.items()
        if not re.fullmatch(rf"refused: .{{0,400}}\b{re.escape(stated)}\b.{{0,200}}", outcomes.get(name, ""))
    ]
    assert not faults, "\n".join(faults)
