"""Plumbing that knows nothing of recommending: arrays, compiling, TLS and processes."""
