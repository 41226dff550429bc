"""Argument lineage: why a swarm concluded what it did."""
