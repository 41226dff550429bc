"""What a question gives, and the texts that its answer reads."""

import io
from contextlib import suppress

import msgspec

from fuzz.targets.support import dump, sample, target
from ledger import (
    InputError,
    Ledger,
)
from ledger.api.file_references import check_file, file_reference
from ledger.report.viewer import Viewer
from ledger.util.durations import parse_duration, time_ago


def parsed(data, shape):
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError):
        raise InputError("no input can be made of it") from None


@target(InputError)
def references(folder):
    """An input is a record's content. It may match a file only if it has that file's size and digest."""
    ledger, true = Ledger.create(folder / "audit"), file_reference(io.BytesIO(b"file"), "s3://bucket/file")

    def check(data):
        content = parsed(data, object)
        record = ledger.run().agent("clerk").evidence(content)
        found = check_file(ledger, io.BytesIO(b"file"), run=record.run)
        assert not found or (content["size"], content["sha256"].lower()) == (4, true["sha256"])
        assert check_file(ledger, io.BytesIO(b"file"), record=record).matches == found.matches
        return found.as_json()

    return [dump(true)], check


@target(InputError)
def texts(folder):
    """An input is a source, an answer, another agent's version of it, and a value to follow."""
    ledger = Ledger.create(folder / "audit")

    def check(data):
        source, answer, version, value = parsed(data, tuple[object, object, object, str])
        with (run := ledger.run()).batch():
            said = run.agent("analyst").propose(answer, derived_from=[run.agent("clerk").evidence(source)])
            decision = run.agent("reviewer").decide(version, derived_from=[said])
        ledger.trace(run).as_json(), ledger.blame(decision).as_json(), ledger.credit(decision).as_json()
        Viewer(ledger, "token").page({"run": run.name})
        return ledger.trace(run, value=value).as_json() and ledger.impact(run=run, grep=value).as_json()

    facts = "3 May 2026 (2026-05-03), ada@example.com paid 18,300.50 CHF, or 12%, for A-4711 at https://x.invalid/a. "
    chinese = "客户在2026年5月3日支付了18300元。订单号是A-4711。"
    return [
        dump([{"rows": [facts, 18300.5]}, text * 2, f"{text}\nDecline. {text}", "18300.5"]) for text in (facts, chinese)
    ], check


@target(InputError)
def viewer_queries(folder):
    viewer = Viewer(sample(folder), "token")
    filters = {"name": "lo", "subject": "customer-88", "agent": "analyst", "where": "a=1", "after": "2026-01-01"}
    seeds = [{}, {"run": "loan", "at": "9"}, {"q": "score", "skip": "1"}, {"history": "1"}, {**filters, "start": "1"}]
    return list(map(dump, seeds)), lambda data: viewer.page(parsed(data, dict[str, str]))


@target(InputError)
def durations(_):
    def check(data):
        with suppress(InputError):
            time_ago(data.decode(errors="replace"))
        assert parse_duration(data.decode(errors="replace"), "a limit") > 0
        return True

    return [b"90d", b"1.5h", b"6mo", b"2y", b"10"], check


@target(InputError)
def pkcs11_uris(_):
    """Only the URI is read: no module is loaded."""
    from ledger.engine.keys.pkcs11 import _parse

    seed = b"pkcs11:token=log;id=%01?module-path=hsm.so&pin-value=1234"
    return [seed], lambda data: _parse(data.decode(errors="replace"))
