"""What `check` says about a valid cluster."""

from contrada.operations.check.mirrors import describe_copies
from contrada.operations.check.peers import describe_peers
from contrada.operations.check.security import describe_security
from contrada.operations.tables import count_of, format_table, list_some
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.shape import descend, leaves_of, partitions
from contrada.topology.tree import neighbours, spanning_tree
from contrada.units import format_size


def describe_cluster(cluster: Cluster) -> str:
    tree = spanning_tree(cluster.links, leaves_of(cluster.brokers.values()))
    in_tree = set(tree)
    standby = [link for link in cluster.links if link not in in_tree]
    sections = [
        f"cluster {cluster.name} is valid: {count_of(len(cluster.brokers), 'broker')}, "
        f"{count_of(len(cluster.links), 'link')}",
        _draw_tree(cluster, tree),
    ]
    if standby:
        lines = [f"  {link.dialler} - {link.listener}, cost {link.cost:g}" for link in standby]
        title = "Standby links (connected, and ready to take over):"
        sections.append("\n".join([title, *lines]))
    sections.append("\n".join(["Single points of failure:", *_weak_points(cluster, tree)]))
    sections.append(describe_copies(cluster))
    if cluster.queues:
        sections.append(_describe_queues(cluster))
    if cluster.peers:
        sections.append(describe_peers(cluster))
    sections += describe_security(cluster)
    return "\n\n".join(sections)


def _draw_tree(cluster: Cluster, tree: list[Link]) -> str:
    beside = neighbours(tree)
    root = max(cluster.brokers, key=lambda name: len(beside[name]))
    costs = {frozenset((link.dialler, link.listener)): link.cost for link in tree}
    rows = [(root, _describe_broker(cluster.brokers[root]), "")]
    rows += [
        (
            f"{'   ' * (depth - 1)}+- {name}",
            _describe_broker(cluster.brokers[name]),
            f"{costs[frozenset((parent, name))]:g}",
        )
        for depth, parent, name in descend(tree, root)
    ]
    return format_table(("tree", "address", "link cost"), rows)


def _describe_queues(cluster: Cluster) -> str:
    queues = cluster.queues.values()
    rows: list[tuple[str | int, ...]] = [
        (
            q.name,
            q.broker,
            "(webhook)" if q.is_webhook else f"{q.ack_timeout:g}s",
            q.max_tries,
            format_size(q.max_size),
            str(q.filter),
        )
        for q in queues
    ]
    warnings = [
        f"warning: {q.broker} has data_dir: none, so its restart repeats queue {q.name}'s events"
        for q in queues
        if not cluster.brokers[q.broker].data_dir
    ]
    headings = ("queue", "broker", "ack timeout", "max tries", "max size", "filter")
    return "\n".join([format_table(headings, rows), *warnings])


def _describe_broker(broker: Broker) -> str:
    facts = (
        broker.address and str(broker.address),
        broker.listen and f"listens on {broker.listen}",
        *(f"{key.upper()} on {bound}" for key, bound in broker.gateways.items()),
        None if broker.data_dir else "data in memory",
        None if broker.transit else "no transit",
    )
    return ", ".join(filter(None, facts))


def _weak_points(cluster: Cluster, tree: list[Link]) -> list[str]:
    """What no standby link makes up for."""
    if not tree:
        return [f"  broker {name}, the only one" for name in cluster.brokers]
    brokers, links = cluster.brokers.values(), cluster.links
    losses = [
        (f"broker {lost.name}", partitions([each for each in brokers if each is not lost], links))
        for lost in brokers
    ]
    losses += [
        (
            f"link {lost.dialler} - {lost.listener}",
            partitions(brokers, (each for each in links if each is not lost)),
        )
        for lost in tree
    ]
    lines = [
        f"  {what}: losing it cuts off {list_some([name for group in cut_off for name in group])}"
        for what, (_, *cut_off) in losses
        if cut_off
    ]
    return lines or ["  none"]
