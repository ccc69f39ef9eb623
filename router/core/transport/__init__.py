"""Connections to clients and brokers alike: who is let in, heartbeats, and pacing."""
