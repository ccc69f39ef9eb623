"""What `explain` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from contrada.covering.language.syntax import render_scalar
from contrada.operations.reports.common import describe_client, describe_unread, join_lines
from contrada.operations.tables import count_of


def describe_explanation(report: Mapping[str, Any]) -> str:
    origin, brokers = report["origin"], report["brokers"]
    total = sum(facts["matching"] for facts in brokers.values())
    lines = [f"Published at {origin}, it would reach {count_of(total, 'subscription')}.", ""]
    if counting := sum(facts["counting"] for facts in brokers.values()):
        folded = f"It would be folded into totals at {origin}, for "
        lines.insert(1, f"{folded}{count_of(counting, 'subscription')}.")
    lines += [origin, *(f"  {line}" for line in _subscriptions(brokers[origin]))]
    depths = {origin: 0}
    for hop in report["hops"]:
        depth = depths[hop["to"]] = depths[hop["from"]] + 1
        indent = "  " * depth
        lines.append(f"{indent}{hop['from']} -> {hop['to']}: {_verdict(hop)}")
        lines += [f"{indent}  {line}" for line in _subscriptions(brokers[hop["to"]])]
    notes = []
    if not brokers[origin]["advertised"]:
        notes.append(
            f"No client of {origin} has advertised such an event. A publisher that advertises "
            "nothing may send it; one that advertises something else gets an error."
        )
    for name, facts in brokers.items():
        notes += [f"At {name}, {line}" for line in describe_unread(facts)]
    if report["unreachable"]:
        notes.append(
            f"Unreachable: {', '.join(report['unreachable'])}. Subscribers there catch up once "
            "they can be reached: see contrada status."
        )
    return join_lines(lines + ["", *notes] * bool(notes))


def _verdict(hop: Mapping[str, Any]) -> str:
    if hop["matching"]:
        trimmed = f", with only {', '.join(hop['carries'])}" if hop["carries"] else ""
        trimmed += ", unless a newer one replaces it at the origin" if hop["conflated"] else ""
        return f"crosses, for {count_of(hop['matching'], 'subscription')}{trimmed}"
    if hop["crosses"]:
        return "crosses, though nobody there wants it: the strategy sends more than is asked for"
    if hop["counting"]:
        return f"only its totals cross, for {count_of(hop['counting'], 'subscription')}"
    return "does not cross, as nobody there wants it"


def _subscriptions(facts: Mapping[str, Any]) -> Iterator[str]:
    for each in facts["matches"]:
        late = " once it has caught up" if each["catching_up"] else ""
        yield f"reaches {describe_client(each)}{late}: {_filter(each)}"
    for each in facts["counted_by"]:
        yield f"counts for {describe_client(each)}: {_filter(each)}"
    for each in facts["misses"]:
        yield f"misses {describe_client(each)}: {_filter(each)}"
        if each["forbidden"]:
            yield f"  user {each['user']} may not see this event"
        for fail in each["fails"]:
            found = ", ".join(_found(name, value) for name, value in fail["found"].items())
            why = "; ".join(filter(None, [found, *fail["notes"]]))
            yield f"  fails {fail['condition']}" + (f": {why}" if why else "")
    reached = facts["matching"] + facts["counting"] - len(facts["matches"] + facts["counted_by"])
    missed = facts["missing"] - len(facts["misses"])
    if reached or missed:
        yield f"not listed: {reached:,} reached and {missed:,} missed (see --client and --limit)"


def _filter(subscription: Mapping[str, Any]) -> str:
    text: str | None = subscription["filter"]
    if text is None:
        return f"one of {subscription['filters']:,} filters"
    others = subscription["filters"] - 1
    return f"{text} (the nearest found among {others + 1:,})" if others else text


def _found(name: str, value: Any) -> str:
    if value is None:
        return f"{name} is absent"
    # Text that looks like a number is the commonest surprise.
    return f"{name} is {'the text ' * isinstance(value, str)}{render_scalar(value)}"
