"""The optional methods: one file for each name in `signals.registry.METHODS`, and their parts."""
