"""What applications call: the async client, and the blocking one that wraps it."""
