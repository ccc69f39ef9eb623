"""The files that an output directory gets."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

from contrada.files.atomic import write_atomically
from contrada.simulations.reports.data import format_csv_files, format_json
from contrada.simulations.reports.page import PLOTS_ADVICE, format_page
from contrada.simulations.sweep import Outcome


def write_reports(
    directory: Path, name: str, outcomes: Sequence[Outcome], notify: Callable[[str], None]
) -> None:
    with_plots = importlib.util.find_spec("matplotlib") is not None
    if not with_plots:
        notify(PLOTS_ADVICE)

    def write(file_name: str, text: str) -> None:
        write_atomically((directory / file_name, text.encode(errors="backslashreplace"), None))

    write("results.json", format_json(name, outcomes) + "\n")
    for file_name, text in format_csv_files(outcomes).items():
        write(file_name, text)
    write("report.html", format_page(name, outcomes, with_plots=with_plots))
