"""Domain-separated hashes, and the messages that keys sign."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256

from ledger.tlog.merkle import root_of


def tag(purpose: str) -> bytes:
    """Return the prefix for one use of SHA-256 or of a key. It ends in a newline, so no tag starts another."""
    return f"lineage-ledger/1/{purpose}\n".encode()


def tagged_hash(domain: bytes, *parts: bytes) -> bytes:
    digest = sha256(domain)
    digest.update(b"".join(parts))  # so that one large part is not copied
    return digest.digest()


def bind_count(domain: bytes, count: int, root: bytes) -> bytes:
    """Tie a Merkle root to its number of leaves, which a path alone does not fix."""
    return sha256(domain + count.to_bytes(8) + root).digest()


def counted_root(domain: bytes, leaf_hashes: Sequence[bytes]) -> bytes:
    return bind_count(domain, len(leaf_hashes), root_of(leaf_hashes))


def message(domain: bytes, *lines: str) -> bytes:
    """Return text to sign, one field a line. Names hold no control character, so the fields cannot run together."""
    return domain + "\n".join(lines).encode() + b"\n"


_TOPIC = tag("topic")


@lru_cache(maxsize=4096)
def topic(name: str) -> str:
    """Return a fixed-length stand-in for a run's, record's or agent's name, all of which are public."""
    return sha256(_TOPIC + name.encode(errors="surrogatepass")).hexdigest()[:32]
