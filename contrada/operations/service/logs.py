"""The log of `broker` and `up`: a line for each incident, as text or as JSON."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.process")
"""A record's `extra={"fields": {...}}` become further keys in JSON."""


def log_to(say: Callable[[str], None], log_format: str) -> None:
    """Take in libraries' warnings too, so that no line has another form."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            entry = _entry(record)
            say(json.dumps(entry, ensure_ascii=False) if log_format == "json" else _as_text(entry))

    logging.getLogger().addHandler(Handler())
    logging.captureWarnings(True)
    logging.getLogger("contrada").setLevel(logging.INFO)
    # Our own clients come and go with every readiness check and HTTP request.
    logging.getLogger("contrada.client").setLevel(logging.ERROR)


def speak_as(broker: str) -> None:
    """Every later record of this process is this broker's."""

    def label(record: logging.LogRecord) -> bool:
        record.msg, record.args = record.getMessage().removeprefix(f"{broker}: "), None
        vars(record)["fields"] = {"broker": broker, **getattr(record, "fields", {})}
        return True

    for handler in logging.getLogger().handlers:
        handler.addFilter(label)


def log_reloaded(in_force: Cluster) -> None:
    fields = {"config": in_force.digest}
    logger.info("reloaded: config %s is in force", in_force.digest, extra={"fields": fields})


def log_refused(in_force: Cluster, error: Exception) -> None:
    fields = {"config": in_force.digest}
    message = "reload refused: config %s stays in force: %s"
    logger.error(message, in_force.digest, error, extra={"fields": fields})


def read_entry(line: str, broker: str) -> dict[str, Any]:
    """A line of a broker's JSON log. Anything else is from a Python in trouble."""
    try:
        match entry := json.loads(line):
            case {"level": str(), "message": str()}:
                return {**entry, "broker": broker}
    except ValueError:
        pass
    return {"level": "error", "broker": broker, "message": line}


def repeat(entry: dict[str, Any]) -> None:
    """Log what another process logged."""
    level = logging.getLevelNamesMapping().get(entry["level"].upper(), logging.ERROR)
    logger.log(level, "%s", entry["message"], extra={"fields": entry})


def _entry(record: logging.LogRecord) -> dict[str, Any]:
    time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    return {
        "time": time.replace("+00:00", "Z"),
        "level": record.levelname.lower(),
        "message": logging.Formatter().format(record),
        **getattr(record, "fields", {}),
    }


def _as_text(entry: dict[str, Any]) -> str:
    speaker = f"[{entry['broker']}] " if "broker" in entry else ""
    message = " | ".join(entry["message"].splitlines())
    return f"{entry['time']} {entry['level'].upper()} {speaker}{message}"
