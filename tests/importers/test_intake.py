"""OTLP requests that bring a trace in parts."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger import InputError, Ledger
from ledger.importers import import_otlp
from ledger.importers.traces import intake
from ledger.importers.traces.waiting import Packer
from tests.importers.helpers import TRACE, all_text, chat, of_kind, records, request, said, shown, sid, span
from tests.importers.test_conventions import ANSWER, ASK, BLIND, CALL, FACT, LOGS, TOOL, agent

RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": FACT}]}
CHILDREN = [
    span(2, 1, chat([said("user", ASK)], CALL, None)),
    span(3, 1, TOOL),
    span(4, 1, chat([said("user", ASK), CALL, RESULT], ANSWER, None)),
]
ROOT = span(1, None, agent("desk", **{"ledger.run": "stay", "ledger.subjects": "guest-1"}))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def check_stay(ledger):
    found = records(ledger, "stay")
    assert [each.agent for each in of_kind(found, "decision")] == ["desk", "desk"] and not of_kind(found, "gap")
    assert found[sid(4)].evidence[1:] == [sid(2), sid(3)] and found[sid(1)].derived_from == [*map(sid, (2, 3, 4))]


def test_spans_are_durable_at_once_and_mapped_with_their_root_after_a_restart(address):
    with Ledger.create(address) as ledger:
        for each in CHILDREN:
            import_otlp(ledger, request(each))
        assert FACT in all_text(ledger) and not of_kind(records(ledger, TRACE), "decision")
    with Ledger.open(address) as ledger:
        assert import_otlp(ledger, request(ROOT)).runs == ["stay"]
        check_stay(ledger)
    with Ledger.open(address) as ledger:
        assert import_otlp(ledger, request(*CHILDREN)).records == 0


def test_a_root_that_comes_first_waits_for_the_rest(ledger, monkeypatch):
    for each in [ROOT, *reversed(CHILDREN[1:])]:
        import_otlp(ledger, request(each))
    assert ledger.runs() == [TRACE]
    monkeypatch.setattr(intake, "OUT_OF_ORDER", 0.01)
    import_otlp(ledger, request(CHILDREN[0]))
    eventually(lambda: "stay" in ledger.runs())
    check_stay(ledger)


def test_requests_after_the_root_do_not_go_through_all_that_waits(ledger, monkeypatch):
    monkeypatch.setattr(intake, "OUT_OF_ORDER", 600)
    import_otlp(ledger, request(ROOT))
    with monkeypatch.context() as patch:
        patch.setattr(intake, "_merged", lambda _: pytest.fail("the cost grows with the trace"))
        for each in CHILDREN * 2:
            import_otlp(ledger, request(each))
    ledger.seal("stay")
    check_stay(ledger)


def test_a_trace_whose_root_never_comes_is_mapped_by_the_next_process(address, monkeypatch):
    with Ledger.create(address) as ledger:
        import_otlp(ledger, request(*CHILDREN))
    monkeypatch.setattr(intake, "WITHOUT_ROOT", 0.01)
    with Ledger.open(address) as ledger:
        intake.intake_of(ledger._engine).resume()
        eventually(lambda: len(of_kind(records(ledger, TRACE), "decision")) == 2)
        assert [each.content for each in of_kind(records(ledger, TRACE), "gap")] == [
            f"Span {sid(1)} is not in the trace."
        ]


def test_a_late_span_keeps_its_agent_and_run_and_says_that_it_is_late(ledger):
    import_otlp(ledger, request(*CHILDREN, ROOT))
    late = span(9, 1, chat([said("user", "And room 5?")], "Free", None), startTimeUnixNano=1, endTimeUnixNano=2)
    assert import_otlp(ledger, request(late)).runs == ["stay"]
    found = records(ledger, "stay")
    assert found[sid(9)].agent == "desk" and "came after" in of_kind(found, "gap")[0].content


@pytest.mark.parametrize("logs_first", [True, False])
def test_log_records_before_or_after_their_span(ledger, logs_first):
    call = request(span(1, None, BLIND))
    sent = [*LOGS, call] if logs_first else [call, *LOGS]
    for each in sent:
        import_otlp(ledger, each)
    ledger.run(TRACE).seal()
    found = records(ledger, TRACE)
    assert (shown(found, found[sid(1)]), found[sid(1)].content) == (["Be brief", ASK], ANSWER)
    assert not of_kind(found, "gap") and not any(import_otlp(ledger, each).records for each in sent)


def test_raw_spans_are_redacted_once_and_masked(ledger):
    leaking = span(5, 1, {"http.request.header.authorization": "Bearer SECRET", "user": "room 4"})
    for each in (*CHILDREN, leaking, ROOT):
        import_otlp(ledger, request(each), redact=lambda text: text.replace("oom 4", "oom 44"))
    ledger.run("stay").seal()
    assert "SECRET" not in all_text(ledger) and "oom 444" not in all_text(ledger) and "oom 4 " not in all_text(ledger)
    assert records(ledger, "stay")[sid(4)].content == "No, room 44 is taken."


@pytest.mark.parametrize("selection", [{"run": "stay"}, {"subject": "guest-1"}])
def test_erasure_reaches_the_raw_spans(ledger, selection):
    import_otlp(ledger, request(*CHILDREN))
    import_otlp(ledger, request(ROOT))
    ledger.erase(**selection, reason="asked")
    assert import_otlp(ledger, request(*CHILDREN)).records == 0
    assert "oom 4" not in all_text(ledger)


def test_a_quarantine_of_a_raw_copy_is_refused_since_it_would_halt_nothing(ledger):
    import_otlp(ledger, request(*CHILDREN))
    import_otlp(ledger, request(ROOT))
    with pytest.raises(InputError, match="raw copy"):
        ledger.quarantine((TRACE, "waiting/1"), reason="wrong")
    ledger.quarantine(grep=FACT, reason="wrong")
    assert not ledger.attribution("stay").proceed


def test_raw_spans_grow_with_the_trace_and_not_with_its_square(ledger):
    context, sizes = [said("user", ASK)], [0]
    for number in range(2, 62):
        import_otlp(ledger, request(span(number, 1, chat(context, answer := f"Answer {number:03}"))))
        context = [*context, said("assistant", answer)]
        sizes.append(len(records(ledger, TRACE)[f"waiting/{number - 2}"].content))
    assert sizes[-1] < sizes[3] + 20


ITEMS = st.sampled_from([1, None, "a", "x" * 70, "y" * 70])
DATA = st.recursive(ITEMS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["$same", "$", "k"]), inner))


@given(st.lists(DATA, max_size=5))
def test_what_is_packed_is_unpacked(values):
    writer, reader = Packer(), Packer()
    for value in [*values, values, *values]:
        assert reader.unpack(writer.pack(value)) == value and reader.size == writer.size


def test_an_idle_run_whose_spans_wait_is_sealed_with_a_gap(address):
    named = span(2, 1, {**chat([said("user", ASK)], ANSWER), "ledger.run": "stay"})
    with Ledger.create(address) as ledger:
        ledger.run("stay").agent("desk").evidence("An earlier turn")
        import_otlp(ledger, request(named))
        for each in (*CHILDREN, span(1)):
            import_otlp(ledger, request({**each, "traceId": "cd" * 16}))
    with Ledger.open(address) as ledger:
        done = ledger.seal(idle="0s")
        assert (len(done.runs), done.gaps) == (3, {"stay": 1, TRACE: 1})
        assert import_otlp(ledger, request(span(1))).runs == ["stay+1", f"{TRACE}+1"]
