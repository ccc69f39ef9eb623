"""What `covers` prints."""

from contrada import Filter
from contrada.covering.relation import compare
from contrada.files.json_lines import to_json

_VERDICTS = {
    "equal": "equal: both match the same events",
    "covers": "covers: the first matches every event that the second does",
    "covered": "covered: the second matches every event that the first does",
    "overlap": "overlap: some events match both, but neither is known to cover the other",
    "disjoint": "disjoint: no event matches both",
    "unknown": "unknown: no relation can be proved, so brokers forward both",
}


def describe_relation(first: Filter, second: Filter) -> str:
    relation = compare(first, second)
    examples = (
        ("only the first matches: ", relation.only_first),
        ("only the second matches:", relation.only_second),
        ("both match:             ", relation.both),
    )
    lines = [f"  {label} {to_json(event)}" for label, event in examples if event is not None]
    return "\n".join([_VERDICTS[relation.kind], *lines])
