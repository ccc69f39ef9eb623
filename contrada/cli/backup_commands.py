"""The commands that copy a broker's log to a folder, and back."""

from pathlib import Path

import click

from contrada.cli.options import access_options, treat_termination_as_interrupt
from contrada.cli.output import say
from contrada.operations.access import Access


def _folder(context: click.Context, parameter: click.Parameter, text: str) -> Path:
    if not text:
        raise click.BadParameter("it is empty")
    return Path(text)


@click.command
@click.argument("folder", callback=_folder)
@access_options
def backup(folder: Path, access: Access) -> None:
    """Copy a running broker's log to FOLDER.

    If FOLDER has an earlier backup of that broker, only what is new is fetched. In a cluster with
    users, this takes an admin's token.
    """
    from contrada.operations.backups.backup import back_up

    if len(access.urls) > 1:
        raise click.UsageError("a backup is of one broker: give one --url")
    treat_termination_as_interrupt()
    say(back_up(access, folder))


@click.command
@click.argument("folder", callback=_folder)
@click.argument("file", required=False)
@click.option("--name", metavar="NAME", help="Which of the file's brokers to restore.")
@click.option("--data-dir", metavar="DIR", help="Without FILE: the lone broker's folder.")
@click.option("--overwrite", is_flag=True, help="Replace the log that the broker has.")
def restore(
    folder: Path, file: str | None, name: str | None, data_dir: str | None, overwrite: bool
) -> None:
    """Put the backup in FOLDER into a stopped broker's data_dir.

    FILE is the cluster file. Choose the broker as for `contrada broker`.
    """
    from contrada.operations.backups.restore import restore
    from contrada.operations.service.choice import choose_broker

    treat_termination_as_interrupt()
    cluster, name = choose_broker(file, name, data_dir, "restore FOLDER")
    say(restore(folder, cluster, name, overwrite=overwrite))
