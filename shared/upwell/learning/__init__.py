"""What events mean and count for. Live ingest, training and lists all read them through this."""
