"""The commands that run brokers or read their file."""

import contextlib
from collections.abc import Iterator

import click

from contrada.cli.output import say, write
from contrada.errors import Error, exit_code
from contrada.protocol.reasons import first_error

_log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Of the log, on standard error.",
)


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
@click.option("--name", metavar="NAME", help="Which of the file's brokers to be.")
@click.option("--data-dir", metavar="DIR", help="Without FILE: its folder, or none for memory.")
@_log_format_option
@click.option("--supervised", is_flag=True, hidden=True)
def broker(
    file: str | None, name: str | None, data_dir: str | None, log_format: str, supervised: bool
) -> None:
    """Run one broker. Prints `ready` once it listens.

    FILE is the cluster file. Without it, a lone broker listens on 127.0.0.1:7470, and keeps its
    data in ./contrada.data. SIGHUP reloads the file. Ctrl-C or SIGTERM stops the broker, once it
    has handed over its events.
    """
    with _as_service(log_format):
        from contrada.operations.service.broker import run_broker

        run_broker(file, name, data_dir, say, supervised=supervised)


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
