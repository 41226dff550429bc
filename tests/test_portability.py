"""Auditors use Windows: proofs and exports are verified and questioned with all that it lacks hidden."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ledger import Ledger
from ledger.cli import run as run_command
from ledger.server.monitor import MonitorServer
from tests.export.helpers import fill
from tests.support import ROOT, record_loan

# As `sitecustomize`, it reaches the audit's workers too. The database is hidden as well, since no auditor needs it.
HIDE = """
import os, signal, sys

for name in "fcntl grp pwd resource syslog termios lmdb".split():
    sys.modules[name] = None
for name in '''
    fork forkpty register_at_fork O_NOFOLLOW O_DIRECTORY O_NONBLOCK O_CLOEXEC O_SYNC O_DSYNC pread pwrite fdatasync
    fchmod fchown chown getuid geteuid getgid sched_getaffinity posix_fadvise lockf mkfifo statvfs uname killpg
'''.split():
    vars(os).pop(name, None)
for name in "SIGKILL SIGBUS SIGPIPE SIGHUP SIGALRM alarm setitimer".split():
    vars(signal).pop(name, None)
os.supports_dir_fd.clear()
os.supports_fd.clear()
import subprocess
subprocess.Popen.kill = subprocess.Popen.terminate  # as on Windows


def open_no_folder(path, *arguments, real=os.open):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied", path)
    return real(path, *arguments)


os.open = open_no_folder
"""

QUESTIONS = [
    "verify {source} --report {out}/verified.html",
    "report {source} --run loan -o {out}/page.html --csv {out}/table.csv",
    "prov {source} --run loan -o {out}/prov.json",
    "log {source} --run loan --grep risk",
    "show {source} --run loan --record score",
    "dispute {source} --run loan --record verdict --evidence income",
    "attribution {source} --run loan",
    "blame {source} --run loan --record verdict",
    "impact {source} --run loan --record score",
    "credit {source} --run loan",
    "argument {source} --run loan",
    "lineage {source} --run loan",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    (folder / "sitecustomize.py").write_text(HIDE)
    with Ledger.create(folder / "ledger", origin="example.com/test") as ledger:
        fill(ledger, "bulk", 3_100)  # enough for two workers
        record_loan(ledger)
        (folder / "seen").write_text(ledger.checkpoint)
        with MonitorServer(folder / "monitor", ledger.verifier_key) as monitor:
            ledger.anchor(monitor=monitor.url)
        ledger.prove(run="loan").save(folder / "proof")
        ledger.export(folder / "export")
        return SimpleNamespace(folder=folder, key=ledger.verifier_key, checkpoint=ledger.checkpoint)


def python(files, *arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(files.folder), str(ROOT)])}
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("source", ["proof", "export"])
def test_every_command_answers_as_it_does_elsewhere(files, tmp_path, capsys, source):
    trust = ["--key", files.key, "--since", str(files.folder / "seen"), "--json"]
    lines = [[word.format(source=files.folder / source, out=tmp_path) for word in each.split()] for each in QUESTIONS]
    lines = [line + trust for line in lines]
    hidden = python(files, "-c", f"from ledger.cli import run\nfor line in {lines!r}: print(run(line), flush=True)")
    assert "Traceback" not in hidden.stderr and '"error"' not in hidden.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"verified.html", "page.html", "table.csv", "prov.json"}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    for line in lines:
        print(run_command(line), flush=True)
    assert (hidden.stdout, hidden.stderr) == tuple(capsys.readouterr())
    assert '"verified":true' in hidden.stdout


def test_python_verifies_and_reports(files, tmp_path):
    program = """
import sys
from ledger import make_report, verify_path, verify_proof
from ledger.verify.audit import workers

folder, key, out = sys.argv[1:]
workers.usable_cores = lambda: 2
workers._CAN_POLL, workers.check_chunk, start = False, None, workers._start  # so the workers must do it all
workers._start = lambda *given: [worker for worker in start(*given) if not worker.listener.join()]
for verify, name in ((verify_proof, "proof"), (verify_path, "export")):
    verified = verify(f"{folder}/{name}", key, state=f"{out}/state")
    make_report(verified).save(f"{out}/{name}.html")
    print(verified.get("score", run="loan").content)
"""
    done = python(files, "-c", program, files.folder, files.key, tmp_path)
    assert (done.stdout, done.stderr) == ("Credit score 612\n" * 2, "")
    assert sorted(os.listdir(tmp_path)) == ["export.html", "proof.html", "state"]
    assert (tmp_path / "state").read_text() == files.checkpoint


def test_an_audit_resumes_and_a_proof_is_complete(files, tmp_path):
    def verify(source):
        trust = "--key", files.key, "--monitor", files.folder / "monitor/monitor.vkey", "--cache", tmp_path / "cache"
        found = json.loads(python(files, "-m", "ledger", "verify", files.folder / source, *trust, "--json").stdout)
        return found["complete"], found["checked"] / found["records"]

    assert list(map(verify, ["export", "export", "proof"])) == [(True, 1), (True, 0), (True, 1)]


def test_the_command_keeps_its_state_and_follows_no_link(files, ledger, tmp_path):
    def verify(name):
        return python(files, "-m", "ledger", "verify", tmp_path / name, "--key", ledger.verifier_key, "--state", state)

    state = tmp_path / "state"
    for name in ("old", "new"):
        record_loan(ledger, name)
        ledger.export(tmp_path / name)
        assert verify(name).returncode == 0
    (tmp_path / "new/tile").symlink_to((tmp_path / "new/tile").rename(tmp_path / "outside"))
    for name, cause in (("old", "shrank"), ("new", "links are not followed")):
        done = verify(name)
        assert (done.returncode, cause in done.stderr, state.read_text()) == (1, True, ledger.checkpoint)


def test_the_help_is_shown_and_a_ledger_is_refused_in_plain_words(files):
    assert "Prove and verify:" in python(files, "-m", "ledger", "--help").stdout
    done = python(files, "-m", "ledger", "verify", files.folder / "ledger", "--key", files.key)
    assert (done.returncode, "needs Linux, macOS" in done.stderr) == (3, True)
