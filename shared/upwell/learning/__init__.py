"""From messages to stored state, and from stored state to models."""
