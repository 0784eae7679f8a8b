"""Seeded faults on real Kafka and Redis: `python -m tests.faults --faults 200 --seed 1`."""
