"""The cluster file's mirrors."""

from collections.abc import Collection, Iterator, Mapping

from contrada.errors import InputError
from contrada.files.yaml_document import Place, Value, YamlDocument
from contrada.topology.cluster_schema import MirrorSection, check_broker
from contrada.topology.model import Broker, Link, Mirror

MAX_MIRRORS = 2


def read_mirrors(document: YamlDocument, value: Value, place: Place) -> tuple[Mirror, ...]:
    """Each is a broker's name, or a map. One alone needs no list."""
    values = value if isinstance(value, list) else [value] if value else []
    mirrors = []
    for index, each in enumerate(values):
        at = (*place, index)
        if isinstance(each, str) and len(names := each.replace(",", " ").split()) > 1:
            document.complain(at, f"write several as a list: mirrors: [{', '.join(names)}]")
        elif not (isinstance(each, str) or (isinstance(each, dict) and "broker" in each)):
            document.complain(at, "write a broker's name, or {broker: NAME, wait: false}")
        elif section := document.validate(
            MirrorSection, {"broker": each} if isinstance(each, str) else each, at
        ):
            mirrors.append(Mirror(section.broker, section.wait))
    return tuple(mirrors)


def mirrors_from_python(origin: str, given: object) -> tuple[Mirror, ...]:
    """The same forms, as an argument of a function."""
    mirrors = []
    for each in given if isinstance(given, list | tuple) else [given]:
        match {"wait": True, **each} if isinstance(each, Mapping) else each:
            case str(name):
                mirrors.append(Mirror(name))
            case {"broker": str(name), "wait": bool(wait), **others} if not others:
                mirrors.append(Mirror(name, wait))
            case _:
                raise InputError(
                    f"a mirror of {origin} is a name, or as in "
                    f"{{'broker': 'hub', 'wait': False}}, not {each!r}"
                )
    return tuple(mirrors)


def check_mirrors(
    document: YamlDocument, brokers: Mapping[str, Broker], links: Collection[Link]
) -> None:
    for name, broker in brokers.items():
        place = ("brokers", name, "mirrors")
        named = dict.fromkeys(each.broker for each in broker.mirrors[:MAX_MIRRORS])
        for mirror in named:
            check_broker(document, place, mirror, brokers)
        for mistake in mirror_mistakes(broker, brokers, links):
            document.complain(place, mistake)


def mirror_mistakes(
    origin: Broker, brokers: Mapping[str, Broker], links: Collection[Link]
) -> Iterator[str]:
    """What is wrong with one broker's mirrors, apart from names that are no broker's."""
    name, names = origin.name, [each.broker for each in origin.mirrors]
    if names and origin.data_dir is None:
        yield f"{name} has data_dir: none, so there is no log to mirror"
    if len(names) > MAX_MIRRORS:
        yield f"{name} has {len(names)} mirrors, and the most is {MAX_MIRRORS}"
    elif len(set(names)) < len(names):
        yield f"{names[0]} is named twice: keep one"
    for mirror in dict.fromkeys(each for each in names[:MAX_MIRRORS] if each in brokers):
        if mirror == name:
            yield f"{name} cannot mirror itself: name another broker"
        elif brokers[mirror].data_dir is None:
            yield f"{mirror} has data_dir: none, and a mirror needs a disk"
        elif not any({each.dialler, each.listener} == {name, mirror} for each in links):
            yield f"a mirror must be a neighbour: add [{name}, {mirror}] under links"
