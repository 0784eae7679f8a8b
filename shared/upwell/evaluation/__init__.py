"""Offline evaluation: a log replayed through the code that serves."""
