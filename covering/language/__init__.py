"""From text to a tree, and what a tree says of an event."""
