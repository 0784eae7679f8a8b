"""A process's own copies of what is stored, as arrays, kept current through feeds."""
