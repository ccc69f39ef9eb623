"""The shape of a cluster: its file and its spanning tree."""
