"""One reading of a cluster file, and the brokers that this host runs by it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from contrada.topology.cluster_file import load_cluster
from contrada.topology.credentials import credentials_of
from contrada.topology.model import Cluster


@dataclass(frozen=True, slots=True)
class Assignment:
    path: str
    text: str = field(repr=False)
    clusters: dict[str, Cluster]
    """The cluster as each of those brokers sees it."""

    @classmethod
    def check(cls, path: str, text: str, names: Iterable[str]) -> "Assignment":
        """Load it for each broker. Raises FileError if one lacks a variable or certificate."""
        clusters = {name: load_cluster(path, broker=name, text=text) for name in names}
        for name, cluster in clusters.items():
            credentials_of(cluster, name)
        return cls(path, text, clusters)

    @property
    def cluster(self) -> Cluster:
        return next(iter(self.clusters.values()))
