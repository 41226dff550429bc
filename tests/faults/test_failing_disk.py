import itertools
import sys

import pytest

from ledger import Ledger, StorageError
from tests.faults.disk import OneFailure, PowerLoss, restore, watched
from tests.faults.scenarios import SCENARIOS, Story, check, reopen_and_repeat

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulated disk reads /proc")
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)


def attempt(step, *arguments):
    """Do as the docs say after a StorageError: try again."""
    try:
        return step(*arguments)
    except StorageError:
        return step(*arguments)


@each_scenario
@pytest.mark.parametrize("landed", [False, True], ids=["lost", "landed"])
@pytest.mark.parametrize("reopen", [False, True], ids=["retried", "reopened"])
def test_each_call_fails_in_turn(tmp_path, sample, scenario, landed, reopen):
    for at in sample(itertools.count(), 4, start=2 * landed + reopen):  # so each call fails in one of the four ways
        root = tmp_path / str(at)
        story, failure = Story(root), OneFailure(at, landed)
        steps = scenario(story)
        with watched(root, failure), attempt(Ledger.open, story.path) as ledger:
            try:
                for step in steps:
                    step(ledger) if reopen else attempt(step, ledger)
            except StorageError:
                assert reopen
        print("failed:", failure.failed)
        check(story.path, story.key, *story.moment())
        reopen_and_repeat(story.path, steps)
        check(story.path, story.key, *story.moment())
        if failure.failed is None:
            break
    assert at > 10


@each_scenario
def test_the_power_fails_after_each_call(tmp_path, scenario):
    root = tmp_path / "live"
    story = Story(root)
    steps = scenario(story)
    disk = PowerLoss(root, story.moment)
    with watched(root, disk), Ledger.open(story.path) as ledger:
        for step in steps:
            step(ledger)
            disk.note()
    disk.close()
    assert len(disk.images) > 5
    for number, (files, moment) in enumerate(disk.images.items()):
        after = tmp_path / str(number)
        restore(files, after)
        check(after / "audit", story.key, *moment)
        reopen_and_repeat(after / "audit", steps)
        check(after / "audit", story.key, story.texts, story.erased, moment[-1])


def test_the_simulated_power_loss_notices_a_missing_sync(tmp_path, monkeypatch):
    monkeypatch.setattr("ledger.store.local.journal.sync", lambda descriptor: None)
    with pytest.raises(LookupError, match="no run named"):
        test_the_power_fails_after_each_call(tmp_path, SCENARIOS[0])
