"""Answers as text for people: of `status`, `routes`, `explain` and `covers`."""
