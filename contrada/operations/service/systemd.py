"""Telling systemd how a service of `Type=notify` is doing."""

import os
import socket
from typing import Literal

from contrada.operations.service.logs import logger
from contrada.protocol.reasons import os_reason

NOTIFY_VARIABLE = "NOTIFY_SOCKET"


def notify(state: Literal["READY=1", "STOPPING=1"]) -> None:
    if not (path := os.environ.get(NOTIFY_VARIABLE)):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as plug:
            plug.settimeout(1)
            plug.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)
    except OSError as error:
        logger.warning("cannot send %s to %s: %s", state, NOTIFY_VARIABLE, os_reason(error))
