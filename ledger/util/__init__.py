"""Plumbing that knows nothing of ledgers."""
