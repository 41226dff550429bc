"""Work for a failing disk to interrupt. A scenario prepares a story, and returns its steps.

Each step can be repeated, and notes what was acknowledged.
"""

from ledger import Ledger, verify_path
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import root_at
from tests.retention.helpers import all_bytes


class Story:
    def __init__(self, root):
        self.path = root / "audit"
        self.texts = {}  # of acknowledged records; None once one may have been erased
        self.erased = set()  # or pruned
        self.checkpoints = set()
        with Ledger.create(self.path) as ledger:
            self.key = ledger.verifier_key
            self.record(ledger, "old", 3)
            self.record(ledger, "private", 2)

    def record(self, ledger, prefix, count, size=20):
        texts = {f"{prefix}-{number}": f"text of {prefix}-{number}.".ljust(size) for number in range(count)}
        if any(each.name in texts for each in ledger.records(body="erased")):  # a repeat would be refused
            return
        with ledger.batch():
            handles = [ledger.run(prefix).agent("a").evidence(text, name=name) for name, text in texts.items()]
        self.texts = texts | self.texts
        self.checkpoints = self.checkpoints | {handles[0].receipt.checkpoint}

    def removal(self, names, remove):
        """Return a step that erases or prunes `names`."""

        def step(ledger):
            self.texts = self.texts | dict.fromkeys(names)
            remove(ledger)
            self.erased = self.erased | set(names)

        return step

    def moment(self):
        return self.texts, self.erased, self.checkpoints


def check(path, key, texts, erased, checkpoints):
    """All that was acknowledged is there, and every checkpoint that was handed out is a prefix of the log."""
    verified = verify_path(path, key)
    for name, text in texts.items():
        record = verified.get(name, run=name.partition("-")[0])
        assert record.body in ("erased", "pruned") if name in erased else text in (None, record.content)
    with Ledger.open(path, readonly=True) as ledger:
        check_prefixes(ledger, checkpoints)
    check_destroyed(path, erased)


def check_destroyed(path, names):
    stored = all_bytes(path)
    assert not [name for name in names if f"text of {name}.".encode() in stored]


def reopen_and_repeat(path, steps):
    """Opening alone must finish every destruction that was logged, and clear away what was half written."""
    with Ledger.open(path) as ledger:
        check_destroyed(path, [each.name for each in ledger.records() if each.body in ("erased", "pruned")])
        assert not list(path.glob("bodies/*.tmp"))
        for step in steps:
            step(ledger)
        assert ledger.lineage()
        assert {each.name[:12] for each in path.glob("bodies/*.zst")}.isdisjoint(
            each.name[:12] for each in path.glob("bodies/*.pack")
        )


def check_prefixes(ledger, checkpoints):
    snapshot = ledger._engine.view().snapshot
    for checkpoint in map(Checkpoint.unverified, checkpoints):
        assert checkpoint.size <= snapshot.size
        assert root_at(checkpoint.size, snapshot.read_node) == checkpoint.root


def small_commits(story):
    return [lambda ledger, name=name: story.record(ledger, name, 1) for name in ("one", "two")]


def large_commits(story):
    return [
        lambda ledger: story.record(ledger, "small", 1),
        lambda ledger: story.record(ledger, "large", 70, 4_000),
        lambda ledger: story.record(ledger, "after", 1),
    ]


def compression(story):
    return [lambda ledger: story.record(ledger, "recent", 1), lambda ledger: ledger.compress(level=1)]


def pruning(story):
    def summarise(ledger):
        ledger.run("private").agent("a").decide("Agreed", name="verdict", evidence=["private-0"])
        ledger.run("private").seal()
        ledger.compress(run="private", summary="One item was not used", level=1)

    return [story.removal(["private-1"], summarise)]


def erasure(story):
    """Of one body in a segment, one in a pack and one in the journal."""
    with Ledger.open(story.path) as ledger:
        ledger.compress(level=1)
        story.record(ledger, "packed", 2)
    targets = [("private", "private-0"), ("packed", "packed-0"), ("recent", "recent-0")]
    erase = story.removal([name for _, name in targets], lambda ledger: ledger.erase(targets, reason="Request"))
    return [lambda ledger: story.record(ledger, "recent", 2), erase]


SCENARIOS = [small_commits, large_commits, compression, pruning, erasure]
