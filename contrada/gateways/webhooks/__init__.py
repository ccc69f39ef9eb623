"""Webhooks: each is a work queue, whose one consumer posts its events to a URL."""
