"""`contrada broker` and `contrada up`: brokers as processes that log, reload and drain."""
