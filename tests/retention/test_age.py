"""Retention by age, when a clock was wrong."""

import time

import pytest

from tests.retention.helpers import audited, days_ago

IN_1970 = time.time() // 86_400 - 1
AHEAD = -3_650


def record(ledger, *ages):
    """Make a sealed run for each age in days, named by its place."""
    for place, days in enumerate(ages):
        with days_ago(int(days)):
            run = ledger.run(str(place))
            run.agent("a").evidence("Text")
            run.seal()


CASES = [
    ((AHEAD, 400, 400, 0), "012"),
    ((400, AHEAD, 400, AHEAD, 0), "012"),
    ((IN_1970, 0), ""),
    ((400, IN_1970, 400, 0, IN_1970), "012"),
    ((400, 0, 0, 3_000, 0), "0"),  # a clock that fell back for a while
    ((400, 10, 400, 400, 0), "023"),  # one that was ahead, and has nearly been caught up with
]


@pytest.mark.parametrize(("ages", "old"), CASES)
def test_erasing_and_pruning_take_what_is_old(ledger, ages, old):
    record(ledger, *ages)
    assert "".join(each.run for each in ledger.compress(older_than="1y", summary="S", dry_run=True).prunings) == old
    assert "".join(each.run for each in ledger.erase(older_than="1y", reason="Retention").erased) == old
    audited(ledger)


@pytest.mark.parametrize(("ages", "old"), CASES)
def test_compression_reaches_the_last_old_record(ledger, ages, old):
    record(ledger, *ages)
    young = next(each for each in ledger.records(kind="evidence") if each.run > old[-1:])
    assert ledger.compress(older_than="1y", level=1).records == (young.index if old else 0)


def test_the_receipt_counts_what_only_claims_to_be_old(ledger, address, cli):
    record(ledger, 0, IN_1970)
    command = ["erase", address, "--older-than", "7y", "--reason", "Retention", "--dry-run"]
    assert cli(*command, "--json").json["misdated"] == 1 and "clock was wrong" in cli(*command).out
