"""From a scenario file to a Scenario, or to a list of all its mistakes.

A sweep is checked by writing each combination of its values into the file's data and reading that,
so a swept value obeys the same rules as any other.
"""

import itertools
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.files.yaml_document import Place, Value, YamlDocument, describe
from contrada.simulations.scenario import (
    GeneratedTopology,
    Scenario,
    Setting,
    Topology,
    WorkloadRecipe,
)
from contrada.simulations.scenario_schema import OptionsSection, ScenarioSection
from contrada.simulations.scenario_sections import Sections
from contrada.topology.measures import as_number
from contrada.topology.strategy import parse_strategy

MAX_RUNS = 5_000

T = TypeVar("T")
Choice: TypeAlias = tuple[int, Value]
"""A swept value, after its position in its list."""

_SECTIONS = ("topology", "workload")


def load_scenario(
    path: str | os.PathLike[str], notify: Callable[[str], None] = lambda note: None
) -> Scenario:
    """Read and check a scenario and the files that it names. Raises FileError."""
    return _Loader(path, notify).load()


class _SweptDocument(YamlDocument):
    """Blames a swept value where it is written, not where it is used."""

    origins: Mapping[Place, Place] = {}

    def complain(self, place: Place, message: str, line: int | None = None) -> None:
        origin = self.origins.get(place, place)
        if origin != place and message.startswith("unknown key"):
            origin = origin[:-1]
        super().complain(origin, message, line)


class _Loader:
    def __init__(self, path: str | os.PathLike[str], notify: Callable[[str], None]) -> None:
        self._document = _SweptDocument(path)
        self._complain = self._document.complain
        self._path = Path(path)
        self._notify = notify

    def load(self) -> Scenario:
        data = {} if self._document.data is None else self._document.data
        section = self._document.validate(ScenarioSection, data, ())
        if section is None:
            self._document.raise_mistakes()
        assert section is not None
        assert isinstance(data, dict)
        strategies = self._distinct(section.strategies, ("strategies",), _parse_strategy_name)
        seeds = self._distinct(section.seeds, ("seeds",), _parse_seed)
        sweep = self._sweep(section.sweep or {})
        runs = math.prod(map(len, sweep.values())) * (len(strategies) or 1) * (len(seeds) or 1)
        if runs > MAX_RUNS:
            count = f"{runs:,}" if runs < 10**15 else "countless"
            self._complain(
                ("sweep",) if sweep else ("seeds",),
                f"this makes {count} runs, and the most is {MAX_RUNS:,}: split the scenario",
            )
            sweep = {key: choices[:1] for key, choices in sweep.items()}
        seed = seeds[0] if seeds else 1
        sections = Sections(self._document, section.faults or [], seed, self._notify)
        settings = [
            self._setting(data, dict(zip(sweep, choices, strict=True)), sections)
            for choices in itertools.product(*sweep.values())
        ]
        self._document.raise_mistakes()
        return Scenario(self._path.stem, tuple(filter(None, settings)), strategies, seeds)

    def _distinct(
        self, values: list[Value], place: Place, parse: Callable[[str], T]
    ) -> tuple[T, ...]:
        if not values:
            self._complain(place, "list at least one, or remove the key")
        parsed: dict[T, None] = {}
        for index, value in enumerate(values):
            try:
                if not isinstance(value, str):
                    raise InputError(f"expected a single value, but found {describe(value)}")
                if (item := parse(value)) in parsed:
                    raise InputError(f"{item} is listed twice: keep one")
                parsed[item] = None
            except InputError as error:
                self._complain((*place, index), str(error))
        return tuple(parsed)

    def _sweep(self, written: dict[str, Value]) -> dict[str, list[Choice]]:
        """The sound values of each sound key."""
        sweep = {}
        for key, values in written.items():
            place = ("sweep", key)
            section, _, name = key.partition(".")
            if key in ("strategies", "seeds", "strategy", "seed"):
                self._complain(place, "list these under strategies or seeds, outside the sweep")
            elif key not in OptionsSection.model_fields and not (section in _SECTIONS and name):
                examples = [*OptionsSection.model_fields, "topology.brokers", "workload.events"]
                examples += [f"workload.{key}" for key in ("subscriptions", "publishers")]
                self._complain(place, f"this cannot be swept: {suggest(key, examples)}")
            elif not isinstance(values, list) or not values:
                self._complain(place, "list the values to try, as in [100, 1000]")
            elif choices := self._choices(values, place):
                sweep[key] = choices
        return sweep

    def _choices(self, values: list[Value], place: Place) -> list[Choice]:
        choices: dict[object, Choice] = {}
        for index, value in enumerate(values):
            if isinstance(value, list | dict):
                message = f"expected a single value, but found {describe(value)}"
                self._complain((*place, index), message)
            elif choices.setdefault(_meaning(value), (index, value)) != (index, value):
                self._complain((*place, index), f"{describe(value)} is listed twice: keep one")
        return list(choices.values())

    def _setting(
        self, data: dict[str, Value], choices: dict[str, Choice], sections: Sections
    ) -> Setting | None:
        data = dict(data)
        origins: dict[Place, Place] = {}
        for key, (index, value) in choices.items():
            section, _, name = key.partition(".")
            origins[(section, name) if name else (key,)] = ("sweep", key, index)
            if not name:
                data[key] = value
            elif isinstance(written := data.get(section) or {}, dict):
                data[section] = {**written, name: value}
        self._document.origins = origins
        given = {key: data[key] for key in OptionsSection.model_fields if key in data}
        options = self._document.validate(OptionsSection, given, ())
        parts = sections.read(data)
        if options is None or parts is None:
            return None
        topology, workload = parts
        chosen = dict(options)
        if (mirrors := sections.mirrors(chosen.pop("mirrors"), topology)) is not None:
            chosen["mirrors"] = mirrors
        converted = _converted(chosen, topology, workload)
        parameters = {key: converted.get(key, value) for key, (_, value) in choices.items()}
        faults = {"faults": tuple(sections.faults.values())} if sections.faults else {}
        return Setting(topology, workload, chosen | faults, parameters)


def _meaning(value: str | None) -> object:
    """The same for `10`, `010` and `10.0`."""
    return value if (number := as_number(value)) is None else number


def _converted(
    options: dict[str, Any], topology: Topology, workload: WorkloadRecipe
) -> dict[str, Any]:
    """Each value that can be swept, as it was read, by its key in `sweep`."""
    converted = options | {
        f"workload.{name}": value
        for name, value in workload.options.items()
        if not isinstance(value, tuple)
    }
    if isinstance(topology, GeneratedTopology):
        converted |= {f"topology.{name}": value for name, value in topology.options.items()}
        converted["topology.brokers"] = topology.brokers
    return converted


def _parse_strategy_name(text: str) -> str:
    if "," in text:
        raise InputError("put several in brackets, as in [simple, covering]")
    return parse_strategy(text).name


def _parse_seed(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise InputError(
            f"a seed is a whole number of up to 15 digits, not {describe(text)}: write [1, 2, 3]"
        )
    return int(text)
