"""Algorithms that need nothing of the user but their segments."""
