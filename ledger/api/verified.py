"""What a verification returns."""

from ledger.verify.result import Verified

__all__ = ["Verified"]
