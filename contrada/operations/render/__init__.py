"""`contrada render`: from a cluster file to the files that deploy it."""
