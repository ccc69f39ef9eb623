"""The commands that run brokers or read their file."""

from typing import Annotated

import typer

from contrada.cli.output import say, write

ClusterFile = Annotated[str, typer.Argument(metavar="FILE", help="The cluster file.")]


def demo() -> None:
    """Run a small cluster, and show what each link carried."""
    from contrada.operations.demo import run_demo

    run_demo(say, write)


def broker(
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="The cluster file. Without it, a lone broker."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Which of the file's brokers to be.")] = None,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run one broker. Prints `ready` once it listens."""
    from contrada.operations.broker import run_broker

    run_broker(file, name, say, until_input_ends=supervised)


def up(file: ClusterFile) -> None:
    """Run and supervise this host's brokers. Prints `ready` once they are linked."""
    from contrada.operations.up import run_cluster

    run_cluster(file, say)


def check(file: ClusterFile) -> None:
    """Validate a cluster file, and show its tree and weak points."""
    from contrada.operations.check import describe_cluster
    from contrada.topology.cluster_file import load_cluster

    write(describe_cluster(load_cluster(file)))
