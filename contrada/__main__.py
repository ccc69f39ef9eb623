"""`python -m contrada` is the `contrada` command."""

from contrada.cli.main import main

main()
