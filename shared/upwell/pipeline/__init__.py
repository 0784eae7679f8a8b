"""From a question to a list."""
