"""The optional methods: a file for each name in `signals.registry.METHODS`, and their settings."""
