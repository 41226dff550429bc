"""The second process that checks signatures can only spare the commit a check that would have passed."""

from contextlib import closing

import msgspec
import pytest

from ledger.records.codec import decode, encode
from ledger.records.kinds.signing import AgentSignature
from ledger.server.service import checker as module
from tests.server.helpers import begin, signed, until


@pytest.fixture(autouse=True)
def _send_at_once(monkeypatch):
    monkeypatch.setattr(module, "_SENT_TOGETHER", 1)


def request(origin, agent="analyst"):
    return signed(origin, lambda author: author.evidence("text"), agent)


def forged(leaf):
    return encode(msgspec.structs.replace(decode(leaf), signature=bytes(64)))


def test_only_valid_signatures_for_this_log_come_back():
    *others, valid = request("log")["leaves"]
    refused = [*others, forged(valid), request("another log")["leaves"][-1], valid[:-9], b""]
    with closing(module.Checker("log")) as checker:
        checker.offer([*refused, valid])
        until(lambda: valid in checker)
        assert not any(leaf in checker for leaf in refused)


def test_the_process_ends_with_the_service():
    with closing(module.Checker("log")) as checker:
        checker.offer([b""])
        checker._socket.close()
        assert checker.process.wait(30) == 0


@pytest.mark.parametrize("state", ["running", "killed", "not started"])
def test_a_busy_service_refuses_a_bad_signature_whatever_the_process_does(site, monkeypatch, state):
    if state == "not started":
        monkeypatch.setattr("sys.executable", "/absent")
    token, checker = site.token(agents="abc"), site.service.checker
    with closing(begin(site, token, 10)):
        until(lambda: site.service.intake.requests == 1)
        assert site.post("/v1/records", token, request(site.ledger.origin, "a")).status == 200
        assert (checker.process is None) == (state == "not started")
        if state == "killed":
            checker.process.kill()
            checker.process.wait()
        bad = request(site.ledger.origin, "b")
        bad["leaves"][-1] = forged(bad["leaves"][-1])
        for _ in range(2):
            assert "is not valid" in site.post("/v1/records", token, bad).json["error"]
        assert site.post("/v1/records", token, request(site.ledger.origin, "c")).status == 200
    assert [each.agent for each in site.audit().records(kind="evidence")] == ["a", "c"]


def test_the_commit_does_not_check_again_what_has_come_back(site, monkeypatch):
    token, checker, sent = site.token(agents=["analyst"]), site.service.checker, request(site.ledger.origin)
    checker.offer(sent["leaves"])
    until(lambda: sent["leaves"][-1] in checker)
    monkeypatch.setattr(AgentSignature, "check_signature", lambda *_: pytest.fail("it was checked again"))
    with closing(begin(site, token, 10)):
        until(lambda: site.service.intake.requests == 1)
        assert site.post("/v1/records", token, sent).status == 200
