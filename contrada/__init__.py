"""Contrada: content-based publish/subscribe over a tree of brokers."""
