import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import ConflictError, Ed25519Signer, InputError, Ledger, NotFoundError, VerifierKey, verify_proof
from ledger.importers import import_events
from ledger.limits import MAX_BODY_BYTES, MAX_EXPANSION, MAX_JSON_DEPTH, SIGN_EVERY
from tests.support import record_loan


def kinds(ledger):
    return [record.kind for record in ledger.records()]


@pytest.mark.parametrize(
    "content", ["", "naïve ✓\r\n\x00", b"", b"\xff\n\x00", {"b": [1, 2.5, None], "a": {"é": True}}, [], 10**30, None]
)
def test_content_comes_back_as_it_was_given(ledger, content):
    handle = ledger.run("r").agent("a").evidence(content, source="s", metadata={"k": [1]})
    for source in (ledger, verify_proof(ledger.prove(handle), ledger.verifier_key)):
        found = source.get(handle)
        assert (found.content, type(found.content)) == (content, type(content))
        assert (found.body, found.details) == ("present", {"source": "s", "metadata": {"k": [1]}})


def test_every_receipt_verifies_alone_after_closing(address):
    with Ledger.create(address) as ledger:
        agent, key = ledger.run("r").agent("a"), ledger.verifier_key
        handles = [agent.evidence(number, name=f"e{number}") for number in range(70)]
        with ledger.batch():
            handles += [agent.evidence(number) for number in range(4200)]
        handles += [agent.evidence(number, name=f"e{number}") for number in (0, 69)]
    for handle in handles[::13] + handles[-3:]:
        assert verify_proof(bytes(handle.receipt), key).get(handle).index == handle.index


def test_equal_text_gets_unrelated_commitments(ledger):
    agent = ledger.run("r").agent("a")
    assert len({agent.evidence("same").entry.record.body for _ in range(600)}) == 600


def test_no_confidence_differs_from_zero(ledger):
    agent = ledger.run("r").agent("a")
    assert [ledger.get(agent.propose("x", confidence=given)).confidence for given in (None, 0, 0.7)] == [None, 0, 0.7]


def test_a_decision_may_bind_no_evidence_and_it_shows(ledger):
    verified = verify_proof(ledger.prove(ledger.run("r").agent("a").decide("Go")), ledger.verifier_key)
    assert any("no evidence at all" in claim for claim in verified.shown)


def test_the_binding_covers_exactly_the_evidence_however_it_is_listed(ledger):
    agent = ledger.run("r").agent("a")
    one, two, three = (agent.evidence(number) for number in range(3))
    nested = agent.group([agent.group([one]), two])

    def binding(evidence):
        return ledger.get(agent.decide("d", evidence=evidence)).decision_evidence_binding_hash

    assert binding([one, two]) == binding([two, one, two]) == binding(nested) == binding([one.name, two.id])
    assert len({binding([one, two]), binding([one]), binding([one, two, three]), binding([])}) == 4


def test_long_lists_with_the_longest_names_become_sets(ledger):
    run = ledger.run('"' * 256)
    agent = run.agent("a")
    with run.batch():
        evidence = [agent.evidence(number, name=f"{number:04}".ljust(256, '"')) for number in range(700)]
        decisions = [
            agent.decide("d", name=f"d{n}", evidence=evidence[:n], derived_from=evidence[:n]) for n in (24, 700)
        ]
    assert agent.decide("d", name="d700", evidence=evidence, derived_from=evidence).id == decisions[1].id
    verified = verify_proof(ledger.prove(decisions[1]), ledger.verifier_key)
    assert [each.content for each in verified.get(decisions[1]).linked("evidence")] == list(range(700))


def test_a_binding_past_the_limit_is_refused(ledger, monkeypatch):
    monkeypatch.setattr("ledger.records.view.MAX_EXPANSION", 5)
    agent = ledger.run("r").agent("a")
    sets = [agent.group([agent.evidence(number) for number in range(3)]) for _ in range(2)]
    with pytest.raises(InputError, match="more than 5 records"):
        agent.decide("d", evidence=sets)
    assert MAX_EXPANSION == 100_000


