"""Applies the bus to the store."""
