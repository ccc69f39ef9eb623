"""The client: a pure session, and the async and blocking faces that drive it."""
