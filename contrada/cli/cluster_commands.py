"""The commands that run brokers or read their file."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from contrada.cli.output import say, write
from contrada.errors import Error, exit_code
from contrada.protocol.address import Address
from contrada.protocol.reasons import first_error

_F = TypeVar("_F", bound=Callable[..., None])

_log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Of the log, on standard error.",
)


def _address_option(name: str, help: str, *, multiple: bool = False) -> Callable[[_F], _F]:
    def parse(context: object, option: object, given: Any) -> object:
        return list(map(Address.parse, given)) if multiple else given and Address.parse(given)

    return click.option(name, metavar="HOST:PORT", multiple=multiple, callback=parse, help=help)


@contextlib.contextmanager
def _as_service(log_format: str) -> Iterator[None]:
    """In JSON, a fatal error is a line of the log too."""
    from contrada.operations.service.logs import log_to, logger

    log_to(say, log_format)
    try:
        yield
    except Exception as errors:
        if log_format != "json":
            raise
        error = first_error(errors)
        logger.error("%s", error, exc_info=None if isinstance(error, Error | OSError) else error)
        raise SystemExit(exit_code(error)) from None


@click.command
def demo() -> None:
    """Run a small cluster, and show what each link carried."""
    from contrada.operations.demo import run_demo

    run_demo(say, write)


@click.command
@click.argument("file", required=False)
@click.option("--name", metavar="NAME", help="Which of the file's brokers to be, or a new name.")
@click.option("--data-dir", metavar="DIR", help="Without FILE: its folder, or none for memory.")
@_address_option("--join", "A broker of the cluster to join; repeatable.", multiple=True)
@click.option("--discover", is_flag=True, help="Announce it by mDNS. Without FILE, join so too.")
@click.option("--cluster", metavar="NAME", help="Join only the cluster of this name.")
@click.option("--token", metavar="TOKEN", help="An admin's, to join. Default: CONTRADA_TOKEN")
@click.option(
    "--certs",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="To join with TLS: the folder with ca.pem, NAME.pem and NAME.key.",
)
@_address_option("--listen", "What a joining broker binds. Default: its address toward the cluster")
@_address_option("--address", "What others dial, if that is not what it binds.")
@_address_option("--http", "What a joining broker binds for HTTP.")
@_address_option("--mqtt", "What a joining broker binds for MQTT.")
@_address_option("--stomp", "What a joining broker binds for STOMP.")
@click.option("--transit/--no-transit", default=True, help="Whether it carries others' events.")
@click.option("--insecure", is_flag=True, help="Trust the network, and join or begin without TLS.")
@_log_format_option
@click.option("--supervised", is_flag=True, hidden=True)
def broker(log_format: str, supervised: bool, **options: Any) -> None:
    """Run one broker. Prints `ready` once it listens.

    FILE is the cluster file. With --join or --discover in its place, the broker takes its settings
    from a running cluster. With none of these, a lone broker listens on 127.0.0.1:7470, and keeps
    its data in ./contrada.data. SIGHUP reloads the file. Ctrl-C or SIGTERM stops the broker, once
    it has handed over its events.
    """
    with _as_service(log_format):
        from contrada.operations.service.broker import run_broker
        from contrada.operations.service.start import Options

        run_broker(Options(**options), say, supervised=supervised)


@click.command
@click.argument("file")
@_log_format_option
def up(file: str, log_format: str) -> None:
    """Run and supervise this host's brokers. Prints `ready` once they are linked.

    FILE is the cluster file, and SIGHUP reloads it. Ctrl-C or SIGTERM stops the brokers, once they
    have handed over their events.
    """
    with _as_service(log_format):
        from contrada.operations.service.up import run_cluster

        run_cluster(file, say)


@click.command
@click.argument("file")
def check(file: str) -> None:
    """Validate a cluster file, and show its tree and weak points."""
    from contrada.operations.check.cluster import describe_cluster
    from contrada.topology.cluster_file import load_cluster

    write(describe_cluster(load_cluster(file)))
