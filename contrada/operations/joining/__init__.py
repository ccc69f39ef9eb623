"""A broker with no cluster file: finding a cluster, joining it, and keeping links to it."""
