"""One broker as a state machine: an input and the time go in, and effects come out.

Start with `router.py`. docs/architecture.md lists the layers, and docs/routing.md works through
the routing algorithm.
"""
