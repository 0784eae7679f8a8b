"""What events mean and count for. Ingest, training and lists all read them through this."""
