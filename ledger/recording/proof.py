"""A proof as a program holds it."""

from ledger.util.files import PathLike, write_private
from ledger.verify.proof_file import ProofFile


class Proof(ProofFile):
    """A proof file, as `prove` returns it. It shows nothing until `verify_proof` has checked it."""

    def save(self, path: PathLike) -> None:
        """Write the proof to a file that only its owner can read, since it holds recorded text."""
        write_private(path, bytes(self))
