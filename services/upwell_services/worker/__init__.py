"""Refreshes the models."""
