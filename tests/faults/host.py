"""What a host program does to a ledger: it raises exceptions anywhere, closes it under load, and forks.

The tests run a few rounds of each. `python -m tests.faults.host` runs thousands, on a folder and on PostgreSQL.
"""

import faulthandler
import itertools
import os
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import ledger as package
from ledger import InputError, Ledger

PATIENCE = 120  # seconds, after which a call is taken to hang
_PACKAGE = str(Path(package.__file__).parent)


class TimeLimit(TimeoutError):
    """What a time limit's signal handler raises. Unlike KeyboardInterrupt, `except OSError` catches it."""


class Interrupter:
    """Lists the calls, lines and returns that this thread runs in the package, and raises `error` at point `at`."""

    def __init__(self, at=None, error=KeyboardInterrupt):
        self.at, self.error, self.points, self.fired = at, error, {}, False

    def _pass(self, frame, event):
        place = (frame.f_code.co_filename, frame.f_lineno, event)
        count = self.points[place] = self.points.get(place, 0) + 1
        if (place, count) == self.at and not self.fired:
            self.fired = True
            raise self.error

    def _trace(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_code.co_name == "<module>":
            return None
        self._pass(frame, event)
        return self._trace

    def _profile(self, frame, event, function):
        if event.startswith("c_") and frame.f_code.co_filename.startswith(_PACKAGE):
            self._pass(frame, f"{event} {function.__name__}")

    def run(self, call):
        """Return the exception if it came out. It is kept, with its frames, as it is while a program handles it."""
        sys.settrace(self._trace)
        sys.setprofile(self._profile)
        try:
            call()
        except self.error as error:
            return error
        finally:
            sys.settrace(None)
            sys.setprofile(None)

    def first_and_last_passes(self):
        return sorted({(place, count) for place, passes in self.points.items() for count in (1, passes)}, key=str)


def on_another_thread(call):
    """A lock that was left behind may well let its own thread through."""
    outcome = []
    thread = threading.Thread(target=lambda: outcome.append(call()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert outcome, "it hangs" if thread.is_alive() else "it failed"
    return outcome[0]


class Writer:
    """Records numbered texts in one run, and remembers those that were acknowledged."""

    def __init__(self, run, acknowledged):
        self.run, self.acknowledged, self._numbers = run, acknowledged, itertools.count()

    def record(self, ledger, size=20, count=1):
        names = [str(next(self._numbers)) for _ in range(count)]
        agent = ledger.run(self.run).agent("a")
        with ledger.batch():
            for name in names:
                agent.evidence(f"text {self.run} {name}.".ljust(size), name=name)
        self.acknowledged.extend((self.run, name) for name in names)


def check(address, acknowledged):
    with Ledger.open(address) as ledger:
        Writer(os.urandom(4).hex(), []).record(ledger)
        verified = ledger.verify(ledger.verifier_key, cores=1)
        for run, name in acknowledged:
            assert verified.get(name, run=run).content.startswith(f"text {run} {name}.")


@contextmanager
def background_writers(ledger, acknowledged, sizes):
    """Threads that record until the block ends or the ledger is closed. No other error may reach them."""
    stop = threading.Event()

    def write(size):
        writer = Writer(os.urandom(4).hex(), acknowledged)
        try:
            while not stop.is_set():
                writer.record(ledger, size)
                assert ledger.get("0", run=writer.run).content.startswith("text")
                time.sleep(size / 30e6)
        except InputError as error:
            assert "closed" in str(error)

    with ThreadPoolExecutor(max(1, len(sizes))) as pool:
        writing = [pool.submit(write, size) for size in sizes]
        try:
            yield
        finally:
            stop.set()
        for each in writing:
            each.result(PATIENCE)


def interrupt(ledger, call, error, seconds):
    """Repeat `call` until a real signal raises `error` in it."""

    def raise_error(*_):
        raise error

    previous = signal.signal(signal.SIGALRM, raise_error)
    try:
        with suppress(error):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while signal.getitimer(signal.ITIMER_REAL)[0]:  # a finaliser may swallow the exception
                call(ledger)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def interrupts(address, rounds, seed):
    """Signals at random moments of small, large and batched writes, half of the time beside other writers."""
    chance, acknowledged = random.Random(seed), []
    writer = Writer("main", acknowledged)

    def record(ledger):
        writer.record(ledger, *chance.choice([(20, 1)] * 8 + [(20, 70), (300_000, 1)]))

    with Ledger.create(address) as ledger:
        for sizes in ([], [20, 20]):
            with background_writers(ledger, acknowledged, sizes):
                for _ in range(rounds // 2):
                    interrupt(ledger, record, chance.choice([KeyboardInterrupt, TimeLimit]), chance.uniform(1e-5, 0.01))
                    writer.record(ledger)
    check(address, acknowledged)


def closes(address, rounds, seed):
    """The ledger is closed under load, and the program at once opens files, which take its descriptors' numbers."""
    chance, acknowledged = random.Random(seed), []
    Ledger.create(address).close()
    for _ in range(rounds):
        ledger = Ledger.open(address)
        with background_writers(ledger, acknowledged, [20, 20, 20, chance.choice([20, 300_000])]):
            time.sleep(chance.uniform(0, 0.02))
            ledger.close()
            own = [tempfile.TemporaryFile() for _ in range(8)]  # noqa: SIM115
        for file in own:
            with file:
                assert file.read() == b""
    check(address, acknowledged)


def forks(address, rounds, seed):
    """Children are forked during other threads' commits. Some write, some close, and some only stay a while."""
    chance, acknowledged = random.Random(seed), []
    with Ledger.create(address) as ledger, background_writers(ledger, acknowledged, [20, 300_000]):
        for number in range(rounds):
            writes, closes_it = chance.random() < 0.8, chance.random() < 0.5
            time.sleep(chance.uniform(0, 0.005))
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(PATIENCE)
                try:
                    Writer(f"child-{number}", []).record(ledger) if writes else time.sleep(0.01)
                    if closes_it:
                        ledger.close()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            acknowledged += [(f"child-{number}", "0")] * writes
    check(address, acknowledged)


def main(stores):
    from tests.postgres import Server

    faulthandler.enable()
    with tempfile.TemporaryDirectory() as folder, closing(Server()) as server:
        os.environ["LEDGER_KEYS"] = f"{folder}/keys"
        for store in stores:
            for fault, rounds in ((interrupts, 5_000), (closes, 1_000), (forks, 1_000)):
                for seed in range(rounds // 100):
                    name = f"{folder}/{fault.__name__}-{seed}"
                    fault(name if store == "folder" else server.new_address(), 100, seed)
                print(f"{store}: {rounds:,} {fault.__name__}, and nothing lost, hung or damaged", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["folder", "postgres"])
