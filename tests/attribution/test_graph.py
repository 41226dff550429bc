"""The graph queries against networkx, and at sizes that recursion would not survive."""

import itertools

import networkx as nx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ledger import Ledger, verify_proof
from ledger.records.codec import decode
from ledger.store.view import StoredView

_examples = itertools.count()


def build(ledger, draw):
    """Record a random graph over two runs. Returns it with its edges to what each record rests on, sets expanded."""
    prefix = next(_examples)
    runs = [ledger.run(f"{prefix}-{number}") for number in range(2)]
    graph, handles = nx.DiGraph(), {}
    with ledger.batch():
        for name in map(str, range(draw(st.integers(1, 16)))):
            kind = draw(st.sampled_from(["evidence", "propose", "edit", "edit", "decide", "message"]))
            basis = draw(st.lists(st.sampled_from(list(graph)), max_size=3, unique=True)) if graph else []
            run, agent = draw(st.sampled_from(runs)), f"{prefix}-{draw(st.sampled_from('abc'))}"
            step, revised, action = name if kind == "propose" else None, [], None
            if kind == "edit" and (steps := sorted({step for _, step in graph.nodes("step") if step})):
                step, action = draw(st.sampled_from(steps)), draw(st.sampled_from(["refine", "correct"]))
                revisions = [node for node, of in graph.nodes("step") if of == step]
                revised = draw(st.lists(st.sampled_from(revisions), min_size=1, max_size=2, unique=True))
                run = ledger.run(handles[step].run)
            elif kind == "edit":
                kind, step = "propose", name
            author, cited = run.agent(agent), [handles[each] for each in basis]
            if cited and draw(st.booleans()):
                cited = [author.group(cited)]
            if revised:
                handles[name] = author.edit(revised, name, name=name, action=action, derived_from=cited)
            else:
                handles[name] = getattr(author, kind)(name, name=name, derived_from=cited)
            graph.add_node(name, kind=kind, agent=agent, step=step, basis=basis, revised=revised, action=action)
            graph.add_edges_from((name, earlier) for earlier in basis + revised)
    return graph, handles


def fault_graph(graph):
    """The documented rule, with two nodes for each record: its text and its inputs."""
    split = nx.DiGraph()
    for name, node in graph.nodes.items():
        split.add_edges_from([(name, (name, "text")), (name, (name, "inputs"))])
        split.add_edges_from(((name, "inputs"), earlier) for earlier in node["basis"])
        kept = ["text", "inputs"] if node["action"] != "correct" else [] if node["basis"] else ["inputs"]
        split.add_edges_from(((name, part), (earlier, part)) for earlier in node["revised"] for part in kept)
    return split


def names(records):
    found = [record.name for record in records]
    assert len(found) == len(set(found))
    return set(found)


