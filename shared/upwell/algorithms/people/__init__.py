"""Algorithms that recommend what people like the user, or followed by them, like."""
