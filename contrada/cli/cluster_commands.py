"""The commands that run brokers or read their file."""

import click

from contrada.cli.output import say, write


@click.command
def demo() -> None:
    """Run a small cluster, and show what each link carried."""
    from contrada.operations.demo import run_demo

    run_demo(say, write)


@click.command
@click.argument("file", required=False)
@click.option("--name", metavar="NAME", help="Which of the file's brokers to be.")
@click.option("--supervised", is_flag=True, hidden=True)
def broker(file: str | None, name: str | None, supervised: bool) -> None:
    """Run one broker. Prints `ready` once it listens.

    FILE is the cluster file. Without it, a lone broker.
    """
    from contrada.operations.broker import run_broker

    run_broker(file, name, say, until_input_ends=supervised)


@click.command
@click.argument("file")
def up(file: str) -> None:
    """Run and supervise this host's brokers. Prints `ready` once they are linked."""
    from contrada.operations.up import run_cluster

    run_cluster(file, say)


@click.command
@click.argument("file")
def check(file: str) -> None:
    """Validate a cluster file, and show its tree and weak points."""
    from contrada.operations.check import describe_cluster
    from contrada.topology.cluster_file import load_cluster

    write(describe_cluster(load_cluster(file)))
