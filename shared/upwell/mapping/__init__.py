"""Turns messages of other shapes into Upwell's, as the settings declare."""
