"""The forgeries of tests/verify/test_warnings.py, where the auditor has a monitor.

One that breaks a rule gets no statement. One that keeps the rules is told of by the complete proof.
"""

from contextlib import closing

import pytest

from ledger import InputError, Trust, verify_proof
from ledger.lineage.caveats import Code
from ledger.records.kinds.argument import Message
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.reasoning import Decision
from ledger.records.kinds.retention import Erasure, Hold
from ledger.records.kinds.run import Continuation
from ledger.records.roots import RunTrees
from ledger.server.monitor import Monitor
from tests.forge import link
from tests.monitor.helpers import complete, request
from tests.verify.test_forgeries import by, forge  # noqa: F401
from tests.verify.test_warnings import COMMANDS, codes, row_of, run  # noqa: F401


def second_verdict(log):
    log.seal("r")
    log.add(Decision(UNSET_HASH, **by(name="verdict")), "Approve")


def second_name(log):
    log.add(Decision(UNSET_HASH, **by(name="e1")), "Approve")


def second_seal(log):
    log.seal("r")
    log.seal("r")


def seal_without_the_dissent(log):
    trees = RunTrees(log.view.run_entries("r"))
    log.add(Message(act="challenge", **by("critic", name="dissent")), "No")
    log.sign()
    log.seal("r", records=3, steps=1, records_root=trees.records_root, attribution_dag_hash=trees.attribution_dag_hash)


def erasure_under_a_hold(log, target=None):
    target = target or log.e1
    log.add(Hold("r", v=1, name=Hold.prefix("r") + "1"), "In court")
    log.add(Erasure(((target.index, target.index + 1),), v=1, name=Erasure.prefix("") + "1"), "why")


def erasure_in_a_held_runs_continuation(log):
    log.add(Continuation(v=1, run="later", name="@continues", links=(link("continues", log.seal("r")),)))
    erasure_under_a_hold(log, log.add(Message(**by(run="later", name="m")), "text"))


@pytest.mark.parametrize(
    ("forgery", "cause"),
    [
        (second_verdict, "is sealed"),
        (second_name, "already used"),
        (second_seal, "already used"),
        (seal_without_the_dissent, "its records does not match"),
        (erasure_under_a_hold, "legal hold"),
        (erasure_in_a_held_runs_continuation, "legal hold"),
    ],
)
def test_a_forgery_that_an_ordinary_proof_could_hide_gets_no_statement(forge, tmp_path, forgery, cause):  # noqa: F811
    forgery(forge)
    forge.sign()
    with closing(Monitor(tmp_path, forge.key)) as monitor:
        status, reason = monitor.add_leaves(request(forge))
    assert status == 410 and cause in reason.decode()


def test_a_run_that_leaves_nothing_open_gives_no_warning_in_any_answer(ledger, monitor, run):  # noqa: F811
    run.seal()
    proved = complete(ledger, monitor, run)
    assert [command for command, ask in COMMANDS.items() if ask(proved).warnings] == []
    assert proved.argument(run).complete and row_of(proved)["objections"] == "none"


def test_a_decoy_does_not_answer_for_evidence_of_another_run(ledger, monitor):
    evidence, own = ledger.run("intake").agent("clerk").evidence("x", name="origin"), ledger.run("r")
    own.mark_outcome(own.agent("judge").decide("No", name="d", evidence=[evidence]), name="origin")
    with pytest.raises(InputError, match="more than one record"):
        complete(ledger, monitor, own).dispute("d", "origin", run=own)


def test_a_marked_outcome_says_what_it_replaced(ledger, monitor, run):  # noqa: F811
    draft = run.agent("judge").decide("Stop", name="draft", exemption="exploratory")
    run.mark_outcome(draft)
    outcome = complete(ledger, monitor, run).outcome(run)
    assert (outcome.word, [each.name for each in outcome.replaced]) == ("operator", ["d"])


def test_the_proof_of_a_withdrawn_decision_is_still_not_the_run(ledger, monitor, run):  # noqa: F811
    run.agent("judge").decide("Stop", name="d2", outcome=True)
    run.seal()
    proved = complete(ledger, monitor, "d", run="r")
    assert (row_of(proved)["scope"], row_of(proved)["outcome"]) == ("part of the run", "")
    assert Code.MISSING_RECORDS in codes(proved.outcome(run)) & codes(proved.attribution(run))


@pytest.mark.parametrize("continues", ["r", None])
def test_a_rebuttal_in_another_run_is_named(ledger, monitor, run, continues):  # noqa: F811
    run.seal()
    critic = ledger.run("later", continues=continues).agent("critic")
    critic.message("It is not", act="challenge", relationship="contradicts", responding_to=[ledger.get("m", run=run)])
    proved = complete(ledger, monitor, run)
    assert set(ledger.argument(run).warnings) < set(proved.argument(run).warnings)
    assert not proved.argument(run).complete and row_of(proved)["objections"] == "not known"


def test_a_malformed_body_which_no_monitor_sees_still_counts_as_lost(ledger, monitor, monkeypatch):
    judge = ledger.run("r").agent("judge")
    with monkeypatch.context() as patched:
        patched.setattr("ledger.recording.agent.pack_body", lambda *_, **__: b"\x01garbage\n")
        evidence = judge.evidence("Tests")
    judge.decide("Ship", evidence=[evidence])
    proved = complete(ledger, monitor, run="r")
    assert "MALFORMED" in proved.summary and proved.lineage("r").verdict == "LINEAGE_LOST"


def test_without_discourse_it_is_still_not_known_whether_anyone_objected(ledger, monitor):
    ledger.run("r").agent("a").message("You are wrong")
    assert codes(complete(ledger, monitor, run="r").argument("r")) == {Code.NO_DISCOURSE}


def test_a_trust_does_not_drop_the_monitor(ledger, monitor, run):  # noqa: F811
    with pytest.raises(InputError, match="monitor"):
        verify_proof(ledger.prove(run), Trust(ledger.verifier_key), monitor=monitor.key)
