"""Needs an lmdb whose locks are POSIX semaphores, as on macOS. `make semaphores` builds one and runs this."""

import subprocess
import sys

import pytest

from tests.support import ROOT

DIES_HOLDING = """
import os, signal, sys, ledger
from ledger.store.local.semaphores import _libc
semaphores = ledger.Ledger.open(sys.argv[1])._engine.backend.database._semaphores
assert _libc().sem_trywait(semaphores._handles[int(sys.argv[2])]) == 0
os.kill(os.getpid(), signal.SIGKILL)
"""

# It has a process of its own, since a read would wait for the semaphore with the GIL held.
SURVIVES = """
import subprocess, sys, ledger
with ledger.Ledger.create(sys.argv[1]) as opened:
    for then in ("opened.size", "opened.run('r').agent('a').evidence(bytes(300_000))", "subprocess.run(newcomer)"):
        assert subprocess.run([sys.executable, "-c", sys.argv[3], *sys.argv[1:3]]).returncode == -9
        newcomer = [sys.executable, "-c", "import sys, ledger; ledger.Ledger.open(sys.argv[1]).close()", sys.argv[1]]
        eval(then)
        opened.run("r").agent("a").evidence("small")
    print(dict(opened.verify(opened.verifier_key).bodies))
"""


@pytest.mark.parametrize("semaphore", ["0", "1"], ids=["readers", "writers"])
def test_survivors_and_newcomers_go_on_after_a_holder_is_killed(address, semaphore):
    command = [sys.executable, "-c", SURVIVES, address, semaphore, DIES_HOLDING]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("{'present': 4}\n", "")
