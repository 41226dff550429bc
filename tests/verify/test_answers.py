"""Fine points of what the guards, a dispute and an outcome say."""

import pytest

from ledger import InputError, LineagePolicy, NotFoundError
from ledger.lineage.preservation.guard import judge, judge_part
from ledger.records.body import commitment
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.reasoning import Decision, Evidence
from tests.attribution.test_guard import rederived, unattributed
from tests.forge import Forge, link
from tests.retention.helpers import proved
from tests.support import record_loan


def warns(answer, words):
    return any(words in each for each in answer.warnings)


def test_an_outcome_that_the_operator_marked_says_so(ledger):
    run = ledger.run("r")
    run.mark_outcome(run.agent("a").decide("Go"))
    assert [each.code for each in ledger.outcome("r").warnings] == ["marked_outcome"]


def test_no_outcome_is_given_of_an_unknown_run_or_from_a_history(ledger):
    loan = record_loan(ledger)
    with pytest.raises(NotFoundError):
        ledger.outcome("lean")
    with pytest.raises(InputError, match="does not hold what its records rest on"):
        proved(ledger, loan.edit, history=True).outcome("loan")


class TestDispute:
    def cited(self, ledger, name, *runs):
        return [ledger.run(run).agent("a").evidence("x", name=name) for run in runs]

    def test_a_name_in_two_other_runs_is_ambiguous(self, ledger):
        decision = ledger.run("r").agent("a").decide("Go", evidence=self.cited(ledger, "e", "one", "two"))
        with pytest.raises(InputError, match="more than one record"):
            ledger.dispute(decision, "e")

    def test_an_id_is_not_taken_for_a_name_in_another_run(self, ledger):
        decision = ledger.run("r").agent("a").decide("Go", evidence=self.cited(ledger, "ab" * 32, "other"))
        with pytest.raises(InputError, match="more than one record"):
            ledger.dispute(decision, "ab" * 32)

    def test_an_id_goes_before_a_name_in_the_same_run(self, ledger):
        (real,) = self.cited(ledger, "e", "other")
        decision = ledger.run("r").agent("a").decide("Go", evidence=[real, *self.cited(ledger, real.id, "r")])
        assert ledger.dispute(decision, real.id).path[-1].id == real.id

    def test_three_names_are_no_reference(self, ledger):
        record_loan(ledger)
        with pytest.raises(InputError, match="names no record"):
            ledger.get(("loan", "score", "income"))

    def test_a_pair_is_a_run_and_a_name_unless_both_are_names_here(self, ledger):
        (meant,), _ = self.cited(ledger, "e", "other"), self.cited(ledger, "other", "r")
        decision = ledger.run("r").agent("a").decide("Go", evidence=("other", "e"))
        assert [each.id for each in ledger.get(decision).linked("evidence")] == [meant.id]


class TestAttribution:
    def test_the_note_lists_just_the_quarantines_that_do_not_halt(self, ledger):
        loan = record_loan(ledger)
        assert ledger.attribution("loan").notes == []
        for record in (loan.unused, loan.score):
            ledger.quarantine(record, reason="Wrong")
        assert ledger.attribution("loan").notes == ["In quarantine, but corrected, abandoned or unused: 'unused'."]

    def test_one_agent_is_called_one(self, ledger):
        ledger.run("r").agent("a").propose("x")
        assert ledger.attribution("r").directive == "PROCEED: one agent made every contribution."

    def test_an_unattributed_step_makes_it_partial(self, ledger):
        assert ledger.attribution(unattributed(ledger)[0]).verdict == "PARTIAL_ATTRIBUTION"

    def test_a_rederivation_is_the_operators_word(self, ledger):
        assert warns(ledger.attribution(rederived(ledger)[0]), "had no unnamed part in the original")

    def test_a_rederivation_that_may_rest_on_a_quarantined_document_does_not_count(self, ledger):
        ledger.run("old").agent("a").evidence("Poison", source="kb/water.pdf")
        ledger.quarantine(source="kb/water.pdf", reason="Poisoned")
        run, end = unattributed(ledger)
        checker = ledger.run("check").agent("z")
        unread = checker.evidence("Perhaps a copy")
        ledger.declare_rederived(end, checker.propose("It is 42", derived_from=[unread]))
        assert ledger.attribution(run).proceed
        ledger.erase(unread, reason="Request")
        manifest = ledger.attribution(run)
        assert not manifest.proceed and "it may rest on a quarantined document" in manifest.notes[0]


