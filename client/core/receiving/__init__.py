"""The way in: from a subscription's request to the event that the application is handed."""
