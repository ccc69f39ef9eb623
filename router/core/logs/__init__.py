"""What is published at this broker: numbering, logging and retaining it."""
