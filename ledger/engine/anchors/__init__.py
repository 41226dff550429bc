"""Cosignatures, time stamps and monitors' statements: asking for them, and storing them."""
