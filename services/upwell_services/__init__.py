"""The processes of Upwell: each is a loop around the `upwell` library."""
