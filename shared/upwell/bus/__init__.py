"""The bus that carries messages to the consumer: Kafka, or Redis Streams."""
