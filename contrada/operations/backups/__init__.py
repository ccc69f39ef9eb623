"""Copying the log of a running broker to a folder, and putting it back."""
