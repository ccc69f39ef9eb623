"""`contrada check`: what there is to say about a valid cluster file."""
