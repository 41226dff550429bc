import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import InputError, Ledger, StorageError
from ledger.errors import LossError
from ledger.integrations import committer
from ledger.integrations.committer import Begun
from ledger.integrations.recorder import Recorder
from ledger.mapping.mapper import Message
from tests.integrations.helpers import everything, mapped, shown


def chat(adapter, context, answer, run="r"):
    messages = [Message("user", text) for text in context]
    return adapter._record_event(run, lambda mapper: mapper.model_call("a", messages, [Message("assistant", answer)]))


def test_a_loss_is_logged_and_raised_and_no_seal_can_hide_it(ledger, disk, caplog):
    adapter = Recorder(ledger, "r", on_error="log")
    chat(adapter, ["one"], "1")
    disk.full = True
    assert chat(adapter, ["one", "two"], "2") is None
    assert "1 event was not recorded" in caplog.text
    with pytest.raises(LossError, match="cannot be recorded yet"):
        ledger.run("r").seal()
    disk.full = False
    ledger.run("r").seal()
    assert [gap.kind for gap in mapped(ledger, "gap")] == ["gap"]
    assert not ledger.attribution(run="r").directive.startswith("PROCEED")
    with pytest.raises(LossError, match="no space"):
        adapter.close()


def test_a_commit_that_failed_and_landed_is_not_stored_twice(ledger, monkeypatch):
    adapter, commit = Recorder(ledger, on_error="log"), ledger._engine.commit

    def lands_and_fails(handles):
        commit(handles)
        raise StorageError("the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr(ledger._engine, "commit", lands_and_fails)
        chat(adapter, ["hello"], "1")
    assert shown(ledger.get(chat(adapter, ["hello", "again"], "2"))) == ["hello", "again"]
    assert everything(ledger).count("hello") == 1
    with pytest.raises(LossError):
        adapter.flush()


def test_a_redactor_that_fails_lets_nothing_through(ledger):
    adapter = Recorder(ledger, redact=lambda text: None)
    with pytest.raises(ValueError, match="must return text"):
        chat(adapter, ["private"], "1")
    with pytest.raises(LossError):
        adapter.flush()
    assert [record.kind for record in ledger.records(run="r") if record.name] == ["gap"]


def test_a_run_goes_on_in_continuations(ledger):
    adapter = Recorder(ledger.run("r"), subjects=["ann"])
    chat(adapter, ["one"], "1")
    ledger.run("r").seal()
    assert adapter.seal().run == "r"
    late = chat(adapter, ["one"], "2")
    assert (late.run, ledger.get(late).linked("evidence")[0].run) == ("r+1", "r+1")
    assert (adapter.mark_outcome().run, adapter.seal().run) == ("r+1", "r+1")
    assert chat(Recorder(ledger), ["one"], "3").run == "r+2"
    assert {record.run for record in ledger.records(subject="ann")} == {"r", "r+1", "r+2"}


def test_a_long_conversation_grows_linearly(ledger):
    adapter, context = Recorder(ledger), []
    for turn in range(150):
        context += [f"question {turn}", f"remark {turn}"]
        last = chat(adapter, context, f"answer {turn}")
    assert shown(ledger.get(last)) == context
    assert sum(len(record.entry.record.links) for record in ledger.records()) < 8 * 150


def test_a_context_that_is_trimmed_or_shuffled_is_bound_exactly(ledger):
    adapter, said, chance = Recorder(ledger), [f"message {number}" for number in range(400)], random.Random(1)
    for start in range(0, 200, 5):
        assert shown(ledger.get(chat(adapter, said[start : start + 200], f"a{start}"))) == said[start : start + 200]
    assert sum(len(record.entry.record.links) for record in ledger.records()) < 40 * 50
    for turn in range(20):
        context = chance.sample(said, chance.choice([3, 30, 390]))
        assert sorted(shown(ledger.get(chat(adapter, context, f"b{turn}")))) == sorted(context)


def test_a_sliding_window_needs_no_set_for_each_call(ledger):
    adapter, said = Recorder(ledger), [f"message {number}" for number in range(320)]
    for start in range(0, 120, 2):
        assert shown(ledger.get(chat(adapter, said[start : start + 200], f"a{start}"))) == said[start : start + 200]
    assert len(list(ledger.records(kind="set"))) < 16 + 60 // 2  # the first call's blocks, then less than one in two


@pytest.mark.parametrize("subjects", [88, [88], ""])
def test_subjects_that_would_fail_every_write_are_refused_at_once(ledger, subjects):
    with pytest.raises(InputError, match="each subject must be text"):
        Recorder(ledger, subjects=subjects, on_error="log")


@pytest.mark.parametrize("metadata", [{"mapped": "question"}, {"mapped": "tool_result", "call_id": {}}])
def test_metadata_that_only_looks_like_an_adapters_is_named(ledger, metadata):
    ledger.run("r").agent("a").evidence("x", name="odd", metadata=metadata)
    with pytest.raises(InputError, match=r"odd.*that no adapter wrote"):
        Recorder(ledger, "r").latest_decision()


def test_threads_share_a_run_and_forgotten_runs_are_read_back(ledger, monkeypatch):
    monkeypatch.setattr(committer, "RUNS_REMEMBERED", 2)
    adapter = Recorder(ledger)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: chat(adapter, ["shared", f"own {n}"], str(n), f"r{n % 5}"), range(60)))
    assert everything(ledger).count("'shared'") == 5


def test_open_calls_are_bounded(ledger, monkeypatch):
    monkeypatch.setattr(committer, "MAX_OPEN_CALLS", 2)
    adapter = Recorder(ledger)
    for key in range(3):
        adapter._begin_call(key, Begun("r", lambda mapper, error: mapper.failure("a", error)))
    with pytest.raises(LossError, match="more than 2 calls"):
        adapter.close()
    assert (len(mapped(ledger, "failure")), len(mapped(ledger, "gap"))) == (2, 1)


@pytest.mark.parametrize("ending", ["", "ledger.close()"])
def test_what_is_unfinished_is_recorded_at_exit(ledger, address, ending):
    program = f"""
from ledger import InputError, Ledger
from ledger.integrations.committer import Begun
from ledger.integrations.recorder import Recorder
ledger = Ledger.open({address!r})
Recorder(ledger)._begin_call(1, Begun("r", lambda mapper, error: mapper.failure("a", error)))
{ending}
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
    assert "never returned" in mapped(ledger, "failure")[0].content


def test_a_thread_whose_run_could_not_be_named_gets_a_gap_later(ledger, monkeypatch):
    errors, pseudonym = [StorageError("the service is down")], ledger._engine.pseudonym

    def flaky(text):
        if errors:
            raise errors.pop()
        return pseudonym(text)

    monkeypatch.setattr(ledger._engine, "pseudonym", flaky)
    adapter = Recorder(ledger, on_error="log")
    assert adapter._enter_thread("t") != adapter.run_of("t")
    with pytest.raises(LossError, match="service is down"):
        adapter.flush()
    assert len(mapped(ledger, "gap", adapter.run_of("t"))) == 1


def test_a_default_name_depends_on_the_ledgers_secret(ledger, tmp_path):
    with Ledger.create(tmp_path / "other", origin=ledger.origin) as other:
        assert Recorder(other).run_of("ann@example.com") != Recorder(ledger).run_of("ann@example.com")


def test_a_redact_that_is_no_function_is_refused_at_once(ledger):
    with pytest.raises(InputError, match="redact must be a function"):
        Recorder(ledger, redact=["ssn"])
