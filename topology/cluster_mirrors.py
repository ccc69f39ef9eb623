"""The cluster file's mirrors."""

from collections.abc import Collection, Mapping

from contrada.files.yaml_document import Place, Value, YamlDocument
from contrada.topology.cluster_schema import MirrorSection, check_broker
from contrada.topology.model import Broker, Link, Mirror

MAX_MIRRORS = 2


def read_mirrors(document: YamlDocument, value: Value, place: Place) -> tuple[Mirror, ...]:
    """Each is a broker's name, or a map. One alone needs no list."""
    values = value if isinstance(value, list) else [value] if value else []
    long_forms = ({"broker": each} if isinstance(each, str) else each for each in values)
    sections = [
        document.validate(MirrorSection, v, (*place, at)) for at, v in enumerate(long_forms)
    ]
    return tuple(Mirror(each.broker, each.wait) for each in sections if each)


def check_mirrors(
    document: YamlDocument, brokers: Mapping[str, Broker], links: Collection[Link]
) -> None:
    linked = {frozenset((each.dialler, each.listener)) for each in links}
    for name, broker in brokers.items():
        place, names = ("brokers", name, "mirrors"), [each.broker for each in broker.mirrors]
        if names and broker.data_dir is None:
            document.complain(place, f"{name} has data_dir: none, so there is no log to mirror")
        if len(names) > MAX_MIRRORS:
            document.complain(place, f"there are {len(names)}, and the most is {MAX_MIRRORS}")
        elif len(set(names)) < len(names):
            document.complain(place, f"{names[0]} is named twice")
        for mirror in dict.fromkeys(names[:MAX_MIRRORS]):
            if mirror == name:
                document.complain(place, f"{name} cannot mirror itself: name another broker")
            elif not check_broker(document, place, mirror, brokers):
                continue
            elif brokers[mirror].data_dir is None:
                document.complain(place, f"{mirror} has data_dir: none, and a mirror needs a disk")
            elif frozenset((name, mirror)) not in linked:
                document.complain(
                    place, f"a mirror must be a neighbour: add [{name}, {mirror}] under links"
                )
