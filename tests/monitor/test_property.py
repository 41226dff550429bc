"""The property of tests/verify/test_omissions.py under a monitor: the warnings that excused a difference are gone.

The logs are random, with every kind of notice. The operator leaves out each part of each proof in turn.
"""

import os
from collections import Counter

import pytest
from msgspec.structs import replace

from ledger import InputError, Ledger, VerificationError, verify_proof
from ledger.lineage.caveats import Code
from ledger.records.graph import continued
from ledger.records.kinds.retention import holds_in_force
from ledger.server.monitor import MonitorServer
from ledger.verify.statement import Statement
from tests.format.second_monitor import index_root, verify_complete
from tests.format.second_verifier import Refused
from tests.monitor.helpers import Story, anchor, view_of, without
from tests.verify.test_omissions import QUESTIONS, ids

LOGS = int(os.environ.get("LEDGER_TEST_LOGS", "4"))
OF_THE_LOG = {"runs", "holds", "erasures", "quarantines"}  # lists that a proof of one run never has whole
OMISSIONS = {Code.MISSING_RECORDS, Code.MISSING_NOTICES, Code.MISSING_DEPENDANTS, Code.UNCHECKED_RULES}
EXACT = {
    "attribution": ("", lambda s, run, _: s.attribution(run), lambda a: (a.manifest_digest, a.directive), set()),
    "preserved": ("", lambda s, run, _: s.lineage(run), lambda a: (a.manifest_digest, a.proceed), set()),
    "judged": ("decision", lambda s, run, name: s.attribution(run, record=name), lambda a: a.directive, set()),
}


def compare(proved, whole, seen):
    """Every answer on a proved run is the log's. Only one that follows citations into other runs may warn."""
    for run in proved.runs():
        held = list(proved.records(run=run))
        is_proved = (proved.scope, proved.run) == ("run", run)
        for question, (kind, ask, essence, excuses) in (QUESTIONS | EXACT).items():
            for name in [each.name for each in held if each.kind == kind] if kind else [None]:
                try:
                    answer = ask(proved, run, name)
                except InputError:
                    assert not is_proved
                    continue
                codes = {each.code for each in getattr(answer, "warnings", ())}
                is_exact = is_proved and question not in OF_THE_LOG
                if is_exact:
                    assert codes & OMISSIONS <= {Code.MISSING_DEPENDANTS}
                    assert not codes & OMISSIONS or proved._findings.view.vouched.resting
                if essence(answer) == essence(ask(whole, run, name)):
                    seen["same", question] += 1
                elif getattr(answer, "directive", "").startswith("WAIT: only an audit"):
                    assert Code.MISSING_DEPENDANTS in codes
                elif is_exact:
                    assert question == "impact" and Code.MISSING_DEPENDANTS in codes, (question, run, name)
                else:
                    assert codes & (excuses or OMISSIONS), (question, run, name)
    log, run = whole._findings.view, proved.run
    reaching = [
        each
        for held in holds_in_force(log)
        if run in continued(log, [held])
        for each in whole.holds()
        if each.of_run == held
    ]
    assert set(ids(reaching)) <= set(ids(proved.holds()))
    assert proved.records(run=run).continued_in == whole.records(run=run).continued_in


def cut_down(ledger, proof):
    """Yield the proof less one record, one leaf, one slot or one filing, and whether that was a record."""
    part, view = proof.completeness, view_of(ledger)
    for each in (*proof.records, *part.beside):
        if view.at(each.index).record.name:
            yield without(ledger, proof, {each.index})
    for at, slot in enumerate(part.opened):
        others = part.opened[:at], part.opened[at + 1 :]
        for chain in ("notices", "continuations", "citations"):
            filed = getattr(slot, chain)
            for position, _ in filed[-1:] if isinstance(filed, list) else ():
                shorter = [*others[0], replace(slot, **{chain: filed[:-1]}), *others[1]]
                yield without(ledger, replace(proof, completeness=replace(part, opened=shorter)), {position})


@pytest.mark.parametrize("seed", range(LOGS))
def test_an_answer_from_a_complete_proof_is_the_logs_and_nothing_can_be_left_out(tmp_path, seed):
    seen = Counter()
    with Ledger.create(tmp_path / "audit") as ledger, MonitorServer(tmp_path / "m", ledger.verifier_key) as monitor:
        key, story = ledger.verifier_key, Story(ledger, seed)
        for _ in range(4):  # so that the monitor, the operator's index and the cache each go on from a kept state
            story.go_on(22)
            anchor(ledger, monitor)
            resumed = ledger.verify(key, monitor=monitor.key, cache=tmp_path / "cache")
        whole = ledger.verify(key, monitor=monitor.key)
        assert resumed.checked < whole.checked and resumed.bodies == whole.bodies
        decisions = list(whole.records(kind="decision"))[:3]
        proofs = [ledger.prove(run=run, other_runs=True) for run in whole.runs()]
        proofs += [ledger.prove(each.name, run=each.run, other_runs=True) for each in decisions]
        stated = Statement.open(proofs[0].annex.statements[0].statement.encode())[0]
        assert stated.index_root == index_root(ledger.origin, [each.leaf for each in view_of(ledger).entries()])
        for proof in proofs:
            proved = verify_proof(proof, key, monitor=monitor.key)
            assert len(verify_complete(bytes(proof), key, monitor.key)) == proved.count
            compare(proved, resumed, seen)
        for proof in story.random.sample(proofs, 3):
            for forged in cut_down(ledger, proof):
                with pytest.raises(VerificationError):
                    verify_proof(forged, key, monitor=monitor.key)
                with pytest.raises(Refused):
                    verify_complete(bytes(forged), key, monitor.key)
                seen["refused"] += 1
    assert seen["refused"] > 20 and seen["same", "attribution"] > 3
