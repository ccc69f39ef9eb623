"""Filters as unions of boxes, and the tree that sorts boxes. It knows nothing of `Filter`."""
