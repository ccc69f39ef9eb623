"""Running clusters: what the commands do, apart from how they are typed."""
