"""Kafka as the bus. Start at `bus.py`."""
