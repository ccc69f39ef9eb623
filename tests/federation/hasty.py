"""Shorter timers, for a broker's process that is about to start."""

import time
from dataclasses import replace

from contrada.client.core import backoff
from contrada.gateways.federation import importer, interest
from contrada.router.core.overlay import neighbours
from contrada.router.server import broker


def hasten(linger_seconds, grace_seconds):
    interest.LINGER_SECONDS = linger_seconds
    broker.TUNING = replace(broker.TUNING, peer_grace_seconds=grace_seconds, return_seconds=0.5)
    importer._TICK_SECONDS = 0.05
    redial_hastily()


def follow_steps(path):
    """The name that this link points to is the wall clock's error, in seconds."""
    real = time.time
    time.time = lambda: real() + int(path.readlink().name)


def prepare_all(*steps):
    for step in steps:
        step()


def redial_hastily():
    backoff._LONGEST_SECONDS = neighbours.LONGEST_REDIAL_SECONDS = 0.2
