"""Tags: how a routed filter says that its subscriber conflates.

    celsius > 90        celsius > 90 AND "$contrada_paced" IS NULL

No event has such an attribute, so the term is always true. A filter without it covers one with it,
and never the other way round. So if only tagged filters on a link match an event, then nobody
behind the link needs every event.
"""

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse

LATEST = 1
"""Its subscriber has `latest_by` alone, and wants each event for as long as it can keep up."""
PACED = 2
"""Its subscriber has `min_interval`."""
TAGS = (LATEST, PACED)

_NAMES = {LATEST: "$contrada_latest", PACED: "$contrada_paced"}
_TERMS = {tag: parse_shared(f'"{name}" IS NULL') for tag, name in _NAMES.items()}
_TEXTS = set(map(str, _TERMS.values()))


def tag_for(interval_seconds: float) -> int:
    return PACED if interval_seconds else LATEST


def tagged(filter: Filter, tag: int) -> Filter:
    return parse_shared(str(filter & _TERMS[tag]))


def tag_of(filter: Filter) -> int:
    """0 unless all that it matches is under a tag. It may be a merger of several filters."""
    text = str(filter)
    for tag, name in _NAMES.items():
        if name in text and _TERMS[tag].covers(filter):
            return tag
    return 0


def may_be_tagged(filter: Filter) -> bool:
    text = str(filter)
    return any(name in text for name in _NAMES.values())


def names_tag(filter: Filter) -> bool:
    named = syntax.attributes(parse(str(filter))) if may_be_tagged(filter) else ()
    return any(each.path in _NAMES.values() for each in named)


def without_tag(text: str) -> str:
    """A routed filter as people should see it, if it ends with its tag."""
    for term in _TEXTS:
        text = "" if text == term else text.removesuffix(f" AND {term}")
    return text


def is_tag(node: syntax.Node) -> bool:
    return syntax.render(node) in _TEXTS
