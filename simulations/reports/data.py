"""Results for other programs: JSON, and CSV with one observation to a row."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from contrada.simulations.reports.measures import MEASURES
from contrada.simulations.results import BrokerLoad, LinkLoad
from contrada.simulations.sweep import Outcome

FORMAT_VERSION = 1


def format_json(name: str, outcomes: Sequence[Outcome]) -> str:
    runs = [
        {
            "parameters": dict(outcome.job.setting.parameters),
            "files": outcome.job.setting.file_names(),
            **outcome.run.to_dict(),
        }
        for outcome in outcomes
    ]
    document = {
        "format": FORMAT_VERSION,
        "version": version("contrada"),
        "scenario": name,
        "brokers": max(len(outcome.run.brokers) for outcome in outcomes),
        "runs": runs,
    }
    return json.dumps(document, indent=2)


def format_csv_files(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """Return each file's text by its name. All start with the same columns, to join them on."""
    headings = ["run", *outcomes[0].job.setting.parameters, "strategy", "seed"]
    keyed = [
        (
            [number, *each.job.setting.parameters.values(), each.run.strategy, each.run.seed],
            each.run,
        )
        for number, each in enumerate(outcomes, 1)
    ]
    files = {
        "runs.csv": _format_csv(
            [*headings, "brokers", *MEASURES],
            (
                [*key, len(run.brokers), *(getattr(run, name) for name in MEASURES)]
                for key, run in keyed
            ),
        )
    }
    for part, load_type in (("links", LinkLoad), ("brokers", BrokerLoad)):
        names = [field.name for field in dataclasses.fields(load_type)]
        files[f"{part}.csv"] = _format_csv(
            [*headings, *names],
            (
                [*key, *(getattr(load, name) for name in names)]
                for key, run in keyed
                for load in getattr(run, part)
            ),
        )
    return files


def _format_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, and brokers' names come from files."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