class TestLineage:
    RECEIPTS, SIZES = "each receipt matches all the records", "The sizes in the receipts"

    def test_a_run_is_judged_alone(self, ledger):
        record_loan(ledger)
        record_loan(ledger, "other")
        assert ledger.lineage("loan").bodies["present"] * 2 == ledger.lineage().bodies["present"]

    def test_a_ledgers_own_files_are_the_operators_word(self, ledger):
        record_loan(ledger)
        assert warns(ledger.lineage(), "It takes an audit with the log's key")

    def test_a_part_says_that_the_rest_was_not_judged(self, ledger):
        record_loan(ledger)
        assert warns(judge_part(ledger._engine.view(), range(3), []), "older segments were not read")

    def test_receipts_are_doubted_only_where_there_are_some(self, ledger):
        record_loan(ledger)
        assert not warns(proved(ledger, run="loan").lineage(), self.RECEIPTS)
        ledger.compress(level=1)
        assert warns(proved(ledger, run="loan").lineage(), self.RECEIPTS)
        assert warns(ledger.lineage(), self.SIZES) and not warns(ledger.lineage(), self.RECEIPTS)

    def test_gaps_and_withheld_texts_are_named(self, ledger):
        agent = ledger.run("r").agent("a")
        agent.decide("Go", derived_from=[agent.gap("lost")])
        manifest = proved(ledger, run="r", withhold=True).lineage()
        assert warns(manifest, "What the gaps (1) stand for") and warns(manifest, "may no longer exist")

    def test_only_a_lax_policy_proceeds_without_the_texts(self, ledger):
        record_loan(ledger)
        bare = proved(ledger, run="loan", withhold=True)
        assert not bare.lineage().proceed
        assert bare.lineage(policy=LineagePolicy(require_lineage_preservation=False)).proceed

    @pytest.mark.parametrize("stored", ["altered", "malformed"])
    def test_a_text_that_cannot_be_read_is_not_said_to_be_pruned(self, stored):
        forge = Forge()
        evidence = Evidence(v=1, run="r", name="e", agent="a", body=commitment(junk := bytes(60)))
        entry = forge.add(evidence)
        forge.view.bodies[entry.index] = junk if stored == "malformed" else junk + b"!"
        forge.add(Decision(UNSET_HASH, v=1, run="r", name="d", agent="a", links=(link("evidence", entry),)), "Go")
        assert judge(forge.view, None).directive.startswith("HALT: Text is damaged or pruned that is needed by")


@pytest.mark.parametrize(
    ("agent", "name", "may_be_a_span"), [(None, "0" * 16, True), ("a", "0" * 16, False), (None, "step", False)]
)
def test_only_the_proof_of_an_imported_span_warns_that_others_may_have_come_late(ledger, agent, name, may_be_a_span):
    record = ledger.run("r").agent(agent).propose("x", name=name)
    assert warns(proved(ledger, record).blame(record), "This record is an imported span") == may_be_a_span


@pytest.mark.parametrize("is_used", [False, True])
def test_a_mention_of_a_quarantined_source_matters_only_if_it_was_used(ledger, is_used):
    ledger.run("old").agent("a").evidence("Poison", source="s3://kb/water.pdf")
    ledger.quarantine(source="s3://kb/water.pdf", reason="Poisoned")
    agent = ledger.run("r").agent("a")
    mention = agent.evidence("The customer asked whether s3://kb/water.pdf is still in force.")
    agent.decide("Go", evidence=[mention] * is_used, outcome=True)
    assert warns(ledger.attribution("r"), "Texts that mention the source") == is_used
