"""The running whole: connections, the copy of stored state that is kept current, and lists."""
