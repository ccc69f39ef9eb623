"""Contrada beside its peers. `python -m benchmarks.compare --help` lists the rows."""
