"""The parts of `upwell.settings` that are large enough for files of their own."""
