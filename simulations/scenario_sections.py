"""A scenario file's `topology`, `workload` and `faults`, and whether they fit each other."""

import os
import random
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from contrada.errors import InputError
from contrada.files.yaml_document import Place, Value, YamlDocument
from contrada.simulations.faults import Fault, check_fault
from contrada.simulations.mirrors import choose_mirrors
from contrada.simulations.scenario import (
    WORKLOADS,
    Attachment,
    FixedTopology,
    GeneratedTopology,
    Topology,
    WorkloadRecipe,
)
from contrada.simulations.scenario_schema import (
    DEFAULT_BROKERS,
    FaultSection,
    GraphFileSection,
    check_choice,
    path_fields,
    section_for,
)
from contrada.topology.cluster_mirrors import MAX_MIRRORS, read_mirrors
from contrada.topology.generators import GENERATORS
from contrada.topology.graph_files import read_graph

MAX_FAULTS = 1_000

T = TypeVar("T")


class Sections:
    """Notes its mistakes in `document`. Networks and workloads are tried out with `seed`."""

    def __init__(
        self, document: YamlDocument, faults: list[Value], seed: int, notify: Callable[[str], None]
    ) -> None:
        self._document = document
        self._complain = document.complain
        self._directory = Path(document.name).parent
        self._seed = seed
        self._notify = notify
        self._known: dict[str, Any] = {}
        self._traces: dict[int, Any] = {}
        self._checked: set[tuple[int, ...]] = set()
        self.faults = self._read_faults(faults)

    def read(self, data: Mapping[str, Value]) -> tuple[Topology, WorkloadRecipe] | None:
        """Return the topology and workload of one setting, or None if either has a mistake."""
        topology = self._once(self._topology, data.get("topology"))
        workload = self._once(self._workload, data.get("workload"))
        if topology is None or workload is None:
            return None
        self._check_trace(workload, topology)
        self._check_faults(topology)
        return topology, workload

    def mirrors(self, value: Value, topology: Topology) -> int | dict[str, Any] | None:
        """Return the `mirrors` of one setting, as `simulate` takes them."""
        place = ("mirrors",)
        if value is None:
            return None
        if isinstance(value, str) and value in map(str, range(MAX_MIRRORS + 1)):
            return int(value)
        if not isinstance(value, dict):
            self._complain(
                place,
                f"write how many each broker has, up to {MAX_MIRRORS}, or name them: {{b1: [b2]}}",
            )
            return None
        chosen = {
            name: [asdict(each) for each in read_mirrors(self._document, theirs, (*place, name))]
            for name, theirs in value.items()
        }
        try:
            if self._is_new(topology, value):
                choose_mirrors(chosen, topology.graph(self._seed))
        except InputError as error:
            self._complain(place, str(error))
        return chosen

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
        if not (self.faults and self._is_new(topology)):
            return
        graph = topology.graph(self._seed)
        for place, fault in self.faults.items():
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
        path = self._resolve(name)
        try:
            return FixedTopology(read_graph(path, notify=self._notify), path.name)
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
                attachments[name] = self._once(Attachment.read, path)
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
        return self._directory / os.path.expanduser(name)
