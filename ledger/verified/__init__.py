"""What a verification returns, in words, and what an auditor keeps between two: the state file and the cache."""
