"""What a client logs about the events that it receives."""

import logging

from contrada.client.core.receiving.cursor import describe_gap
from contrada.client.core.receiving.subscribing import NewGap
from contrada.files.spelling import suggest
from contrada.protocol.event import Event

logger = logging.getLogger("contrada.client")


def report_gap(news: NewGap) -> None:
    """Log it, and tell the subscription's `on_gap`."""
    logger.warning("%s", describe_gap(news.gap))
    if on_gap := news.inbox.spec.on_gap:
        try:
            on_gap(news.gap)
        except Exception:
            logger.exception("on_gap failed")


def report_keyless(option: str, name: str, event: Event, result: str) -> None:
    """Warn that an event lacks an attribute which an option names, as after a misspelling."""
    message = "%s names %.60r, which event %s lacks (%s). Events without it %s"
    maps = {top: value for top, value in event.items() if isinstance(value, dict)}
    known = [*event, *(f"{top}.{key}" for top, keys in maps.items() for key in keys)]
    logger.warning(message, option, name, event.id, suggest(name, known), result)
