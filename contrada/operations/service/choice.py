"""Which broker a command line means."""

from collections.abc import Callable
from pathlib import Path

from contrada.errors import InputError
from contrada.operations.service.start import Options, Start
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION
from contrada.topology.cluster_data import chosen_folder, default_folder
from contrada.topology.cluster_file import load_cluster, load_outline, read_cluster_text
from contrada.topology.model import Broker, Cluster


def choose_broker(
    path: str | None,
    name: str | None,
    data_dir: str | None,
    command: str,
    read: Callable[[str], str] = read_cluster_text,
) -> tuple[Cluster, str]:
    """`command` is for the examples in its errors."""
    if path is None:
        if name is not None:
            raise InputError(
                f"--name picks a broker from a file: contrada {command} FILE --name {name}"
            )
        return _lone_cluster(data_dir), "local"
    if data_dir is not None:
        raise InputError(f"--data-dir is for a broker with no file: set data_dir in {path}")
    text = read(path)
    if name is None:
        name, *others = load_outline(path, text=text).brokers
        if others:
            names = ", ".join([name, *others])
            hint = f", or run them all with: contrada up {path}" if command == "broker" else ""
            raise InputError(f"{path} has several brokers: pick one with --name ({names}){hint}")
    return load_cluster(path, broker=name, text=text), name


def start_from_file(
    options: Options, read: Callable[[str], str] = read_cluster_text
) -> Start | None:
    """None for a broker that joins."""
    if options.is_member:
        return None
    return Start(*choose_broker(options.file, options.name, options.data_dir, "broker", read))


def _lone_cluster(data_dir: str | None) -> Cluster:
    folder: Path | None = default_folder(None, "contrada") / "local"
    if data_dir is not None:
        folder = chosen_folder(Path(), data_dir)
    retention = DISK_RETENTION if folder else MEMORY_RETENTION
    broker = Broker("local", Address.parse(DEFAULT_URL), data_dir=folder, retention=retention)
    return Cluster("contrada", {"local": broker})
