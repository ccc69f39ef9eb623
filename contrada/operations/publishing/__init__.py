"""`contrada pub`: one event, a file of them or a request, and an account of what was sent."""
