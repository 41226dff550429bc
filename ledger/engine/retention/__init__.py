"""Compression, pruning, erasure and legal holds."""
