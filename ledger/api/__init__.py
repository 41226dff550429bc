"""The entry points: a ledger, blocking and awaitable, and the calls that verify."""
