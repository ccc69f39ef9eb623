"""One HTML page that holds all it needs."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from importlib.metadata import version

from contrada.simulations.faults import describe_fault
from contrada.simulations.reports.measures import (
    FAULT_MEASURES,
    MEASURES,
    Group,
    describe_parameters,
    describe_wrong_deliveries,
    group_seeds,
    have_faults,
    headline_measures,
    summary_table,
)
from contrada.simulations.scenario import GeneratedTopology, Setting
from contrada.simulations.sweep import Outcome

MAX_PLOTS = 12
PLOTS_ADVICE = 'plots and maps need matplotlib: in a clone of Contrada, pip install ".[plots]"'

_PLOTTED = (
    "event_hops",
    "false_positives",
    "busiest_broker_events",
    "filters_sent",
    "table_entries",
    "largest_table",
    "bytes_sent",
    "latency_p99_ms",
    "subscribe_p99_ms",
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: white;
       max-width: 1120px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 1.6em; }
code { display: inline-block; background: #f3f5f7; padding: 1px 8px; margin: 2px 0; }
img { width: 100%; }
.table { overflow: auto; max-height: 80vh; margin: 1em 0; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 8px; text-align: right; border-bottom: 1px solid #e3e6ea; }
th { vertical-align: bottom; position: sticky; top: 0; background: #f3f5f7; }
td { white-space: nowrap; }
.name { text-align: left; }
.wrong { color: #b3261e; font-weight: bold; }
"""


def format_page(name: str, outcomes: Sequence[Outcome], *, with_plots: bool) -> str:
    groups = group_seeds(outcomes)
    seeds = ", ".join(str(run.seed) for run in groups[0].runs)
    wrong = describe_wrong_deliveries(outcomes)
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(name)}: Contrada simulation</title><style>{_STYLE}</style></head><body>",
        f"<h1>{escape(name)}</h1>",
        _describe_setting(outcomes[0].job.setting, len(outcomes[0].run.brokers)),
        _paragraph(f"Seeds: {seeds}. Simulated by Contrada {version('contrada')}."),
        *(f'<p class="wrong">{escape(line)}</p>' for line in wrong),
        "" if wrong else _paragraph(_describe_right_deliveries(outcomes)),
        "<h2>Summary</h2>",
        _paragraph("Each number is the mean of the seeds.") if len(groups[0].runs) > 1 else "",
        _table(groups, headline_measures(groups)),
        *(_faults(outcomes[0].job.setting, groups) if have_faults(groups) else []),
        f"<details><summary>Every measure</summary>{_table(groups, MEASURES)}</details>",
        *(_pictures(outcomes, groups) if with_plots else [_paragraph(f"The {PLOTS_ADVICE}")]),
        "</body></html>\n",
    ]
    return "\n".join(lines)


def _describe_right_deliveries(outcomes: Sequence[Outcome]) -> str:
    if not (warned := sum(bool(each.run.missed_with_warning) for each in outcomes)):
        return "No run had a missed, duplicated or unwanted delivery."
    return (
        f"Subscribers missed events in {warned:,} of {len(outcomes):,} runs, and were warned each "
        'time: see "missed with warning". No run had a silent miss, or a duplicated or unwanted '
        "delivery."
    )


def _describe_setting(setting: Setting, brokers: int) -> str:
    """What all the runs have in common."""
    values = {"topology.brokers": brokers} if not _varies_topology(setting) else {}
    fixed = {**values, "workload.kind": setting.workload.kind, **setting.options}
    if isinstance(setting.topology, GeneratedTopology):
        topology = {"kind": setting.topology.kind, "brokers": setting.topology.brokers}
        topology |= setting.topology.options
        fixed |= {f"topology.{key}": value for key, value in topology.items()}
    fixed |= {f"workload.{key}": value for key, value in setting.workload.options.items()}
    fixed |= setting.file_names()
    return " ".join(
        f"<code>{escape(f'{key}: {_as_written(value)}')}</code>"
        for key, value in sorted(fixed.items())
        if value is not None and key not in (*setting.parameters, "faults")
    )


def _faults(setting: Setting, groups: Sequence[Group]) -> list[str]:
    faults = sorted(setting.options.get("faults", ()), key=lambda fault: fault.at_seconds)
    items = "".join(f"<li>{escape(describe_fault(fault))}</li>" for fault in faults)
    return ["<h2>Faults</h2>", f"<ul>{items}</ul>", _table(groups, FAULT_MEASURES)]


def _as_written(value: object) -> str:
    """As in a scenario file, and not as Python shows it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_written, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_as_written(each)}' for key, each in value.items())}}}"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _varies_topology(setting: Setting) -> bool:
    return any(key.startswith("topology.") for key in setting.parameters)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(groups: Sequence[Group], measures: Sequence[str]) -> str:
    headings, rows = summary_table(groups, measures)
    names = len(headings) - len(measures)

    def row(tag: str, cells: Sequence[str]) -> str:
        starts = [f'<{tag} class="name">'] * names + [f"<{tag}>"] * len(measures)
        pairs = zip(starts, cells, strict=True)
        return f"<tr>{''.join(f'{start}{escape(cell)}</{tag}>' for start, cell in pairs)}</tr>\n"

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="table"><table>{row("th", headings)}{body}</table></div>'


def _pictures(outcomes: Sequence[Outcome], groups: Sequence[Group]) -> Iterator[str]:
    from contrada.simulations.reports.figures import render, style
    from contrada.simulations.reports.maps import plot_maps
    from contrada.simulations.reports.plots import plot_bars, plot_sweep

    with style():
        yield "<h2>Plots</h2>"
        if len(groups[0].runs) > 1:
            yield _paragraph("A thin line runs from the lowest seed's value to the highest.")
        key, slices = _slice_sweep(groups)
        for title, members in list(slices.items())[:MAX_PLOTS]:
            figure = plot_sweep(members, key, _PLOTTED) if key else plot_bars(members, _PLOTTED)
            yield f"<h3>{escape(title)}</h3>" if title else ""
            yield _image(render(figure, "svg"), "The summary table, plotted")
        if len(slices) > MAX_PLOTS:
            yield _paragraph(f"These are {MAX_PLOTS} of {len(slices)} plots. The table has all.")

        last, seed = outcomes[-1].job.setting, outcomes[0].job.seed
        runs = [each.run for each in outcomes if each.job.setting is last and each.job.seed == seed]
        yield "<h2>Load on the overlay</h2>"
        yield _paragraph(
            f"At {describe_parameters({**last.parameters, 'seed': seed})}. A broker's dot grows "
            "with the events that it matched. Grey links carried no event."
        )
        figure = plot_maps(last.topology.graph(seed), runs)
        yield _image(render(figure, "svg"), "A map of the overlay for each strategy")


def _slice_sweep(groups: Sequence[Group]) -> tuple[str | None, dict[str, list[Group]]]:
    """The swept key with the most values goes across. The others get a plot for each value."""
    key = max(
        groups[0].parameters,
        key=lambda key: len({group.parameters[key] for group in groups}),
        default=None,
    )
    slices: dict[str, list[Group]] = {}
    for group in groups:
        others = {name: value for name, value in group.parameters.items() if name != key}
        slices.setdefault(describe_parameters(others), []).append(group)
    return key, slices


def _image(svg: bytes, description: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<img alt="{description}" src="{source}">'
