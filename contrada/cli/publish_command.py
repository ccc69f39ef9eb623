"""The command that publishes."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from contrada.cli.options import access_options, treat_termination_as_interrupt
from contrada.cli.output import say, write
from contrada.cli.values import DURATION, WholeNumber, typed_filter
from contrada.client.api.arguments import key
from contrada.errors import InputError
from contrada.operations.access import Access
from contrada.protocol.priorities import NAMES, Priority


@click.command
@click.argument("attributes", nargs=-1, metavar="[NAME=VALUE ...]")
@click.option("--file", metavar="FILE", help="JSON Lines, JSON or CSV; - is standard input.")
@click.option("--advertise", metavar="FILTER", help="A filter that all these events match.")
@click.option(
    "--priority", type=click.Choice(NAMES), default="normal", help="A higher overtakes a lower."
)
@click.option(
    "--ttl", type=DURATION, metavar="SECONDS", help="Drop events undelivered after this: 30, or 2m."
)
@click.option("--retain-key", metavar="KEY", help="Keep the event as this key's current value.")
@click.option("--retain-by", metavar="NAME", help="Keep each, with this attribute as its key.")
@click.option("--id", metavar="KEY", help="An idempotency key: a repeat within an hour is dropped.")
@click.option("--type", "event_type", metavar="CLASS", help="Publish as this class, such as Order.")
@click.option("--forget", multiple=True, metavar="KEY", help="Remove this key's value, and end.")
@click.option("--transaction", is_flag=True, help="Publish the whole file, or none of it.")
@click.option("--request", is_flag=True, help="Print the first reply, waiting up to --ttl or 10 s.")
@access_options
@click.option("--format", metavar="FORMAT", help="json or csv, if the file's name misleads.")
@click.option("--encoding", metavar="NAME", help="The file's, if not UTF-8: such as utf-16.")
@click.option("--delimiter", metavar="CHARACTER", help="CSV: one character, or tab.")
@click.option("--decimal", metavar="MARK", help="CSV: the decimal mark, . or ,")
@click.option(
    "--header-line",
    type=WholeNumber(1),
    metavar="N",
    help="CSV: the line that names the columns.",
)
@click.option(
    "--text", "text_columns", multiple=True, metavar="COLUMN", help="CSV: keep this column as text."
)
@click.option("--missing", multiple=True, metavar="CELL", help="CSV: this cell means no value.")
@click.option(
    "--state-file",
    metavar="FILE",
    help="Keep events here until acknowledged, and send what it holds.",
)
@click.option(
    "--give-up-after",
    default="30s",
    type=DURATION,
    metavar="SECONDS",
    help="Fail after this long without a connection.",
)
def pub(
    attributes: Sequence[str],
    file: str | None,
    advertise: str | None,
    priority: Priority,
    ttl: float | None,
    retain_key: str | None,
    retain_by: str | None,
    id: str | None,
    event_type: str | None,
    forget: Sequence[str],
    transaction: bool,
    request: bool,
    access: Access,
    state_file: str | None,
    give_up_after: float,
    **reading: Any,
) -> None:
    """Publish one event, or a file of them.

    A VALUE is a number or boolean if JSON reads it so, and otherwise text. NAME:=JSON is explicit.
    With --file, these are added to every event.
    """
    from contrada.operations.attributes import parse_attributes
    from contrada.operations.publishing.handling import Handling
    from contrada.operations.publishing.publisher import Destination
    from contrada.operations.publishing.single import forget_keys, publish_one, request_one

    treat_termination_as_interrupt()
    given = parse_attributes(attributes)
    advertisement = None if advertise is None else typed_filter(advertise)
    to = Destination(access, advertisement, state_file, give_up_after)
    handling = Handling(priority, ttl, retain_key, retain_by, transaction, id, event_type)
    if file is None and any(reading.values()):
        raise InputError(
            "--format, --encoding and the options for CSV say how to read --file. For text in an "
            """argument, write 'NAME:="42"'"""
        )
    if request:
        if not given or file or forget or state_file or handling != Handling(priority, ttl):
            raise InputError(
                "--request sends one event: give NAME=VALUE pairs, and no --file, --forget, "
                "--state-file, --transaction, --id, --type or key to retain"
            )
        write(request_one(to, given, priority, ttl, say))
        return
    if forget:
        if given or file is not None or handling != Handling(priority):
            raise InputError("--forget publishes no event: give it alone, or with --priority")
        forget_keys(to, list(map(key, forget)), priority, say)
        return
    if file is None:
        if not given and state_file is None:
            raise InputError("nothing to publish: give NAME=VALUE pairs, or --file")
        publish_one(to, given, handling, say)
        return
    from contrada.files.read_options import ReadOptions
    from contrada.operations.publishing.file import publish_file
    from contrada.operations.publishing.progress import Progress

    publish_file(to, file, ReadOptions(**reading), given, handling, Progress(say, sys.stderr))
