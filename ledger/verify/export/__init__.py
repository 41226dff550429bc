"""Exports: their layout, and reading one safely."""
