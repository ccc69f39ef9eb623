"""Work queues. Each has a keeper, which is a client inside its broker's process."""
