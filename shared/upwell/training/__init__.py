"""From stored state to models and the switch. `refresh` states the order."""
