"""The commands that take a cluster to other hosts."""

from pathlib import Path

import click

from contrada.cli.output import say


@click.command
@click.argument("file")
@click.option(
    "--for",
    "target",
    required=True,
    type=click.Choice(["systemd", "compose", "kubernetes"]),
    help="What will run the brokers.",
)
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write. It is created if need be.",
)
@click.option(
    "--image", metavar="NAME:TAG", help="The containers' image. Default: contrada:VERSION"
)
def render(file: str, target: str, out: Path, image: str | None) -> None:
    """Write the files that deploy a cluster, and print the next steps.

    FILE is the cluster file. No token or key is copied.
    """
    from contrada.operations.render.run import render_deployment

    say(render_deployment(file, target, out, image))
