"""Questions put to the whole cluster, and what each broker answers."""
