"""A broker's `http:` address: events, health checks, metrics and the dashboard.

A request goes through `server` and `middleware.py` to one of `routes.py`. `admission.py` finds its
user, and the route then acts as a client of the broker, with that user's token.
"""
