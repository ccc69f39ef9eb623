"""Filters: the language, what they cover, and which of them an event matches."""
