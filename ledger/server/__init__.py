"""The servers: a ledger's in `service/`, and here the witness, the monitor and what they share."""
