"""What `check` says about a valid cluster."""

from contrada.operations.tables import count_of, format_table
from contrada.topology.hosts import is_loopback
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.shape import descend, islands, neighbours
from contrada.topology.tree import spanning_tree

_MAX_NAMED = 6


def describe_cluster(cluster: Cluster) -> str:
    tree = spanning_tree(cluster.links)
    in_tree = set(tree)
    standby = [link for link in cluster.links if link not in in_tree]
    sections = [
        f"cluster {cluster.name} is valid: {count_of(len(cluster.brokers), 'broker')}, "
        f"{count_of(len(cluster.links), 'link')}",
        _draw_tree(cluster, tree),
    ]
    if standby:
        lines = [f"  {link.dialler} - {link.listener}, cost {link.cost:g}" for link in standby]
        title = "Standby links (connected, but they carry no events and do not take over):"
        sections.append("\n".join([title, *lines]))
    sections.append("\n".join(["Single points of failure:", *_weak_points(cluster, tree)]))
    exposed = [
        name
        for name, broker in cluster.brokers.items()
        if (bound := broker.listen or broker.address) and not is_loopback(bound.host)
    ]
    if exposed:
        sections.append(
            f"Listening beyond loopback, with no encryption or authentication: {_list(exposed)}"
        )
    return "\n\n".join(sections)


def _draw_tree(cluster: Cluster, tree: list[Link]) -> str:
    beside = neighbours(tree)
    root = max(cluster.brokers, key=lambda name: len(beside[name]))
    costs = {frozenset((link.dialler, link.listener)): link.cost for link in tree}
    rows = [(root, _whereabouts(cluster.brokers[root]), "")]
    rows += [
        (
            f"{'   ' * (depth - 1)}+- {name}",
            _whereabouts(cluster.brokers[name]),
            f"{costs[frozenset((parent, name))]:g}",
        )
        for depth, parent, name in descend(tree, root)
    ]
    return format_table(("tree", "address", "link cost"), rows)


def _whereabouts(broker: Broker) -> str:
    if broker.address is None:
        return f"listens on {broker.listen}"
    return f"{broker.address}" + (f", listens on {broker.listen}" if broker.listen else "")


def _weak_points(cluster: Cluster, tree: list[Link]) -> list[str]:
    """Judged on the tree alone, since no standby link replaces one that fails."""
    if not tree:
        return [f"  broker {name}, the only one" for name in cluster.brokers]
    lines = []
    for name in cluster.brokers:
        _, *cut_off = islands((other for other in cluster.brokers if other != name), tree)
        if cut_off:
            names = [other for group in cut_off for other in group]
            lines.append(f"  broker {name}: losing it cuts off {_list(names)}")
    for link in tree:
        _, smaller = islands(cluster.brokers, (other for other in tree if other is not link))
        lines.append(
            f"  link {link.dialler} - {link.listener}: losing it cuts off {_list(smaller)}"
        )
    return lines


def _list(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
