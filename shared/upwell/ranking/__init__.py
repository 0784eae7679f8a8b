"""From a query and a user to a ranked page."""
