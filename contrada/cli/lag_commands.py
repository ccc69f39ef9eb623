"""The commands that say how far behind readers are, and delete those that will not be back."""

import json

import click

from contrada.cli.options import access_options, json_option
from contrada.cli.output import say, write
from contrada.cli.values import DURATION, WholeNumber
from contrada.client.api import arguments
from contrada.errors import InputError
from contrada.operations.access import Access
from contrada.protocol.commands import MAX_SECONDS, DeleteDurable, MeasureLag


def check_seconds(seconds: float) -> float:
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--timeout is more than 0 and at most {MAX_SECONDS:g} s, not {seconds:g}")
    return seconds


@click.command
@click.argument("name", required=False)
@access_options
@json_option
@click.option(
    "--limit", type=WholeNumber(1), default=50, metavar="N", help="The most rows to show."
)
@click.option(
    "--timeout", type=DURATION, default="5", metavar="SECONDS", help="For how long origins count."
)
def lag(name: str | None, access: Access, as_json: bool, limit: int, timeout: float) -> None:
    """Show how far behind each subscription and queue is.

    NAME picks a client, a durable subscription or a queue.
    """
    from contrada.client.api.lag import merge_lag
    from contrada.operations.reports.lag import describe_lag

    name = "" if name is None else arguments.name("NAME", name)
    command = MeasureLag(name, check_seconds(timeout))
    with access.as_operator() as client:
        report = merge_lag(client._give(command))
    write(json.dumps(report, indent=2) if as_json else describe_lag(report, limit))


@click.group
def durable() -> None:
    """Manage durable subscriptions. To list them: contrada lag"""


@durable.command
@click.argument("name")
@click.option("--user", default="", metavar="USER", help="Whose it is, if the cluster has users.")
@access_options
@json_option
def delete(name: str, user: str, access: Access, as_json: bool) -> None:
    """Delete a durable subscription's cursor from the cluster.

    A process that has it open gets an error. If its cursor is in a state file, it is only unlisted.
    """
    from contrada.client.api.lag import merge_deletion

    command = DeleteDurable(user and arguments.name("--user", user), arguments.name("NAME", name))
    with access.as_operator() as client:
        report = merge_deletion(command, client._give(command))
    if as_json:
        write(json.dumps(report, indent=2))
        return
    for each in report["deleted"]:
        verb = (
            "deleted" if each["cursor"] == "cluster" else "unlisted, but still in its state file:"
        )
        write(f"{verb} {name!r}, for {each['filter']!r}")
    if report["unreachable"]:
        say(f"note: {', '.join(report['unreachable'])} will hear of it when back in reach")
