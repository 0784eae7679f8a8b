"""The algorithms of the default list, one a file: how each learns and how it scores."""
