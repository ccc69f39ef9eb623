"""The Kafka bridge: a client of both systems, which moves on in one only once the other has it."""
