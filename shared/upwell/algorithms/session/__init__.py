"""Algorithms that follow the latest acts, and learn from each event at once."""
