"""Who is in the cluster, the tree that joins them, and the next hop to each."""
