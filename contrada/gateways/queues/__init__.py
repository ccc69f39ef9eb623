"""Work queues. Each has a dispatcher, which is a client inside its broker's process."""
