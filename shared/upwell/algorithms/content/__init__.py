"""Algorithms that read items' text and attributes."""
