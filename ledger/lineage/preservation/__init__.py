"""Evidence lineage: whether each decision's evidence outlived compression and erasure."""
