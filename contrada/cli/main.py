"""The `contrada` command: its subcommands, and how errors become exit codes.

Each subcommand imports what it needs when it runs, so that `pub` never loads the broker.
"""

import os
import sys

import click

from contrada import native
from contrada.cli import (
    backup_commands,
    bench_command,
    bridge_command,
    client_commands,
    cluster_commands,
    deployment_commands,
    lag_commands,
    publish_command,
    queue_commands,
    report_commands,
    retire_command,
    simulation_commands,
    subscribe_command,
)
from contrada.cli.output import OutputClosedError, say
from contrada.errors import Error, exit_code
from contrada.protocol.reasons import first_error

_LEAF = "native" if native.IS_IN_USE else "Python"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List them in the order that a new user needs them."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            # Left to click, it would be a failure.
            ctx.exit(_report(interrupt))
        except click.UsageError as error:
            ctx.exit(_report_misuse(error))


@click.group(
    cls=_Commands,
    commands=[
        cluster_commands.demo,
        cluster_commands.broker,
        cluster_commands.up,
        cluster_commands.check,
        deployment_commands.certs,
        deployment_commands.token,
        deployment_commands.render,
        publish_command.pub,
        subscribe_command.sub,
        report_commands.status,
        lag_commands.lag,
        client_commands.clients,
        client_commands.kick,
        lag_commands.durable,
        queue_commands.queue,
        report_commands.routes,
        report_commands.explain,
        report_commands.covers,
        retire_command.retire,
        backup_commands.backup,
        backup_commands.restore,
        bridge_command.bridge,
        bench_command.bench,
        simulation_commands.sim,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(package_name="contrada", message=f"contrada %(version)s ({_LEAF} leaf)")
def _contrada() -> None:
    """Content-based publish/subscribe over a tree of brokers. To see it work: contrada demo"""


def _report(error: BaseException) -> int:
    """Say what went wrong, and return the exit code. A bug of ours keeps its traceback."""
    error = first_error(error)
    if isinstance(error, OutputClosedError):
        return 0
    if isinstance(error, KeyboardInterrupt):
        return 130
    if not isinstance(error, Error | OSError):
        raise error
    say("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    return exit_code(error)


def _report_misuse(error: click.UsageError) -> int:
    """In the form of our other errors. Click would also echo an argument's terminal escapes."""
    say(f"error: {(message := error.format_message())}")
    if "unexpected extra argument" in message:
        say('hint: put double quotes around a filter or a name with spaces: "price < 100"')
    if error.ctx:
        say(f"See: {error.ctx.command_path} --help")
    return 2


def main() -> None:
    try:
        _contrada(prog_name="contrada")
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        sys.exit(_report(error))
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            # Python would try again as it exits, and turn our exit code into 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
