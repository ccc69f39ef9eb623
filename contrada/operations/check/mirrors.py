"""What `check` says about how many copies each broker's events have."""

from collections import defaultdict

from contrada.operations.tables import list_some
from contrada.protocol.hosts import is_loopback, is_wildcard
from contrada.topology.model import Broker, Cluster


def describe_copies(cluster: Cluster) -> str:
    brokers = cluster.brokers.values()
    lines = [f"  {each.name}: {_describe_mirrors(each)}" for each in brokers if each.mirrors]
    if alone := [each.name for each in brokers if each.data_dir and not each.mirrors]:
        lines.append(f"  {list_some(alone)}: one copy, which is lost with its disk (no mirrors)")
    if in_memory := [each.name for each in brokers if not each.data_dir]:
        lines.append(f"  {list_some(in_memory)}: one copy, in memory, which a restart loses")
    sharing: dict[str, dict[str, None]] = defaultdict(dict)
    for origin in brokers:
        for mirror in origin.mirrors:
            if host := _shared_host(cluster, origin, cluster.brokers[mirror.broker]):
                sharing[host][origin.name] = None
    lines += [
        f"warning: a mirror of {list_some(list(names))} is on its origin's host ({host}), "
        "so one failure may take both copies"
        for host, names in sharing.items()
    ]
    return "\n".join(["Copies of each broker's events:", *lines])


def _describe_mirrors(broker: Broker) -> str:
    waited = [each.broker for each in broker.mirrors if each.wait]
    later = " and ".join(each.broker for each in broker.mirrors if not each.wait)
    if not waited:
        return f"one copy when acknowledged, and later also at {later}"
    text = f"also at {' or '.join(waited)} when acknowledged"
    text += f", and later at {later}" if later else ""
    return text + (f"; it takes no events while {waited[0]} is away" if len(waited) == 1 else "")


def _shared_host(cluster: Cluster, origin: Broker, mirror: Broker) -> str | None:
    """A folder's name says nothing, as each host has its own. Nor does loopback behind a tunnel."""
    host, pair = _host(origin), {origin.name, mirror.name}
    is_tunnelled = any(each.via and {each.dialler, each.listener} == pair for each in cluster.links)
    return host if host == _host(mirror) and not is_tunnelled else None


def _host(broker: Broker) -> str | None:
    if broker.address is None or is_wildcard(broker.address.host):
        return None
    return "loopback" if is_loopback(broker.address.host) else broker.address.host.lower()
