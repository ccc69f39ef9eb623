"""The kinds of value that options take. Click names the option in each complaint."""

from collections.abc import Callable

import click

import contrada
from contrada.cli.output import say
from contrada.errors import InputError
from contrada.units import parse_duration, parse_size


class WholeNumber(click.IntRange):
    name = "whole number"


def _naming_the_option(parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return convert


DURATION = _naming_the_option(parse_duration)
SIZE = _naming_the_option(parse_size)


def typed_query(text: str) -> contrada.Query:
    """As `typed_filter`, for a subscription."""
    from contrada.covering.warnings import first_query_warning

    query = contrada.Query(text)
    if warning := first_query_warning(text):
        say(f"note: {warning}")
    return query


def typed_filter(text: str) -> contrada.Filter:
    """Parse a filter from the command line, and warn if it seems to have lost its quotes."""
    from contrada.covering.warnings import first_warning

    parsed = contrada.Filter(text)
    if warning := first_warning(text):
        say(f"note: {warning}")
    return parsed
