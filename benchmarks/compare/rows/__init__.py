"""A row takes a `Bench`, and yields its lines of the table."""
