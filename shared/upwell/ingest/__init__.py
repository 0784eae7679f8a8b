"""From messages on the bus to stored state. `ingest` states the order."""
