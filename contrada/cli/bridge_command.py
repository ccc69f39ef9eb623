"""The commands that join a cluster to another messaging system."""

import contextlib
from collections.abc import Sequence
from typing import Any

import click

from contrada.cli.options import access_options, treat_termination_as_interrupt
from contrada.cli.output import say
from contrada.cli.values import typed_query
from contrada.errors import InputError
from contrada.operations.access import Access
from contrada.units import parse_since


@click.group
def bridge() -> None:
    """Carry events to and from another messaging system."""


@bridge.command
@click.option("--bootstrap", metavar="HOST:PORT", help="Kafka's brokers, with commas between.")
@click.option("--import", "imports", multiple=True, metavar="TOPIC", help="Repeat it for several.")
@click.option("--retain", "retains", is_flag=True, help="Keep each imported key's latest record.")
@click.option("--export", metavar="FILTER", help="The events to send to Kafka.")
@click.option("--to", metavar="TOPIC", help="Where those go.")
@click.option("--key", metavar="NAME", help="The attribute that is their records' key.")
@click.option("--since", metavar="WHEN", help="A new export starts 10m ago, or at an ISO time.")
@click.option("--name", default="contrada-bridge", metavar="NAME", help="It resumes by this name.")
@click.option("--state-file", metavar="FILE", help="For the export's place. Default: the cluster.")
@click.option("--skip-refused", "skips_refused", is_flag=True, help="Warn of a refusal, and go on.")
@click.option("--config", metavar="FILE", help="librdkafka's properties, as NAME=VALUE lines.")
@click.option("-X", "--property", "given", multiple=True, metavar="NAME=VALUE", help="One more.")
@access_options
def kafka(
    access: Access,
    bootstrap: str | None,
    export: str | None,
    since: str | None,
    state_file: str | None,
    config: str | None,
    given: Sequence[str],
    **others: Any,
) -> None:
    """Import Kafka topics as events, and export a filter to a topic, at least once.

    Prints `ready` once it has reached both sides. Ctrl-C or SIGTERM stops it.
    """
    from contrada.operations.kafka.settings import Settings, read_properties

    properties = read_properties(config, given)
    if bootstrap:
        properties["bootstrap.servers"] = bootstrap
    query = None if export is None else typed_query(export)
    settings = Settings(properties=properties, export=query, **others)
    start = None if since is None else parse_since(since, "--since")
    try:
        from contrada.operations.kafka.bridge import run_bridge
    except ModuleNotFoundError:
        raise InputError("the bridge needs the extra: pip install 'contrada[kafka]'") from None
    treat_termination_as_interrupt()
    with contextlib.suppress(KeyboardInterrupt):
        run_bridge(access, settings, state_file, start, say)
