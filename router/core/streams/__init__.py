"""Numbered streams of events: logging them, passing them on, and repairing them from the log."""
