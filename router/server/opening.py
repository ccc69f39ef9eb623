"""Taking up what a broker has on disk: its folder, its roster and its logs."""

import errno
import logging
import os
import time

import trio

from contrada.errors import FileError
from contrada.files.database import file_error, make_folder
from contrada.protocol.frames import RETIRED
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.reasons import os_reason
from contrada.router.core.router import Router
from contrada.router.core.storage import no_history
from contrada.router.core.tuning import Tuning
from contrada.router.disks import Disks
from contrada.router.server.roster_file import ROSTER_FILE, read_roster, write_roster
from contrada.topology.model import Broker, Cluster
from contrada.topology.roster import with_roster

logger = logging.getLogger("contrada.broker")

_WENT_BACK = "was restored, copied or cut short: subscriptions from before now will get a gap"


def with_stored_roster(cluster: Cluster, name: str) -> Cluster:
    """A member comes with its roster, as it needs the settings to start at all."""
    folder = (broker := cluster.brokers[name]).data_dir
    if not broker.has_joined:
        cluster = with_roster(cluster, name, read_roster(folder))
    if folder and cluster.retirement_of(name) == RETIRED:
        raise FileError(
            f"{name} was retired. To bring it back, run contrada retire --undo {name}, and delete "
            f"{folder / ROSTER_FILE}"
        )
    if folder and broker.has_joined:
        write_roster(folder, cluster.roster)
    return cluster


def new_router(cluster: Cluster, name: str, disks: Disks | None, tuning: Tuning) -> Router:
    started = microseconds(time.time())
    histories = disks.begin_epoch(cluster, started) if disks else no_history(started)
    if disks and disks.own.went_back:
        logger.warning("%s: the log in %s %s", name, cluster.brokers[name].data_dir, _WENT_BACK)
    if disks and disks.own.trouble:
        logger.error("%s: publishers will be refused for now: %s", name, disks.own.trouble)
    return Router(cluster, name, histories, now(), tuning)


def open_disks(broker: Broker) -> Disks | None:
    if (folder := broker.data_dir) is None:
        return None
    try:
        # Events are for those whom the cluster file lets see them.
        make_folder(folder, mode=0o700)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        message = (
            f"{broker.name} cannot keep its data in {folder}: {os_reason(error)}. Set data_dir "
            "(--data-dir without a file) to a folder that it can write, or to none for memory"
        )
        raise file_error(message, error) from None
    return Disks.in_folder(folder, broker)


def now() -> Instant:
    # In this order, a pause between the two cannot put the log's clock ahead.
    return Instant(wall=time.time(), steady=trio.current_time())
