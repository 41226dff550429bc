"""Records into a ledger that `ledger serve` holds."""

from ledger.client.calls import AsyncClient, Client
from ledger.errors import ForbiddenError

__all__ = ["AsyncClient", "Client", "ForbiddenError"]
