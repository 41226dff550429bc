"""The former name of `LogKeyChain`."""

from ledger.verify.key_chain import LogKeyChain as Succession

__all__ = ["Succession"]
