"""From what happens in an agent runtime to records. Live adapters and imports share it."""
