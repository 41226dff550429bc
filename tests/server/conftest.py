import asyncio
from types import SimpleNamespace

import pytest

from ledger.client.transport import Transport
from tests.server.helpers import serving


@pytest.fixture(autouse=True)
def _quick_stops(monkeypatch):
    """uvicorn stops in two sleeps of 0.1 s, which is longer than most of these tests take."""
    hasty = SimpleNamespace(**{**vars(asyncio), "sleep": lambda seconds: asyncio.sleep(seconds / 10)})
    monkeypatch.setattr("uvicorn.server.asyncio", hasty)


@pytest.fixture
def site(ledger, tmp_path):
    with serving(ledger, tmp_path) as running:
        yield running


@pytest.fixture
def client(site):
    with site.client() as connected:
        yield connected


@pytest.fixture
def requests(monkeypatch):
    """The paths that clients have asked for."""
    paths, exchange = [], Transport._exchange

    def noting(self, target, body):
        paths.append(target.partition("?")[0])
        return exchange(self, target, body)

    monkeypatch.setattr(Transport, "_exchange", noting)
    return paths
