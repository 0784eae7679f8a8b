"""Algorithms that learn a vector for each user and item."""
