"""Shorter timers, for a broker's process that is about to start."""

import time

from contrada.client.core import backoff
from contrada.gateways.federation import importer, interest
from contrada.router.core.edge import absences, certainty
from contrada.router.core.routing import peers


def hasten(linger_seconds, absence_seconds):
    interest.LINGER_SECONDS = linger_seconds
    interest.ABSENCE_SECONDS = absences.ABSENCE_SECONDS = absence_seconds
    importer._TICK_SECONDS = 0.05
    certainty.RETURN_SECONDS = 0.5
    redial_hastily()


def follow_steps(path):
    """The name that this link points to is the wall clock's error, in seconds."""
    real = time.time
    time.time = lambda: real() + int(path.readlink().name)


def prepare_all(*steps):
    for step in steps:
        step()


def redial_hastily():
    backoff._LONGEST_SECONDS = peers.LONGEST_REDIAL_SECONDS = 0.2
