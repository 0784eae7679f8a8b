"""Upwell, a streaming recommender. Importing this package loads nothing else."""
