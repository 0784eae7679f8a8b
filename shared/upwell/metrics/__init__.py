"""What operators see: counters in Redis, summed over every process, and gauges."""
