"""The command that takes a broker out of the cluster."""

import json

import click

from contrada.cli.options import access_options, json_option
from contrada.cli.output import write
from contrada.cli.values import DURATION
from contrada.errors import InputError
from contrada.operations.access import Access
from contrada.protocol.frames import RETIRING


@click.command
@click.argument("name")
@access_options
@json_option
@click.option(
    "--wait", type=DURATION, default="10", metavar="SECONDS", help="For readers to catch up."
)
@click.option("--force", is_flag=True, help="After that, go on whatever is lost.")
@click.option("--undo", is_flag=True, help="Let the broker serve again, or its name be used again.")
def retire(name: str, access: Access, as_json: bool, wait: float, force: bool, undo: bool) -> None:
    """Drain a broker, and have the cluster forget it.

    It says who has yet to read the log of broker NAME, and then leaves it running with no clients.
    """
    from contrada.operations import retire as retiring
    from contrada.topology.model import NAME

    if not NAME.fullmatch(name):
        raise InputError(f"{name!r:.80} is not a broker's name")
    if undo:
        report = retiring.undo_retirement(access, name)
    else:
        report = retiring.retire(access, name, wait_seconds=wait, force=force)
    write(json.dumps(report, indent=2) if as_json else retiring.describe_retirement(report))
    if report["state"] == RETIRING:
        raise SystemExit(1)
