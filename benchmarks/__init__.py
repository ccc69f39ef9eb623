"""Measurements of speed, memory and bytes. docs/benchmarks.md says how to run each."""
