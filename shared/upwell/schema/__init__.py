"""The shapes of messages, queries, replies and stored bytes."""
