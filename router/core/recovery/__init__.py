"""Repairing a stream from its origin's log: interruptions, probes, fetches and fences."""
