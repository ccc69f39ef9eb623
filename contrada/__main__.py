"""`python -m contrada` is the `contrada` command."""

from _contrada_start import start

start()
