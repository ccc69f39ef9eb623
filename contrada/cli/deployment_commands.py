"""The commands that take a cluster to other hosts."""

import json
import secrets
from pathlib import Path

import click

from contrada.cli.options import json_option
from contrada.cli.output import say, write


@click.command
@click.argument("file")
@click.option("--renew", is_flag=True, help="Reissue every broker's certificate and key.")
@click.option(
    "--name", "names", multiple=True, metavar="NAME", help="Reissue only this broker's; repeatable."
)
@click.option(
    "--join",
    "members",
    multiple=True,
    metavar="NAME",
    help="Issue one for a broker that will join.",
)
@click.option(
    "--user",
    "users",
    multiple=True,
    metavar="NAME",
    help="Issue one for this user's device, and none for brokers; repeatable.",
)
@click.option("--days", default=365, metavar="N", help="How long new certificates last.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="HOST",
    help="A further name or IP address that clients dial; repeatable.",
)
def certs(
    file: str,
    renew: bool,
    names: tuple[str, ...],
    members: tuple[str, ...],
    users: tuple[str, ...],
    days: int,
    hosts: tuple[str, ...],
) -> None:
    """Issue the certificates that a cluster file's brokers lack.

    FILE is the cluster file, and they go into its tls.dir. An authority that is already there is
    reused.
    """
    from contrada.operations.certificates.issuing import (
        describe_distribution,
        issue_certificates,
        issue_to_users,
        with_members,
    )
    from contrada.topology.cluster_file import load_outline

    def warn(message: str) -> None:
        say(f"warning: {message}, or new certificates will lack that host")

    if users:
        if renew or names or members or hosts:
            raise click.UsageError("--user goes only with --days: run it again for the brokers")
        cluster = load_outline(file)
        issue_to_users(cluster, users, days, say)
        assert cluster.tls is not None
        say(f"\nThe files are in {cluster.tls.folder}\n  A device needs its pair, and ca.pem.")
        return
    cluster = load_outline(file, on_unknown_host=warn)
    cluster, names = with_members(cluster, members), (*names, *members)
    issue_certificates(cluster, renew=renew, names=names, days=days, hosts=hosts, say=say)
    assert cluster.tls is not None
    say(f"\n{describe_distribution(cluster.tls)}")


@click.command
@json_option
def token(as_json: bool) -> None:
    """Make a random token for a user, and its hash for the cluster file."""
    from contrada.topology.tokens import Token

    secret = secrets.token_hex(24)
    made = {"token": secret, "hash": Token.parse(secret).hashed}
    write(json.dumps(made) if as_json else "\n".join(f"{k + ':':6} {v}" for k, v in made.items()))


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
