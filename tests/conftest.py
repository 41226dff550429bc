import gc
import json
import mmap
import os
import shutil
import signal
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from ledger import Ledger
from ledger.cli import run as run_command
from ledger.verify.audit.workers import usable_cores
from tests.postgres import Server, programs
from tests.support import ROOT, needs

STORES = ["folder", "postgres"]
# On PostgreSQL, `--store both` runs every case in the first set of folders, and the first test of each file in the
# second. In the other folders it runs the first case of each test. It leaves out those with random inputs.
OF_THE_STORE = {"faults", "store"}
ABOVE_THE_STORE = {"argument", "attribution", "export", "importers", "integrations", "report", "text", "verify"}
MEMORY = "/dev/shm"

settings.register_profile("untimed", deadline=None)
settings.load_profile("untimed")
# A background job ignores Ctrl-C, and so would the commands that tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of real inputs and public test vectors."""
    folder = os.environ.get("LEDGER_TEST_DATA")
    needs(folder and Path(folder).is_dir(), "set LEDGER_TEST_DATA to the folder of shared test data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _no_outside_keys(monkeypatch):
    monkeypatch.delenv("LEDGER_KEYS", raising=False)
    monkeypatch.delenv("LEDGER_STATE", raising=False)
    monkeypatch.delenv("LEDGER_SIGNER", raising=False)


def pytest_addoption(parser):
    parser.addoption("--store", choices=[*STORES, "both"], default="folder", help="what `address` names")
    parser.addoption("--exhaustive", action="store_true", help="run whole what is otherwise sampled, on the real disk")


def pytest_configure(config):
    gc.set_threshold(50_000)  # as the command does
    if not config.getoption("exhaustive") and has_room_in_memory():
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)
        Server.parent = MEMORY


def pytest_sessionfinish(session, exitstatus):
    """Free the memory, unless a failure's files may be wanted."""
    if exitstatus == 0 and Server.parent == MEMORY and not hasattr(session.config, "workerinput"):
        shutil.rmtree(session.config._tmp_path_factory.getbasetemp(), ignore_errors=True)


def has_room_in_memory():
    """A sync costs nothing there. No test depends on one: those of power loss have a simulated disk."""
    is_usable = os.access(MEMORY, os.W_OK) and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    return is_usable and min(shutil.disk_usage(MEMORY).free, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2) > 3 << 30


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a server to stop or for a time limit."""
    return usable_cores() + 1


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("store") == "both" and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", ["folder"] if metafunc.definition.get_closest_marker("folder") else STORES)


def pytest_collection_modifyitems(config, items):
    if config.getoption("store") == "postgres":
        items[:] = [item for item in items if "store" in item.fixturenames and not item.get_closest_marker("folder")]
    elif config.getoption("store") == "both":
        later = left_for_later(items)
        if config.getoption("exhaustive"):
            items[:] = [item for item in items if item in later or "exhaustive" in item.fixturenames]
        else:
            items[:] = [item for item in items if item not in later]
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")  # they are long, and would leave one worker behind
    gc.freeze()  # or each full collection, here and in forked children, walks every framework that the tests import


def left_for_later(items):
    """Return the runs on PostgreSQL that only `--exhaustive` makes."""
    later, seen = set(), set()
    for item in items:
        area = item.path.parent.name
        if hasattr(item, "callspec") and item.callspec.params.get("store") == "postgres" and area not in OF_THE_STORE:
            group = item.path if area in ABOVE_THE_STORE else item.function
            if group in seen or hasattr(item.obj, "hypothesis"):
                later.add(item)
            else:
                seen.add(group)
    return later


@pytest.fixture
def exhaustive(request):
    """Whether a test should take its full size. Those that ask are run again by `make exhaustive`."""
    return request.config.getoption("exhaustive")


@pytest.fixture
def sample(exhaustive):
    """Thins a sweep to one case in `step`, from `start` on. With `--exhaustive` it gives every case."""
    return lambda cases, step, start=0: cases if exhaustive else islice(cases, start, None, step)


@pytest.fixture
def store(request):
    return request.config.getoption("store")


def start_postgres():
    needs(programs() and find_spec("psycopg"), "install PostgreSQL's server and psycopg")
    return closing(Server())


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server to kill, or whose files to search."""
    with start_postgres() as server:
        yield server


@pytest.fixture
def address(request, store, tmp_path, monkeypatch, _no_outside_keys):
    """Where the test's ledger lives. Mark a test `folder` if it needs the ledger's files."""
    if store == "folder":
        return str(tmp_path / "audit")
    monkeypatch.setenv("LEDGER_KEYS", str(tmp_path / "audit.keys"))
    return request.getfixturevalue("postgres").new_address()


@pytest.fixture
def ledger(address):
    with Ledger.create(address, origin="example.com/test") as opened:
        yield opened


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys):
    """Runs the `ledger` command in this process."""

    def call(*arguments):
        capsys.readouterr()
        code = run_command([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call
