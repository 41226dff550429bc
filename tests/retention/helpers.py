import random
import time
from pathlib import Path
from unittest import mock

from ledger import verify_proof
from ledger.util.zstd import zstd


def prose(seed, words=300):
    source = random.Random(seed)
    return f"<{seed}> " + " ".join(source.choices(["loan", "risk", "score", "income", "bureau", "late"], k=words))


def fill(ledger, run, count, words=300):
    """Evidence, and a decision on every tenth. Returns the texts by name."""
    texts = {f"e{number}": prose(f"{run}-{number}", words) for number in range(count)}
    agent = ledger.run(run).agent("a")
    with ledger.batch():
        for number, (name, text) in enumerate(texts.items()):
            agent.evidence(text, name=name)
            if number % 10 == 0:
                agent.decide("Agreed", name=f"d{number}", evidence=[name])
    return texts


def days_ago(days):
    return mock.patch("time.time_ns", return_value=time.time_ns() - days * 86_400 * 10**9)


def audited(ledger):
    return ledger.verify(ledger.verifier_key, cores=1)


def proved(ledger, *arguments, **options):
    return verify_proof(bytes(ledger.prove(*arguments, **options)), ledger.verifier_key)


def all_bytes(folder):
    """Every file's bytes, and every segment's unpacked too. Opening a lock file would drop this process's locks."""
    files = {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and "lock" not in file.name}
    return b"".join([*files.values(), *(zstd.decompress(raw) for file, raw in files.items() if file.suffix == ".zst")])


def forms(ledger):
    return [each.form for each in ledger._engine.backend.blobs.containers()]


def segments(address):
    return sorted(Path(address).glob("bodies/*.zst"))
