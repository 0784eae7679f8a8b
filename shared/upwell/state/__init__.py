"""What lists read, as arrays in a process's memory: the catalogue and recent activity."""
