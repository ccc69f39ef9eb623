"""A broker's `http:` address: events, health checks, metrics and the dashboard."""
