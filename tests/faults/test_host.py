import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import Ledger, StorageError, verify_path, verify_proof
from ledger.importers import import_file
from tests.faults import host
from tests.faults.host import Interrupter, TimeLimit, Writer, background_writers, on_another_thread
from tests.recording.test_concurrency import Gate
from tests.retention.helpers import all_bytes
from tests.support import ROOT, needs

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork.*:DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",  # an interrupt that fell into a finaliser
)

# How many of an operation's points are tried. LEDGER_TEST_POINTS=all tries every one, which takes about an hour.
POINTS = os.environ.get("LEDGER_TEST_POINTS")


@pytest.mark.parametrize(("fault", "rounds"), [(host.interrupts, 100), (host.closes, 15), (host.forks, 20)])
def test_the_host_does_its_worst(address, exhaustive, fault, rounds):
    fault(address, rounds if exhaustive else rounds // 2, seed=1)


OPERATIONS = {
    "small commit": lambda ledger, writer, _: writer.record(ledger),
    "large commit": lambda ledger, writer, _: writer.record(ledger, 300_000),
    "read": lambda ledger, *_: ledger.prove("0", run="main"),
    "close": lambda ledger, *_: ledger.close(),
    "compress": lambda ledger, *_: ledger.compress(level=1),
    "erase": lambda ledger, *_: ledger.erase(run="private", reason="Request", by="b"),
    "export": lambda ledger, _, folder: ledger.export(folder / "export", run="main"),
    "backup": lambda ledger, _, folder: ledger.backup(folder / "backup"),
}


def interrupted_life(address, folder, operation, interrupter):
    """Interrupt one operation. Then write again, audit and erase."""
    acknowledged = []
    writer = Writer("main", acknowledged)
    ledger = Ledger.create(address)
    writer.record(ledger)
    Writer("private", []).record(ledger)
    error = interrupter.run(lambda: operation(ledger, writer, folder))
    if operation is OPERATIONS["close"]:
        ledger.close()
        ledger = Ledger.open(address)
    writer.record(ledger)

    def go_on():
        writer.record(ledger, 300_000 if interrupter.error is TimeLimit else 20)
        ledger.erase(run="private", reason="Request", by="b")
        if operation is OPERATIONS["export"]:
            operation(ledger, writer, folder)
            assert verify_path(folder / "export", ledger.verifier_key).get("0", run="main").body == "present"
        ledger.close()
        return True

    on_another_thread(go_on)
    host.check(address, acknowledged)
    shutil.rmtree(folder / "backup", ignore_errors=True)
    assert b"text private" not in all_bytes(folder)
    return error


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_exception_at_any_point(request, address, tmp_path, name):
    in_folder = os.path.isabs(address)

    def live(interrupter):
        folder = tmp_path / "life"
        folder.mkdir()
        place = folder / "audit" if in_folder else request.getfixturevalue("postgres").new_address()
        error = interrupted_life(place, folder, OPERATIONS[name], interrupter)
        shutil.rmtree(folder)
        return error

    live(Interrupter())  # so that modules are loaded
    live(survey := Interrupter())
    chance, points = random.Random(name), survey.first_and_last_passes()
    if POINTS != "all":  # half of them where locks and files are handled
        risky = [
            point for point in points if any(part in point[0][0] for part in ("lock", "commit", "backend", "conn"))
        ]
        count = int(POINTS or (16 if in_folder else 4)) // 2
        points = chance.sample(risky, min(count, len(risky))) + chance.sample(points, min(count, len(points)))
    raised = 0
    for point in points:
        print(point)
        raised += live(Interrupter(point, chance.choice([KeyboardInterrupt, TimeLimit]))) is not None
    print(f"{name}: raised at {raised:,} of {len(points):,} points")
    assert raised > len(points) // 2


def test_a_batch_whose_exit_never_ran_takes_no_more_records(ledger):
    agent = ledger.run("r").agent("a")

    def before_exit(frame, event, _):
        if frame.f_code.co_name == "__exit__":
            raise KeyboardInterrupt

    try:
        with ledger.batch():
            agent.evidence("never acknowledged")
            sys.settrace(before_exit)
    except KeyboardInterrupt:
        agent.evidence("interrupted")
    assert [each.content for each in ledger.records(run="r")] == ["interrupted"]


class Calling(Gate):
    """A signer that does something in the middle of a commit, as a signal handler may."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def sign(self, message):
        self.action()
        return self.signer.sign(message)


def test_a_write_inside_a_write_is_refused(ledger):
    run = ledger.run("r")
    with pytest.raises(StorageError, match="in the middle of another"):
        run.agent("a", key=Calling(lambda: run.agent("b").evidence("inner"))).evidence("outer")
    assert run.agent("b").evidence("next").index == 1


def test_a_close_inside_a_write_waits_for_it(ledger, address):
    ledger.run("r").agent("a", key=Calling(ledger.close)).evidence("lands", name="e")
    for thread in threading.enumerate():
        if thread.name == "ledger-close":
            thread.join()
    with pytest.raises(ValueError, match="closed"):
        ledger.run("r").agent("b").evidence("refused")
    with Ledger.open(address) as again:
        assert again.get("e", run="r").content == "lands"


def test_the_programs_own_timeout_stays_a_timeout(ledger):
    def time_out():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        ledger.run("r").agent("a", key=Calling(time_out)).evidence("x")


def test_a_child_forked_within_a_long_commit_writes_after_it(ledger):
    gate, agent = Gate(), ledger.run("r").agent("a")

    def long_commit():
        with ledger.batch():
            for number in range(1_100):
                agent.evidence(f"{number:400}")
            ledger.run("r").agent("gate", key=gate).evidence("x")

    with ThreadPoolExecutor(1) as pool:
        committed = pool.submit(long_commit)
        assert gate.entered.wait(60)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                os._exit(agent.evidence("child").index < 1_100)
            finally:
                os._exit(2)
        gate.release.set()
        committed.result()
    assert os.waitpid(child, 0)[1] == 0
    assert ledger.verify(ledger.verifier_key).bodies == {"present": 1_102}


@pytest.mark.folder
def test_a_second_container_with_the_same_process_id_is_told_so(address):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", sys.executable, "-c"]
    possible = shutil.which("unshare") and subprocess.run([*container, ""], capture_output=True).returncode == 0
    needs(possible, "containers need Linux with user namespaces")
    Ledger.create(address).close()
    program = "import sys, ledger; opened = ledger.Ledger.open(sys.argv[1]); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen([*container, program, address], **pipes) as first:
        first.stdout.readline()
        error = subprocess.Popen([*container, program, address], **pipes).communicate()[1].splitlines()[-1]
    assert "another container" in error
    assert "disk" not in error


def test_real_transcripts_are_imported_and_proved_under_all_of_it(address, data, tmp_path):
    chance, acknowledged, runs = random.Random(2), [], []
    files = sorted((data / "transcripts").rglob("*.json"))
    files = files if POINTS == "all" else chance.sample(files, 8)
    Ledger.create(address).close()
    for number, file in enumerate(files):

        def load(ledger, name=f"run-{number}", file=file):
            return import_file(ledger, file, name=name)

        ledger = Ledger.open(address)
        with background_writers(ledger, acknowledged, [20, 300_000]):
            host.interrupt(ledger, load, KeyboardInterrupt, chance.uniform(1e-4, 0.03))
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    os._exit(not load(ledger).runs)
                finally:
                    os._exit(2)
            runs += load(ledger).runs
            assert os.waitpid(child, 0)[1] == 0
            ledger.close()
    host.check(address, acknowledged)
    with Ledger.create(tmp_path / "clean") as clean:
        for number, file in enumerate(files):
            import_file(clean, file, name=f"run-{number}")
        with Ledger.open(address) as ledger:
            for run in runs:
                proved = verify_proof(bytes(ledger.prove(run=run)), ledger.verifier_key).records(run=run)
                texts = [(each.kind, each.agent, each.content) for each in proved]
                assert texts == [(each.kind, each.agent, each.content) for each in clean.records(run=run)]
    assert len(runs) == len(files)


def test_a_worker_forked_inside_a_batch_commits_its_own_records(ledger):
    agent = ledger.run("r").agent("a")
    with ledger.batch():
        agent.evidence("parent")
        if (child := os.fork()) == 0:
            try:
                agent.evidence("child")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert [each.content for each in ledger.records(run="r")] == ["child", "parent"]


def test_a_run_that_began_in_an_interrupted_batch_keeps_its_subjects_and_its_continuation(ledger):
    ledger.run("case").agent("a").evidence("x")
    ledger.run("case").seal()
    with pytest.raises(KeyboardInterrupt), ledger.batch():
        run = ledger.run("appeal", subjects=["alice"], continues="case")
        raise KeyboardInterrupt
    run.agent("a").evidence("about Alice", name="e")
    assert [each.kind for each in ledger.records(subject="alice")] == ["subjects", "continuation", "evidence"]


def test_a_signal_handler_can_wait_for_another_writer(ledger):
    agent, finished = ledger.run("r").agent("a"), []
    on_another_thread(lambda: agent.evidence("worker"))
    previous = signal.signal(signal.SIGUSR1, lambda *_: finished.append(pool.submit(agent.evidence, "last").result(60)))
    with ThreadPoolExecutor(1) as pool:
        signalling = Calling(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1))
        ledger.run("r").agent("b", key=signalling).evidence("main")
    signal.signal(signal.SIGUSR1, previous)
    assert [each.content for each in ledger.records(run="r")] == ["worker", "main", "last"]
    assert len(finished) == 1
