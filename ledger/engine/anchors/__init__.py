"""Cosignatures and time stamps: asking for them, and storing them."""
