"""The mapping's promises, over random programs in each live framework."""

from itertools import count, product

import agents
import pytest
from hypothesis import HealthCheck, example, given, settings

from ledger.records.graph import upstream
from tests.integrations import programs
from tests.integrations.helpers import mapped
from tests.integrations.programs import FRAMEWORKS, PROGRAMS, answer, finding, request, verdict

each_framework = pytest.mark.parametrize("drive", FRAMEWORKS)
numbers = count()


@pytest.fixture(autouse=True)
def _traced():
    agents.set_trace_processors([])  # nothing is uploaded
    agents.set_tracing_disabled(False)


def texts_behind(ledger, record):
    view = ledger._engine.view()
    return " ".join(str(body.content) for each in upstream(view, [record.entry]) if (body := view.body(each)))


@each_framework
@settings(max_examples=3, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(program=PROGRAMS)
@example(program=[["w00", "w01"], ["w10", "w11"], ["w20"]])
def test_each_answer_rests_on_just_what_it_could_have_seen(ledger, drive, program):
    with FRAMEWORKS[drive](ledger, run := f"r{next(numbers)}") as adapter:
        for case in ("ann", "bob"):
            drive(adapter, program, case)
        adapter.mark_outcome()
    calls, stage_of = (
        mapped(ledger, "model_call", run),
        {each: at for at, stage in enumerate(program) for each in stage},
    )
    for case, worker in product(("ann", "bob"), stage_of):
        [call] = [each for each in calls if each.content == answer(case, worker)]
        assert call.agent == worker
        behind = texts_behind(ledger, call)
        for other_case, other in product(("ann", "bob"), stage_of):
            could_see = other_case == case and (other == worker or stage_of[other] < stage_of[worker])
            assert (finding(other_case, other) in behind) == could_see, (worker, other)
            assert (answer(other_case, other) in behind) == could_see, (worker, other)
        assert request(case) in behind
    records = list(ledger.records(run=run))
    assert [each.content for each in records if each.kind == "evidence" and each.actor == "human"] == [
        request("ann"),
        request("bob"),
    ]
    outcome = ledger.outcome(run)
    assert verdict("bob") in str(outcome.content) and "ann" not in texts_behind(ledger, outcome)
    assert all(answer("bob", worker) in texts_behind(ledger, outcome) for worker in stage_of)
    assert ledger.attribution(run).proceed


@pytest.mark.parametrize("drive", [programs.langgraph, programs.chain])
def test_a_run_grows_with_its_length_and_commits_once_for_each_call(ledger, disk, drive):
    sizes = []
    for length in (6, 18):
        disk.threads.clear()
        drive(FRAMEWORKS[drive](ledger, f"r{length}"), [[f"w{number:02}0"] for number in range(length)], "ann")
        assert len(disk.threads) == 2 * length + 1  # a tool and a model in each stage, and the end
        records = list(ledger.records(run=f"r{length}"))
        sizes.append(sum(len(each.entry.leaf) + len(str(each.content)) for each in records))
    assert sizes[1] < 3.2 * sizes[0]
