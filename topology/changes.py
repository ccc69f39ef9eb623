"""Which changes to a cluster file a running broker can take up."""

from contrada.errors import FileError
from contrada.topology.model import GATEWAYS, Cluster


def check_reloadable(old: Cluster, new: Cluster, name: str) -> None:
    if name not in new.brokers:
        raise FileError(f"the file no longer has broker {name}: to remove it, stop it")
    before, after = _fixed(old, name), _fixed(new, name)
    if changed := [key for key, value in before.items() if after[key] != value]:
        raise FileError(f"only a restart can change {', '.join(changed)}")


def _fixed(cluster: Cluster, name: str) -> dict[str, object]:
    broker = cluster.brokers[name]
    return {
        "the cluster's name": cluster.name,
        "the strategy": cluster.strategy.name,
        "the root": cluster.root,
        "whether there is TLS": cluster.tls is None,
        f"where {name} listens": broker.listen or broker.address,
        **{f"brokers.{name}.{key}": broker.gateways.get(key) for key in GATEWAYS},
        f"brokers.{name}.data_dir": broker.data_dir,
    }
