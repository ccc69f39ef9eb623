"""A broker's `http:` address: health checks, metrics and the dashboard."""
