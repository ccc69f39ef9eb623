"""What a broker answers when it is asked about itself: status, routes and explain."""
