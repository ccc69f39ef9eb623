"""A broker's own clients: what they publish, advertise and subscribe to, and what they get."""
