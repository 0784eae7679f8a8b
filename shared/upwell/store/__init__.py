"""Where state is kept: the only code that knows a Redis key."""
