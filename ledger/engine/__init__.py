"""What is behind an open ledger: the commit path at this level, and a module or a folder for each operator's task."""