def test_one_signature_covers_an_agent_in_a_batch(ledger):
    run = ledger.run("r")
    with run.batch():
        for number in range(100):
            run.agent("ab"[number % 2]).evidence(number)
    assert [(each.agent, each.count) for each in ledger.records(kind="agent_signature")] == [("a", 50), ("b", 50)]


def test_a_large_batch_of_many_agents_verifies(ledger):
    with ledger.batch():
        for number in range(2 * SIGN_EVERY + 5):
            last = ledger.run(f"r{number % 3}").agent(f"a{number % 700}").evidence(number)
    assert ledger.verify(ledger.verifier_key).count == ledger.size
    assert verify_proof(ledger.prove(last), ledger.verifier_key).count == 3


class TestRepeats:
    def test_a_whole_run_can_be_recorded_again(self, ledger):
        first = record_loan(ledger)
        checkpoint = ledger.checkpoint
        again = record_loan(ledger)
        assert ledger.checkpoint == checkpoint
        assert (again.decision.id, again.decision.receipt) == (first.decision.id, first.decision.receipt)

    def test_a_batch_can_mix_repeats_and_new_records(self, ledger):
        agent = ledger.run("r").agent("a")
        first = agent.evidence("x", name="e")
        with ledger.batch():
            again = agent.evidence("x", name="e")
            assert again.id == first.id
            decision = agent.decide("d", evidence=[again])
        assert ledger.get(decision).linked("evidence") == [ledger.get(first)]

    @pytest.mark.parametrize(
        "other",
        [
            lambda run: run.agent("a").propose("other", name="s", confidence=0.5),
            lambda run: run.agent("a").propose(b"x", name="s", confidence=0.5),
            lambda run: run.agent("b").propose("x", name="s", confidence=0.5),
            lambda run: run.agent("a").propose("x", name="s"),
            lambda run: run.agent("a").propose("x", name="s", confidence=0.5, rejected=["y"]),
            lambda run: run.agent("a").propose("x", name="s", confidence=0.5, derived_from="e"),
            lambda run: run.agent("a").evidence("x", name="s"),
        ],
    )
    def test_other_data_under_one_name_is_refused(self, ledger, other):
        run = ledger.run("r")
        run.agent("a").evidence("e", name="e")
        run.agent("a").propose("x", name="s", confidence=0.5)
        size = ledger.size
        with pytest.raises(ConflictError, match="'s' is already used"):
            other(run)
        assert ledger.size == size


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = []
    value += [value, value]
    return value


