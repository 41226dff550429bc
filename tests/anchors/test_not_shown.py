"""A verification says all that it does not show, and raises no doubt that it has settled."""

import json

import pytest
from msgspec.structs import replace

from ledger import Ledger, verify_proof
from ledger.importers import import_file
from ledger.server.monitor import MonitorServer
from ledger.verified.result import Verified
from tests.anchors.helpers import serving
from tests.support import record_loan

DOUBTS = {
    "truth": "That the runtime recorded all",
    "earlier": "That the log extends one you saw",
    "latest": "That this is the latest state",
    "time": "When any record was made",
    "keys": "whose they are is the operator's word",
    "importer": "is the importer's word",
    "idle pin": "the keys that you pinned signed no record",
    "unsealed": "with no seal had ended",
    "receipt": "that takes a proof file",
    "history": "What the revisions derive from",
    "wording": "The wording of",
    "destroyed": "`ledger scrub` finishes that",
    "mark": "a mark is the operator's word",
    "shown": "That the decision relied on its evidence",
    "inferred": "That the agents declared these links",
    "old files": "That the old files are still whole",
    "old statement": "it is older than your cache",
    "no monitor key": "you gave no --monitor key",
    "resting": "The texts and authors of what rests on",
    "after monitor": "or kept from the monitor until then",
    "not cosigned": "no quorum has cosigned them",
    "how long before": "How long before that",
    "no clock": "no independent clock has seen them",
}
USUAL = {"truth", "earlier", "latest", "time", "keys"}
MONITORED = USUAL - {"latest"} | {"after monitor"}


def doubts(verified):
    return {name for name, words in DOUBTS.items() if any(words in each for each in verified.not_shown)}


def codes(verified):
    return {each.code for each in verified.warnings}


def proved(ledger, *subject, trust=(), **options):
    return verify_proof(ledger.prove(*subject, **options), ledger.verifier_key, **dict(trust))


@pytest.fixture
def monitor(ledger, tmp_path):
    with MonitorServer(tmp_path / "monitor", ledger.verifier_key) as server:
        yield server


def test_of_a_log(ledger, tmp_path):
    loan, key = record_loan(ledger, seal=False), ledger.verifier_key
    assert doubts(ledger.verify(key, cache=tmp_path / "cache")) == USUAL | {"unsealed"}
    loan.run.mark_outcome(loan.decision)
    loan.run.seal()
    assert doubts(ledger.verify(key, cache=tmp_path / "cache")) == USUAL - {"earlier"} | {"mark", "old files"}
    ledger.erase(loan.unused, reason="Request")
    verified = ledger.verify(key, since=ledger.checkpoint)
    assert doubts(verified) == USUAL - {"earlier"} | {"mark", "wording"}
    assert doubts(Verified(replace(verified._findings, is_destroying=True))) - doubts(verified) == {"destroyed"}


def test_of_each_kind_of_proof(ledger):
    loan, key = record_loan(ledger), ledger.verifier_key
    ledger.run("other").agent("idle").evidence("x")
    pins = {"pins": {"idle": ledger.agent_key("idle")}}
    assert doubts(proved(ledger, loan.decision)) == USUAL
    assert doubts(proved(ledger, loan.decision, trust=pins)) == USUAL | {"idle pin"}
    assert doubts(proved(ledger, loan.edit, history=True)) == USUAL | {"history"}
    assert doubts(verify_proof(bytes(loan.score.receipt), key, **pins)) == USUAL - {"keys"} | {"receipt"}


def test_of_an_imported_decision(ledger, tmp_path):
    (path := tmp_path / "chat.json").write_text(json.dumps([{"role": r, "content": r} for r in ("user", "assistant")]))
    (run,) = import_file(ledger, path).runs
    assert {"inferred_links", "shown_evidence"} <= codes(ledger.attribution(run))
    assert doubts(proved(ledger, ledger.outcome(run))) - {"mark"} == USUAL - {"keys"} | {
        "importer",
        "shown",
        "inferred",
    }


def test_under_a_monitor(ledger, monitor):
    loan, trust = record_loan(ledger), {"monitor": monitor.key}
    ledger.run("appeal").agent("a").propose("Look again", derived_from=[loan.score])
    ledger.run("appeal").seal()
    ledger.anchor(monitor=monitor.url)
    assert doubts(proved(ledger, run="appeal", other_runs=True, trust=trust)) == MONITORED
    assert doubts(proved(ledger, run="loan", trust=trust)) - {"wording"} == MONITORED | {"resting"}
    assert doubts(proved(ledger, run="appeal", other_runs=True)) == USUAL | {"no monitor key"}
    assert doubts(ledger.verify(ledger.verifier_key)) == USUAL


def test_only_a_monitor_makes_up_for_a_seal_and_only_of_a_whole_run(ledger, monitor):
    loan, trust = record_loan(ledger, seal=False), {"monitor": monitor.key}
    notice = ledger.hold("loan")
    assert "no_seal" not in codes(proved(ledger, notice))  # it is in no run
    ledger.anchor(monitor=monitor.url)
    assert "no_seal" in codes(proved(ledger, run="loan"))
    assert "no_seal" in codes(proved(ledger, loan.step, trust=trust))
    assert "no_seal" not in codes(proved(ledger, run="loan", trust=trust))


def test_the_cache_of_a_longer_log_tells_of_no_later_records(ledger, monitor, tmp_path):
    with Ledger.create(tmp_path / "other") as other:
        record_loan(other)
        other.verify(other.verifier_key, cache=tmp_path / "cache")
    ledger.run("r").agent("a").evidence("x")
    ledger.anchor(monitor=monitor.url)
    assert not proved(ledger, run="r", trust={"monitor": monitor.key, "cache": tmp_path / "cache"}).warnings


def test_under_a_witness(ledger, witness):
    record_loan(ledger)
    dated = USUAL - {"latest", "time"} | {"how long before"}
    ledger.anchor(witness.policy)
    verified = ledger.verify(policy=witness.policy)
    assert (doubts(verified), codes(verified)) == (dated, set())
    record_loan(ledger, "later")
    verified = ledger.verify(policy=witness.policy, allow_unwitnessed=True)
    assert (doubts(verified), codes(verified)) == (dated | {"not cosigned", "no clock"}, {"unwitnessed"})


def test_a_stamped_record_needs_no_clock_for_later_ones(ledger, authority):
    loan = record_loan(ledger)
    with serving(authority.answer) as url:
        ledger.anchor(tsa=url, time_roots=authority.root)
    record_loan(ledger, "later")
    verified = proved(ledger, loan.decision, trust={"time_roots": authority.root})
    assert doubts(verified) == USUAL - {"time"} | {"how long before"}
