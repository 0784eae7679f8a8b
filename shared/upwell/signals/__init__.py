"""One file per algorithm: its settings, how it learns and how it scores."""
