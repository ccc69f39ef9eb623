"""What a broker does for its own clients."""
