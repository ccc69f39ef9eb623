"""Importing other clusters' events. To export is only to let their gateways subscribe.

A *border* broker runs an `Importer` for each peer: one client at the peer, and one here.
`interest.py` says what to ask the peer for, and `policy.py` what may come in. Every broker's
`Announcer` tells the borders of its durable subscriptions. `merger.py` drops repeats.
"""
