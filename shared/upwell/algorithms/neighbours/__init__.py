"""Algorithms in which similar items, or similar users, vote."""
