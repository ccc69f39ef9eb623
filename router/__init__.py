"""The broker: a pure core, and a trio server that drives it."""
