"""What to simulate: some settings, each run under every strategy with every seed."""

import hashlib
import random
import stat
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from contrada.errors import FileError
from contrada.protocol.limits import MIB
from contrada.simulations.script import Workload
from contrada.simulations.sensors import Sensors
from contrada.simulations.stocks import Stocks
from contrada.simulations.trace import Trace
from contrada.topology.generators import GENERATORS
from contrada.topology.graph import Graph
from contrada.units import format_size

MAX_ATTACHMENT_SIZE = 1024 * MIB
WORKLOADS: dict[str, type[Workload]] = {"stocks": Stocks, "sensors": Sensors, "trace": Trace}
DEFAULT_TREE = "minimum-latency"
DEFAULT_STRATEGIES = ("flooding", "simple", "covering", "covering+advertisements")

Parameter: TypeAlias = str | int | float | bool | None


@dataclass(frozen=True, slots=True)
class GeneratedTopology:
    """A kind of network. Each seed draws its own."""

    kind: str
    brokers: int
    options: Mapping[str, Any] = field(default_factory=dict)

    def graph(self, seed: int) -> Graph:
        rng = random.Random(f"topology {seed}")
        return GENERATORS[self.kind](self.brokers, rng, **self.options)

    def identity(self) -> object:
        return [self.kind, self.brokers, self.options]


@dataclass(frozen=True, slots=True)
class FixedTopology:
    network: Graph
    file_name: str | None = None

    def graph(self, seed: int) -> Graph:
        return self.network

    def identity(self) -> object:
        return [list(self.network.nodes(data=True)), list(self.network.edges(data=True))]


Topology: TypeAlias = GeneratedTopology | FixedTopology


@dataclass(frozen=True, slots=True)
class Attachment:
    """A copy of an input file. It travels with a run, since a worker may be on another host."""

    file_name: str
    digest: str
    compressed: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "Attachment":
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise FileError(f"cannot read {path}: it is not a plain file")
            if status.st_size > MAX_ATTACHMENT_SIZE:
                raise FileError(
                    f"{path} has {status.st_size:,} bytes, and the most is "
                    f"{format_size(MAX_ATTACHMENT_SIZE)}: use a part of it"
                )
            content = path.read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        digest = hashlib.sha256(content).hexdigest()
        return cls(path.name, digest, zlib.compress(content, 1))

    @property
    def suffixes(self) -> str:
        return "".join(Path(self.file_name).suffixes)


@dataclass(frozen=True, slots=True)
class WorkloadRecipe:
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, Attachment] = field(default_factory=dict)
    """The options that name files."""

    @contextmanager
    def unpacked(self) -> Iterator[Workload]:
        with tempfile.TemporaryDirectory(prefix="contrada-") as directory:
            paths = {}
            for name, attachment in self.attachments.items():
                paths[name] = Path(directory, name + attachment.suffixes)
                paths[name].write_bytes(zlib.decompress(attachment.compressed))
            yield WORKLOADS[self.kind](**self.options, **paths)

    def identity(self) -> object:
        files = {name: [each.suffixes, each.digest] for name, each in self.attachments.items()}
        return [self.kind, self.options, files]


@dataclass(frozen=True, slots=True)
class Setting:
    """One point of a sweep."""

    topology: Topology
    workload: WorkloadRecipe
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `simulate`, such as the tree."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """The swept keys, and their values here."""

    def file_names(self) -> dict[str, str]:
        """Name its input files by their keys. Folders are left out, as reports get passed on."""
        attachments = self.workload.attachments
        names = {f"workload.{key}": each.file_name for key, each in attachments.items()}
        if isinstance(self.topology, FixedTopology) and self.topology.file_name:
            return {"topology.file": self.topology.file_name, **names}
        return names

    def identity(self) -> object:
        """Plain data that differs whenever the results could."""
        return [self.topology.identity(), self.workload.identity(), self.options]


@dataclass(frozen=True, slots=True)
class Job:
    setting: Setting
    strategy: str
    seed: int

    def __str__(self) -> str:
        values = {**self.setting.parameters, "seed": self.seed}
        return ", ".join([self.strategy, *(f"{key} {value}" for key, value in values.items())])


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    settings: tuple[Setting, ...]
    strategies: tuple[str, ...] = DEFAULT_STRATEGIES
    seeds: tuple[int, ...] = (1,)

    def jobs(self) -> list[Job]:
        return [
            Job(setting, strategy, seed)
            for setting in self.settings
            for strategy in self.strategies
            for seed in self.seeds
        ]


def default_scenario(file_name: str, graph: Graph) -> Scenario:
    """A first look at a network, small enough to take seconds."""
    sizes = {"subscriptions": 200, "publishers": 5, "events": 500, "symbols": 100}
    workload = WorkloadRecipe("stocks", sizes)
    setting = Setting(FixedTopology(graph, file_name), workload, {"tree": DEFAULT_TREE})
    return Scenario(file_name, (setting,))
