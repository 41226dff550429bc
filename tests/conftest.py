import json
import os
import signal
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from ledger import Ledger
from ledger.cli import run as run_command
from tests.postgres import Server, programs
from tests.support import needs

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
    parser.addoption("--store", choices=["folder", "postgres"], default="folder", help="what `address` names")


def pytest_collection_modifyitems(config, items):
    if config.getoption("store") == "postgres":
        items[:] = [item for item in items if "address" in item.fixturenames and not item.get_closest_marker("folder")]


def start_postgres(*settings):
    needs(programs() and find_spec("psycopg"), "install PostgreSQL's server and psycopg")
    return closing(Server(*settings))


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server to kill, or whose files to search."""
    with start_postgres("wal_recycle=off") as server:
        yield server


@pytest.fixture
def address(request, tmp_path, monkeypatch, _no_outside_keys):
    """Where the test's ledger lives. Mark a test `folder` if it needs the ledger's files."""
    if request.config.getoption("store") == "folder":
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
