"""Refuses the places where LMDB's locks do not work."""

import fcntl
import os
import re
from pathlib import Path

from ledger.errors import StorageError
from ledger.util.files import write_at

ADVICE = "share the ledger through `ledger serve`, or keep it in PostgreSQL"
_NETWORK = re.compile(
    r"nfs4?|cifs|smb3|smbfs|9p|afs|ceph|lustre|gpfs|beegfs|glusterfs|fuse\.(sshfs|s3fs|gcsfuse|rclone|glusterfs|"
    r"ceph-fuse|blobfuse2?|mountpoint-s3|juicefs)"
)
MOUNTS = Path("/proc/self/mountinfo")


def mounts() -> dict[Path, str]:
    """Return the type of file system at each mount point. Only Linux tells."""
    found = {}
    for line in MOUNTS.read_bytes().splitlines() if MOUNTS.exists() else ():
        before, _, after = line.partition(b" - ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), before.split(b" ")[4])
        found[Path(os.fsdecode(point))] = os.fsdecode(after.split(b" ")[0])
    return found


def refuse_network_file_system(folder: Path) -> None:
    types = mounts()
    kind = next((types[place] for place in (folder, *folder.parents) if place in types), "")
    if _NETWORK.fullmatch(kind):
        raise StorageError(f"{folder} is on a network file system ({kind}), where LMDB is not safe; {ADVICE}")


def pid_namespace() -> bytes:
    link = Path("/proc/self/ns/pid")
    return b"%d" % link.stat().st_ino if link.exists() else b"0"


def join_writers(descriptor: int) -> None:
    """Hold a shared lock for as long as this process may write, unless the holders are in another PID namespace.

    LMDB tells its users apart by process id, and ids repeat across containers. Call this under the write lock.
    """
    ours = pid_namespace().ljust(32)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        write_at(descriptor, ours, 0)
    except BlockingIOError:
        if os.pread(descriptor, len(ours), 0) != ours:
            raise StorageError(f"another container (PID namespace) has this ledger open to write; {ADVICE}") from None
    fcntl.flock(descriptor, fcntl.LOCK_SH)
