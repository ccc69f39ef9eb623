"""Connections to clients and brokers alike: access, heartbeats and flow control."""
