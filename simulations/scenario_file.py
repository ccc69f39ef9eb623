"""From a scenario file to a Scenario, or to a list of all its mistakes.

A sweep is checked by writing each combination of its values into the file's data and reading that,
so a swept value obeys the same rules as any other.
"""

import itertools
import math
import os
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.files.yaml_document import Place, Value, YamlDocument, describe
from contrada.simulations.faults import Fault, check_fault
from contrada.simulations.scenario import (
    Attachment,
    FixedTopology,
    GeneratedTopology,
    Scenario,
    Setting,
    Topology,
    WorkloadRecipe,
)
from contrada.simulations.scenario_schema import (
    DEFAULT_BROKERS,
    FaultSection,
    GraphFileSection,
    OptionsSection,
    ScenarioSection,
    check_choice,
    path_fields,
    section_for,
)
from contrada.simulations.workloads import WORKLOADS
from contrada.topology.generators import GENERATORS
from contrada.topology.graph_files import read_graph
from contrada.topology.measures import as_number
from contrada.topology.strategy import parse_strategy

MAX_RUNS = 5_000
MAX_FAULTS = 1_000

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
        self._seed = 1
        self._known: dict[str, Any] = {}
        self._traces: dict[int, Any] = {}
        self._checked: set[tuple[int, ...]] = set()
        self._faults: dict[Place, Fault] = {}

    def load(self) -> Scenario:
        data = {} if self._document.data is None else self._document.data
        section = self._document.validate(ScenarioSection, data, ())
        if section is None:
            self._document.raise_mistakes()
        assert section is not None
        assert isinstance(data, dict)
        strategies = self._distinct(section.strategies, ("strategies",), _parse_strategy_name)
        seeds = self._distinct(section.seeds, ("seeds",), _parse_seed)
        self._seed = seeds[0] if seeds else 1
        sweep = self._sweep(section.sweep or {})
        runs = math.prod(map(len, sweep.values())) * (len(strategies) or 1) * (len(seeds) or 1)
        if runs > MAX_RUNS:
            count = f"{runs:,}" if runs < 10**15 else "countless"
            self._complain(
                ("sweep",) if sweep else ("seeds",),
                f"this makes {count} runs, and the most is {MAX_RUNS:,}: split the scenario",
            )
            sweep = {key: choices[:1] for key, choices in sweep.items()}
        self._faults = self._read_faults(section.faults or [])
        settings = [
            self._setting(data, dict(zip(sweep, choices, strict=True)))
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

    def _setting(self, data: dict[str, Value], choices: dict[str, Choice]) -> Setting | None:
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
        topology = self._once(self._topology, data.get("topology"))
        workload = self._once(self._workload, data.get("workload"))
        if options is None or topology is None or workload is None:
            return None
        self._check_trace(workload, topology)
        self._check_faults(topology)
        converted = _converted(dict(options), topology, workload)
        parameters = {key: converted.get(key, value) for key, (_, value) in choices.items()}
        faults = {"faults": tuple(self._faults.values())} if self._faults else {}
        return Setting(topology, workload, dict(options) | faults, parameters)

    def _read_faults(self, values: list[Value]) -> dict[Place, Fault]:
        if len(values) > MAX_FAULTS:
            message = (
                f"there are {len(values):,}, and the most is {MAX_FAULTS:,}: split the scenario"
            )
            self._complain(("faults",), message)
            return {}
        faults: dict[Place, Fault] = {}
        for index, value in enumerate(values):
            if section := self._document.validate(FaultSection, value, ("faults", index)):
                try:
                    faults["faults", index] = section.to_fault()
                except InputError as error:
                    if not self._document.has_mistake(("faults", index)):
                        self._complain(("faults", index), str(error))
        return faults

    def _check_faults(self, topology: Topology) -> None:
        if not (self._faults and self._is_new(topology)):
            return
        graph = topology.graph(self._seed)
        for place, fault in self._faults.items():
            try:
                check_fault(fault, graph)
            except InputError as error:
                self._complain(place, str(error))

    def _is_new(self, *parts: object) -> bool:
        """Whether these are asked about for the first time. `_once` keeps them alive."""
        key = tuple(map(id, parts))
        is_new = key not in self._checked
        self._checked.add(key)
        return is_new

    def _once(self, read: Callable[[Any], T], value: object) -> T:
        """Most settings share their sections, and reading one may mean reading a large file."""
        key = f"{read.__name__} {value!r}"
        if key not in self._known:
            self._known[key] = read(value)
        result: T = self._known[key]
        return result

    def _topology(self, value: Value) -> Topology | None:
        place = ("topology",)
        if not isinstance(value, dict) or ("kind" in value) == ("file" in value):
            self._complain(place, "write either {kind: waxman, brokers: 50} or {file: net.gml}")
            return None
        if "file" in value:
            section = self._document.validate(GraphFileSection, value, place)
            return None if section is None else self._once(self._graph_file, section.file)
        kind = self._kind(value["kind"], "topology", GENERATORS)
        options = None if kind is None else self._options(GENERATORS[kind], value, place)
        if kind is None or options is None:
            return None

        def make(**given: Any) -> GeneratedTopology | None:
            has_all = len(given) == len(options)
            brokers = given.pop("brokers", DEFAULT_BROKERS)
            # After a refusal only further ones are sought, and a large network takes long to make.
            topology = GeneratedTopology(kind, brokers if has_all else 1, given)
            topology.graph(self._seed)
            return topology if has_all else None

        return self._make(make, options, place)

    def _graph_file(self, name: str) -> FixedTopology | None:
        try:
            return FixedTopology(read_graph(self._resolve(name), notify=self._notify))
        except InputError as error:
            self._complain(("topology", "file"), str(error))
            return None

    def _workload(self, value: Value) -> WorkloadRecipe | None:
        place = ("workload",)
        value = {} if value is None else value
        if not isinstance(value, dict):
            self._complain(place, "write it like {kind: stocks, subscriptions: 1000}")
            return None
        implied = "trace" if "filters" in value else "stocks"
        kind = self._kind(value.get("kind", implied), "workload", WORKLOADS)
        options = None if kind is None else self._options(WORKLOADS[kind], value, place)
        if kind is None or options is None:
            return None
        names = [name for name in path_fields(WORKLOADS[kind]) if name in options]
        paths = {name: self._resolve(options.pop(name)) for name in names}
        attachments = {}
        for name, path in paths.items():
            try:
                attachments[name] = Attachment.read(path)
            except InputError as error:
                self._complain((*place, name), str(error))
        workload = self._make(lambda **rest: WORKLOADS[kind](**rest, **paths), options, place)
        if workload is None or len(attachments) < len(paths):
            return None
        recipe = WorkloadRecipe(kind, options, attachments)
        if paths:
            self._traces[id(recipe)] = workload
        return recipe

    def _check_trace(self, recipe: WorkloadRecipe, topology: Topology) -> None:
        """Play the user's own files here, where a mistake can be told by their real names."""
        if id(recipe) not in self._traces or not self._is_new(recipe, topology):
            return
        try:
            self._traces[id(recipe)].script(topology.graph(self._seed), random.Random(self._seed))
        except InputError as error:
            self._blame(error, recipe.options, ("workload",))

    def _kind(self, value: Value, section: str, known: Mapping[str, object]) -> str | None:
        try:
            return check_choice(f"kind of {section}", known, value)
        except ValueError as error:
            self._complain((section, "kind"), str(error))
            return None

    def _options(
        self, maker: Callable[..., object], value: Value, place: Place
    ) -> dict[str, Any] | None:
        section = self._document.validate(section_for(maker), value, place)
        if section is None:
            return None
        return {name: item for name, item in section if name in section.model_fields_set - {"kind"}}

    def _make(self, make: Callable[..., T], options: dict[str, Any], place: Place) -> T | None:
        """A maker stops at the first value that it refuses, so leave that out and ask again."""
        remaining = dict(options)
        while True:
            try:
                return make(**remaining)
            except InputError as error:
                if (name := self._blame(error, remaining, place)) is None:
                    return None
                del remaining[name]

    def _blame(self, error: InputError, options: Mapping[str, Any], place: Place) -> str | None:
        """Complain at the option that the message starts with, if any, and return its name."""
        name, _, rest = str(error).partition(" ")
        if name in options:
            self._complain((*place, name), rest)
            return name
        self._complain(place, str(error))
        return None

    def _resolve(self, name: str) -> Path:
        return self._path.parent / os.path.expanduser(name)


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
