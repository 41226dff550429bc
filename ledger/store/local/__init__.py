"""The store in a folder: LMDB, a journal in front of it, and packs of bodies."""
