"""The `contrada` command: its subcommands, and how errors become exit codes.

Each subcommand imports what it needs when it runs, so that `pub` never loads the broker.
"""

import os
import sys
from typing import Annotated

import typer

from contrada.cli import client_commands, cluster_commands, simulation_commands
from contrada.cli.output import OutputClosedError, say, write
from contrada.errors import Error, InputError

app = typer.Typer(
    help="Content-based publish/subscribe over a tree of brokers. To see it work: contrada demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    cluster_commands.demo,
    cluster_commands.broker,
    cluster_commands.up,
    cluster_commands.check,
    client_commands.pub,
    client_commands.sub,
    client_commands.status,
    client_commands.routes,
    client_commands.covers,
    simulation_commands.sim,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        write(f"contrada {version('contrada')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _report(error: BaseException) -> int:
    """Say what went wrong, and return the exit code. A bug of ours keeps its traceback."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OutputClosedError):
        return 0
    if isinstance(error, KeyboardInterrupt):
        return 130
    if not isinstance(error, Error | OSError):
        raise error
    say("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    return 2 if isinstance(error, InputError) else 1


def main() -> None:
    try:
        app(prog_name="contrada")
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        sys.exit(_report(error))
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            # Python would try again as it exits, and turn our exit code into 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
