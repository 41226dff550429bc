"""The HTTP service of a ledger: `app` admits and routes requests, and `listening` runs it."""
