"""From a recording call to leaves. The embedded ledger, the client and the importers share it."""