BAD_CALLS = {
    "unknown reference": lambda a: a.propose("x", derived_from=["nowhere"]),
    "no run named": lambda a: a.propose("x", derived_from=[("elsewhere", "e")]),
    "only earlier records": lambda a: a.propose("x", name="self", derived_from=["self"]),
    "names no record": lambda a: a.decide("x", evidence=[42]),
    "from 0 to 1, not 1.01": lambda a: a.propose("x", confidence=1.01),
    "from 0 to 1, not -0.1": lambda a: a.decide("x", confidence=-0.1),
    "from 0 to 1, not nan": lambda a: a.propose("x", confidence=math.nan),
    "from 0 to 1, not True": lambda a: a.propose("x", confidence=True),
    "from 0 to 1, not '0.5'": lambda a: a.propose("x", confidence="0.5"),
    "the limit is 256 MiB": lambda a: a.evidence(bytes(MAX_BODY_BYTES + 1)),
    "holds nan": lambda a: a.evidence({"x": [math.nan]}),
    "holds inf": lambda a: a.evidence("x", metadata={"x": math.inf}),
    "holds a bytes": lambda a: a.evidence({"x": b"1"}),
    "holds a set": lambda a: a.evidence({1}),
    "holds a object": lambda a: a.evidence(object()),
    "key that is not text": lambda a: a.evidence({1: 2}),
    "nested more than": lambda a: a.evidence(nested(MAX_JSON_DEPTH + 1)),
    "levels deep": lambda a: a.evidence(cyclic()),
    "too many digits": lambda a: a.evidence(10**5000),
    "lone surrogate": lambda a: a.evidence("\ud800"),
    "not empty": lambda a: a.evidence("x", name=""),
    "control character": lambda a: a.evidence("x", name="a\x1b[2J"),
    "longer than 256": lambda a: a.evidence("x", name="é" * 129),
    "the seal, and no other": lambda a: a.evidence("x", name="@seal"),
    "unknown action": lambda a: a.edit("s", "x", action="improve"),
    "must be one of: edit, gap, step": lambda a: a.edit("e", "x"),
    "needs a revises link": lambda a: a.edit([], "x"),
    "only revisions of one step": lambda a: a.edit(["s", "t"], "x"),
    "stay in its own run": lambda a: a.edit([("other", "s")], "x"),
    "Expected `bool`": lambda a: a.decide("x", outcome="yes"),
    "cannot be declared reverifiable": lambda a: a.decide("x", evidence="e", exemption="reverifiable"),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_input_names_the_cause_and_changes_nothing(ledger, cause):
    agent = ledger.run("r").agent("a")
    with ledger.batch():
        agent.evidence("e", name="e"), agent.propose("s", name="s"), agent.propose("t", name="t")
        ledger.run("other").agent("a").propose("s", name="s")
    checkpoint = ledger.checkpoint
    with pytest.raises(InputError, match=cause):
        BAD_CALLS[cause](agent)
    assert ledger.checkpoint == checkpoint


def test_a_handle_from_another_ledger_is_refused(ledger, tmp_path):
    with Ledger.create(tmp_path / "other") as other:
        foreign = other.run("r").agent("a").evidence("theirs", name="e")
        read = other.get(foreign)
    agent = ledger.run("r").agent("a")
    agent.evidence("ours", name="e")
    for cited in (foreign, read):
        with pytest.raises(NotFoundError, match=r"this ledger|another ledger"):
            agent.decide("d", evidence=[cited])


def test_a_sealed_run_takes_nothing_more_but_can_be_continued(ledger):
    loan = record_loan(ledger)
    with pytest.raises(ConflictError, match="sealed"):
        loan.run.agent("late").evidence("x")
    with pytest.raises(InputError, match="no records to seal"):
        ledger.run("empty").seal()
    later = ledger.run("appeal", continues="loan")
    later.mark_outcome(later.agent("judge").decide("Upheld", evidence=[loan.decision]))
    later.seal()
    verified = verify_proof(ledger.prove(later), ledger.verifier_key)
    assert verified.get("@continues", run="appeal").linked("continues")[0].run == "loan"
    assert verified.outcome("appeal").content == "Upheld"


class TestBatches:
    def test_an_exception_records_nothing(self, ledger):
        agent = ledger.run("r").agent("a")
        with pytest.raises(KeyError), ledger.batch():
            lost = agent.evidence("x")
            assert (lost.index, lost.receipt) == (None, None)
            raise KeyError
        assert ledger.size == 0
        with pytest.raises(NotFoundError, match="not committed"):
            agent.decide("d", evidence=[lost])

    def test_one_bad_record_fails_the_whole_batch(self, ledger):
        agent = ledger.run("r").agent("a")
        with pytest.raises(NotFoundError), ledger.batch():
            handles = [agent.evidence("x" * 1000) for _ in range(3000)]
            agent.decide("d", evidence=["later"])
            agent.evidence("x", name="later")
        assert (ledger.size, handles[0].index) == (0, None)
        agent.evidence("after")
        assert ledger.verify(ledger.verifier_key).bodies == {"present": 1}

    def test_ids_are_known_before_the_commit(self, ledger):
        agent = ledger.run("r").agent("a")
        with ledger.batch():
            first = agent.evidence("x")
            early = [first.id]
            with ledger.batch():
                second = agent.decide("d", evidence=[first])
                early.append(second.id)
            assert ledger.size == 0
        assert early == [each.id for each in ledger.records(run="r")]

    def test_an_inner_batch_can_fail_alone(self, ledger):
        agent = ledger.run("r").agent("a")
        with ledger.batch():
            agent.evidence("kept")
            with pytest.raises(KeyError), ledger.batch():
                agent.evidence("dropped")
                raise KeyError
        assert [each.content for each in ledger.records(run="r")] == ["kept"]

    def test_a_batch_takes_no_other_threads_or_runs_records(self, ledger):
        run = ledger.run("r")
        with run.batch(), ThreadPoolExecutor(1) as pool:
            assert pool.submit(run.agent("a").evidence, "thread").result().index is not None
            assert ledger.run("other").agent("a").evidence("run").index is not None


class TestOwnKeys:
    def test_a_pin_tells_the_agents_word_from_the_operators(self, ledger):
        own, run = Ed25519Signer.generate(), ledger.run("r")
        signed = run.agent("alice", key=own).evidence("x")
        plain = run.agent("bob").decide("y", evidence=[signed, unknown := run.agent(None).evidence("z")])
        pins = {"alice": VerifierKey.ed25519("alice", own.public_key)}
        key = ledger.verifier_key
        for verified in (verify_proof(ledger.prove(plain), key, pins=pins), ledger.verify(key, pins=pins)):
            found = [verified._assurance(each.entry) for each in (signed, plain, unknown)]
            assert found == ["pinned", "operator", "importer"]

    def test_another_key_cannot_write_under_the_name(self, ledger):
        run = ledger.run("r")
        run.agent("alice", key=Ed25519Signer.generate()).evidence("x")
        for key in (None, Ed25519Signer.generate()):
            with pytest.raises(ConflictError, match="registered with another key"):
                run.agent("alice", key=key).evidence("y")

    @pytest.mark.parametrize(("public_key", "cause"), [(None, "signature .* is not valid"), (bytes(32), "unsafe")])
    def test_a_faulty_signer_cannot_spoil_the_log(self, ledger, public_key, cause):
        class Faulty:
            def sign(self, message):
                return bytes(64)

        Faulty.public_key = public_key or Ed25519Signer.generate().public_key
        with pytest.raises(InputError, match=cause):
            ledger.run("r").agent("a", key=Faulty()).evidence("x")
        assert kinds(ledger) == []


def test_a_batch_of_all_runs_inside_a_runs_batch_is_part_of_it(ledger):
    run = ledger.run("r")
    with pytest.raises(KeyError), run.batch():
        first = run.agent("a").evidence("x")
        with ledger.batch():
            run.agent("a").evidence("y")
            ledger.run("other").agent("a").propose("z", derived_from=[first])
        raise KeyError
    assert ledger.size == 0


def test_arguments_of_the_wrong_type_are_refused(ledger):
    run = ledger.run("r")
    with pytest.raises(InputError, match="holds a bytes"):
        run.agent("a").propose("x", rejected=b"not a list of numbers")
    with pytest.raises(InputError, match="must be a signer"):
        run.agent("a", key=ledger.verifier_key)
    with pytest.raises(InputError, match="event 1: the name must be text"):
        import_events(ledger, [{"kind": "subjects", "run": "r", "subjects": "x", "name": 5}])


def test_a_proof_and_a_key_may_be_given_as_bytes(ledger):
    proof = ledger.prove(ledger.run("r").agent("a").evidence("x"))
    assert verify_proof(bytearray(bytes(proof)), ledger.verifier_key.encode()).run == "r"
