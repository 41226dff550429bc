"""The log's and the agents' keys: their secret, rotation, the rollback guard and recovery."""
