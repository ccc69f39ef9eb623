"""The commands with which an admin looks into a work queue, and steers it."""

from typing import Any

import click

from contrada.cli.lag_commands import check_seconds
from contrada.cli.options import access_options, json_option
from contrada.cli.output import say, write
from contrada.cli.values import DURATION, WholeNumber
from contrada.client.api import arguments
from contrada.errors import Error, InputError
from contrada.operations.access import Access
from contrada.operations.tables import count_of
from contrada.protocol.commands import (
    DeleteQueue,
    PeekQueue,
    PurgeQueue,
    QueueCommand,
    RetryDeadLetters,
)
from contrada.protocol.queues import MAX_PEEKED

_timeout_option = click.option(
    "--timeout", type=DURATION, default="30", metavar="SECONDS", help="Stop after this long."
)


@click.group
def queue() -> None:
    """Look into a work queue, empty it, or retry its dead letters."""


@queue.command
@click.argument("name")
@click.option("--count", type=WholeNumber(1, MAX_PEEKED), default=10, metavar="N", help="How many.")
@click.option("--dead-letters", is_flag=True, help="Show those that were set aside instead.")
@access_options
@json_option
def peek(name: str, count: int, dead_letters: bool, access: Access, as_json: bool) -> None:
    """Print the events that are next, without taking them."""
    from contrada.files.json_lines import to_json

    report = _give(access, PeekQueue(name, count, dead_letters), as_json)
    if not as_json and report["events"]:
        write("\n".join(map(to_json, report["events"])))


@queue.command
@click.argument("name")
@_timeout_option
@access_options
@json_option
def purge(name: str, timeout: float, access: Access, as_json: bool) -> None:
    """Drop all the events that wait. Those that consumers hold stay, and so do dead letters."""
    report = _give(access, PurgeQueue(name, check_seconds(timeout)), as_json)
    if not as_json:
        held = f"; consumers still hold {report['leased']:,}" if report["leased"] else ""
        write(f"purged {count_of(report['purged'], 'event')} from {name}{held}")
    if not report["is_complete"]:
        raise Error("--timeout ran out with events left: run it again")


@queue.command
@click.argument("name")
@_timeout_option
@access_options
@json_option
def retry(name: str, timeout: float, access: Access, as_json: bool) -> None:
    """Put the dead letters back in the queue, each with all its tries."""
    report = _give(access, RetryDeadLetters(name, check_seconds(timeout)), as_json)
    if not as_json:
        write(f"put {count_of(report['retried'], 'dead letter')} back in {name}")
    if not report["is_complete"]:
        raise Error("some are left, as the queue is full or --timeout ran out: run it again later")


@queue.command
@click.argument("name")
@click.option("--yes", is_flag=True, help="Delete it. Without this, only say what would go.")
@access_options
@json_option
def delete(name: str, yes: bool, access: Access, as_json: bool) -> None:
    """Delete the events and dead letters of a queue that was removed or moved."""
    report = _give(access, DeleteQueue(name, is_dry_run=not yes), as_json)
    for broker, facts in () if as_json else report["brokers"].items():
        events, dead = (
            count_of(facts["events"], "event"),
            count_of(facts["dead_letters"], "dead letter"),
        )
        write(
            f"{'deleted' if yes else 'would delete'} {name} at {broker}, with {events} and {dead}"
        )
    if not yes:
        raise InputError("nothing was deleted: add --yes")


def _give(access: Access, command: QueueCommand, as_json: bool) -> dict[str, Any]:
    from contrada.client.api.queue_reports import merge_answer, merge_deletion
    from contrada.files.json_lines import to_json

    arguments.name("a queue's name", command.queue)
    with access.as_operator() as client:
        answers = client._give(command)
    if isinstance(command, DeleteQueue):
        report = merge_deletion(command, answers)
    else:
        report = merge_answer(command, answers)
    if as_json:
        write(to_json(report))
    if names := ", ".join(report["unreachable"]):
        say(f"warning: {names} did not answer, and may have more for this queue")
    return report