@settings(max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_queries_agree_with_networkx(ledger, data):
    graph, handles = build(ledger, data.draw)
    faulty = data.draw(st.sampled_from(list(graph)))
    ledger.quarantine(handles[faulty], reason="wrong")
    resting = nx.ancestors(fault_graph(graph), (faulty, "text")) & set(graph)
    assert names(ledger.impact(handles[faulty]).corrected) == nx.ancestors(graph, faulty) - resting
    for name, handle in handles.items():
        blame, impact, manifest = ledger.blame(handle), ledger.impact(handle), ledger.attribution(record=handle)
        basis = nx.descendants(graph, name) | {name}
        assert names(blame.records) == basis
        assert names(impact.records) == nx.ancestors(graph, name)
        assert impact.records[: len(impact.decisions)] == impact.decisions
        assert manifest.proceed == (name not in resting)
        assert (manifest.verdict == "SINGLE_AGENT") == (len({graph.nodes[each]["agent"] for each in basis}) == 1)
        if step := graph.nodes[name]["step"]:
            revisions = {each for each, of in graph.nodes("step") if of == step}
            assert names(blame.history.revisions) == revisions
            assert names(blame.history.heads) == revisions.difference(*(graph.nodes[x]["revised"] for x in revisions))
    for agent in {agent for _, agent in graph.nodes("agent")}:
        own = {name for name, by in graph.nodes("agent") if by == agent}
        assert names(ledger.impact(agent=agent).records) == set().union(*(nx.ancestors(graph, x) for x in own)) - own
    proved = verify_proof(ledger.prove(run=handle.run), ledger.verifier_key)
    assert proved.attribution(handle.run).manifest_digest == ledger.attribution(handle.run).manifest_digest


def chain(ledger, name, length):
    run = ledger.run(name)
    agents = [run.agent(f"{name}-a"), run.agent(f"{name}-b")]
    with run.batch():
        first = last = agents[0].propose("0")
        for number in range(1, length):
            last = agents[number % 2].propose(str(number), derived_from=[last])
        return first, agents[0].decide("done", derived_from=[last])


def test_a_chain_deeper_than_any_stack(ledger, exhaustive):
    depth = 100_000 if exhaustive else 10_000
    first, decision = chain(ledger, "deep", depth)
    ledger.quarantine(first, reason="wrong")
    manifest = ledger.attribution("deep")
    assert (manifest.offending_steps, manifest.affected) == ([first.name], [decision.name])
    assert len(ledger.blame(decision).records) == depth + 1
    assert len(ledger.impact(first).records) == depth


def test_a_step_with_thousands_of_edits(ledger, exhaustive):
    edits = 10_000 if exhaustive else 2_000
    run = ledger.run("r")
    agents = [run.agent("a"), run.agent("b")]
    with run.batch():
        first = last = run.agent("proposer").propose("title\n0")
        for number in range(1, edits + 1):
            last = agents[number % 2].edit(last, f"title\n{number}")
        decision = agents[0].decide("done", derived_from=[last])
    run.seal()
    history = verify_proof(ledger.prove(first, history=True), ledger.verifier_key).step_history(first)
    assert [(line.text, line.agent) for line in history.lines()] == [("title", "proposer"), (str(edits), "a")]
    assert len(history.collaborative_edit_lineage_signature.revisions) == len(list(history.diffs())) == edits + 1
    assert ledger.attribution(run) and ledger.credit(decision).agents_who("originated") == ["proposer"]


def test_queries_read_only_the_records_near_what_they_touch(ledger, monkeypatch):
    ledger.quarantine(chain(ledger, "before", 2_000)[0], reason="elsewhere")
    first, decision = chain(ledger, "small", 100)
    chain(ledger, "after", 2_000)
    read, at = set(), StoredView.at
    monkeypatch.setattr(StoredView, "at", lambda view, index: read.add(index) or at(view, index))
    assert ledger.attribution("small") and ledger.blame(decision) and ledger.credit(decision)
    assert ledger.impact(first).decisions and ledger.impact(agent="small-b").decisions
    assert 100 < len(read) <= 3 * 64  # the run lies in three blocks at most


def test_a_run_that_is_interleaved_with_others_reads_neither_their_records_nor_the_tree(ledger, address, monkeypatch):
    own, other = ledger.run("own").agent('a "é"'), ledger.run("other").agent("b")
    with ledger.batch():
        last = own.propose("0", name="first")
        for number in range(9):
            for _ in range(64):
                other.evidence("filler")
            last = own.propose(str(number), derived_from=[last])
    ledger.close()
    decoded = []
    monkeypatch.setattr("ledger.store.view.decode", lambda leaf: decoded.append(leaf) or decode(leaf))
    with Ledger.open(address, readonly=True) as reader:
        monkeypatch.setattr("ledger.store.log.Edge.load", None)
        assert len(reader.impact("first", run="own").records) == 9
        assert len(reader.impact(agent='a "é"').sources) == 10
        assert reader.attribution("own")
    assert decoded and not any(b'"other"' in leaf for leaf in decoded)
