"""The earlier home of this name."""

from ledger.util.files import write_private

__all__ = ["write_private"]
