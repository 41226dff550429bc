"""Auditing a whole ledger of 1 KB records, from opening it, on all cores. Signatures are not counted as records."""

from functools import partial

from benchmarks.harness import Row, duration, medians, rate, texts, timed
from benchmarks.peers import SignedTree
from benchmarks.recording import batches, fresh, record_batches, record_singly
from ledger import Ledger, verify_path

BULK, SINGLE, PEER = 200_000, 30_000, 30_000
QUESTIONS = 4_000
TURNS = (4_000, 40_000)
MINUTE = 60


def in_sealed_runs(ledger, items):
    for number, batch in enumerate(batches(items)):
        run = ledger.run(f"run-{number}")
        record_batches(run, batch, linked=True)
        run.seal()


def through_langchain(ledger, items):
    """An agent gets a question, calls a tool and answers, in a run for each question."""
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from ledger.integrations.langchain import LedgerCallbackHandler

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    def search(query: str) -> str:
        """Look something up."""
        return next(said)

    def answers():
        while True:
            query = next(said)[:40]
            yield AIMessage("", tool_calls=[{"name": "search", "args": {"query": query}, "id": query}])
            yield AIMessage(next(said))

    said = iter(items)
    agent, handler = create_agent(Model(messages=answers()), [search], name="analyst"), LedgerCallbackHandler(ledger)
    for question in said:
        agent.invoke({"messages": [("user", question)]}, {"callbacks": [handler]})


def in_a_growing_context(ledger, items):
    """Each decision is bound to all that came before it, through a set that adds one record to the last set."""
    run, context = ledger.run("run"), []
    agent = run.agent("analyst")
    for batch in batches(items, 100):
        with run.batch():
            for text in batch:
                context = [agent.group([*context, agent.evidence(text)])]
                agent.decide(text, evidence=context)


def audit_of(folder, record, items):
    """Return the number of records that `record` makes of `items`, and a measure of their audit."""
    path = fresh(folder)
    with Ledger.create(path) as ledger:
        record(ledger, items)
    with Ledger.open(path, readonly=True) as ledger:  # an adapter seals its runs as the ledger closes
        count, key = sum(each.kind != "agent_signature" for each in ledger.records()), ledger.verifier_key
    return count, partial(timed, partial(verify_path, path, key))


def rows(folder):
    cases = [
        ("written in batches", BULK, 15, lambda ledger, items: record_batches(ledger.run("run"), items)),
        ("in sealed runs of 1,000 linked steps", BULK, 12, in_sealed_runs),
        ("written a call at a time", SINGLE, 2, lambda ledger, items: record_singly(ledger.run("run"), items)),
        ("that the LangChain adapter wrote", 4 * QUESTIONS, 3, through_langchain),
    ]
    counts, measures = zip(*(audit_of(folder, record, texts(size)) for _, size, _, record in cases), strict=True)
    tree = SignedTree(folder / "peer")
    tree.append_batch(texts(PEER))
    root = tree.tree.get_root()
    *ours, peer = medians(*measures, lambda: timed(lambda: tree.verify(root)), rounds=3)
    for (how, _, target, _), count, seconds in zip(cases, counts, ours, strict=True):
        against = f"pymerkle + Ed25519: {rate(PEER, peer)}"
        yield Row(f"verify a ledger {how}", rate(count, seconds), against, (count / seconds) / (PEER / peer), target)

    for turns in TURNS:
        _, measure = audit_of(folder, in_a_growing_context, texts(turns))
        seconds = measure()
        work = f"verify a context that grows through {turns:,} turns"
        yield Row(work, duration(seconds), "a minute", seconds / MINUTE, 1 if turns == TURNS[-1] else None, True)
