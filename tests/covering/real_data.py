"""Random filters on times, lists, places, networks and text, with their meaning by other libraries.

As in `samples`, each is (text, truth). Times and lists are SQLite's, areas are shapely's, distances
are GeographicLib's on a sphere, and networks are `ipaddress`'s.
"""

import ipaddress
import json
import math
import re
import sqlite3
from datetime import UTC, datetime, timedelta, timezone

import shapely
from geographiclib.geodesic import Geodesic

from tests.covering.samples import OPERATORS, all_of, any_of, negation

SPHERE = Geodesic(6_371_008.8, 0)
SQLITE = sqlite3.connect(":memory:")
SQLITE.execute("PRAGMA case_sensitive_like = ON")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
# Siena, the poles, either side of 180°, and where the equator meets Greenwich.
CENTRES = [(43.32, 11.33), (90, 0), (-89.99, 70), (-16.8, 179.99), (65, -180), (0, 0)]
ODD = [None, 5, "", "x", True, [], ["x"], {"k": 1}, b"x", math.nan]


def sql(expression, *parameters):
    return SQLITE.execute(f"SELECT {expression}", parameters).fetchone()[0]


def condition_in_sql(expression, *parameters):
    return None if (truth := sql(expression, *parameters)) is None else bool(truth)


def on(name, kinds, truth):
    """Unknown if the attribute is absent, and false if it has another type."""

    def test(event):
        value = event.get(name)
        return None if value is None or value != value else type(value) in kinds and truth(value)

    return test


# Times


def a_time(rng):
    moment = NOON + timedelta(
        milliseconds=rng.choice([0, 1, 500, 1000, 3_600_000]) * rng.randint(-13, 13)
    )
    zone = timezone(timedelta(minutes=rng.choice([0, 0, 120, -300, 345, 840])))
    spec = rng.choice(["milliseconds", "microseconds", "auto"])
    text = moment.astimezone(zone).isoformat(rng.choice("TT "), spec)
    return text.replace("+00:00", rng.choice(["Z", "z", "+00:00", "-00:00"]))


def times(rng):
    symbol, one, other = rng.choice(list(OPERATORS)), a_time(rng), a_time(rng)
    text, meaning = rng.choice(
        [
            (f"t {symbol} '{one}'", f"t {symbol} one"),
            (f"TIMESTAMP '{one}' {symbol} t", f"one {symbol} t"),
            (f"t BETWEEN '{one}' AND '{other}'", "t BETWEEN one AND other"),
            (f"t NOT BETWEEN '{one}' AND '{other}'", "t NOT BETWEEN one AND other"),
            (f"t IN ('{one}', '{other}')", "t IN (one, other)"),
            (f"t NOT IN ('{one}', '{other}')", "t NOT IN (one, other)"),
        ]
    )
    query = f"{meaning} FROM (SELECT julianday(?) t, julianday(?) one, julianday(?) other)"
    return text, on("t", [str], lambda t: condition_in_sql(query, t, one, other))


# Lists


def lists(rng):
    symbol, low = rng.choice(list(OPERATORS)), rng.randrange(12)
    tag, other = rng.choices(["a", "b", "ab", "abc", "cab", "d"], k=2)
    source, member, test = rng.choice(
        [
            ("xs", "", f"{symbol} {low}"),
            ("xs", "", f"BETWEEN {low} AND {low + rng.randrange(6)}"),
            ("xs", "", f"NOT BETWEEN {low} AND {low + 2}"),
            ("xs", "", f"IN ({low}, 3)"),
            ("xs", "", rng.choice(["IS NULL", "IS NOT NULL"])),
            ("xs", "", f"+ 1 {symbol} {low}"),
            ("tags", "", f"= '{tag}'"),
            ("tags", "", f"{rng.choice(['', 'NOT'])} IN ('{tag}', '{other}')"),
            ("tags", "", f"LIKE '{rng.choice(['', '%'])}{tag}{rng.choice(['', '%'])}'"),
            ("items", ".sku", f"{symbol} '{tag}'"),
        ]
    )
    quantifier = rng.choice(["ANY", "ALL"])
    text = f"{quantifier}({source}){member} {test}"
    element = f"json_extract(value, '${member}')" if member else "value"
    # SQL's own IN gives the three values: true if any is, else unknown if any is.
    among = f"IN (SELECT {element} {test} FROM json_each(?))"
    query = f"1 {among}" if quantifier == "ANY" else f"0 NOT {among}"
    if rng.random() < 0.35:
        source, text = "tags", f"'{tag}' {rng.choice(['', '', '', 'NOT'])} IN tags"
        query = text.replace("tags", "(SELECT value FROM json_each(?))")
    return text, on(source, [list], lambda items: condition_in_sql(query, json.dumps(items)))


# Places


def near(rng, centre, metres):
    found = SPHERE.Direct(*centre, rng.uniform(0, 360), rng.uniform(0, metres))
    return found["lat2"], found["lon2"]


def a_place(rng):
    centre = rng.choice(CENTRES)
    if rng.random() < 0.25:  # On the grid of the polygons, and so often on an edge.
        return _on_grid(rng, centre)[::-1]
    return near(rng, centre, rng.choice([1000, 30_000, 30_000, 3_000_000]))


def _on_grid(rng, centre, reach=4):
    y, x = (round(each) + rng.randint(-reach, reach) / 8 for each in centre)
    return min(180, max(-180, x)), min(90, max(-90, y))


def an_area(rng, centre):
    while True:
        reach = rng.choice([2, 4, 12])
        one, other = (
            shapely.MultiPoint(
                [_on_grid(rng, centre, size) for _ in range(rng.randint(3, 9))]
            ).convex_hull
            for size in (reach, rng.choice([1, reach]))
        )
        area = rng.choice([one, one, one | other, one - other])
        if area.geom_type.endswith("Polygon") and not area.is_empty:
            return area


def _position(event):
    latitude, longitude = event.get("lat"), event.get("lon")
    if any(value is None or value != value for value in (latitude, longitude)):
        return None
    are_numbers = {type(latitude), type(longitude)} <= {int, float}
    return are_numbers and abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude)


def places(rng):
    centre = rng.choice(CENTRES)
    if rng.random() < 0.4:
        area = an_area(rng, centre)

        def is_within(event):
            return (at := _position(event)) and area.covers(shapely.Point(at[::-1]))

        return f"WITHIN(lat, lon, '{shapely.to_wkt(area, -1)}')", is_within
    y, x = near(rng, centre, rng.choice([0, 10_000]))
    metres = rng.choice([500, 5000, 20_000, 150_000, 2_000_000, 15_000_000]) * rng.choice([1, 1.5])
    symbol, unit = rng.choice(["<", "<", "<=", ">"]), rng.choice([1, 1, 1, 1000])
    call = rng.choice([f"DISTANCE(lat, lon, {y}, {x})", f"distance({y}, {x}, lat, lon)"])

    def truth(event):
        at = _position(event)
        return OPERATORS[symbol](SPHERE.Inverse(*at, y, x)["s12"], metres) if at else None

    return f"{call}{' / 1000' * (unit > 1)} {symbol} {metres / unit}", truth


# Networks


def an_address(rng):
    a, b = rng.choice([0, 1, 255]), rng.choice([0, 1, 128, 255])
    return rng.choice([f"10.{a}.0.{b}", f"{a}.{b}.255.255", f"2001:DB8:{a}::{b}", f"::{a}.0.0.{b}"])


def networks(rng):
    address = an_address(rng)
    bits = rng.choice([0, 8, 9, 16, 25, 32] if ":" not in address else [0, 32, 48, 104, 128])
    network = ipaddress.ip_network(f"{address}/{bits}", strict=False)

    def holds(text):
        try:
            return ipaddress.ip_address(text) in network
        except ValueError:
            return False

    if rng.random() < 0.15:
        return f"ip = '{address}'", on("ip", [str], address.__eq__)
    return f"IN_NETWORK(ip, '{network}')", on("ip", [str], holds)


# Text and numbers


def a_word(rng, alphabet="aAbB1", longest=5):
    return "".join(rng.choices(alphabet, k=rng.randint(0, longest)))


def a_regexp(rng):
    """In the part of RE2's syntax that Python's `re` shares."""
    pieces = [*"aaabbB1.", "[ab]", "[^a]", r"\d", r"\.", "(a|B1)", "(?:ab)", r"\x61", "[]a]"]
    counts = [""] * 8 + ["*", "+", "?", "{2}", "{0,2}", "*?"]
    alternatives = (
        rng.choice(["", "^"])
        + "".join(rng.choice(pieces) + rng.choice(counts) for _ in range(rng.randint(1, 4)))
        + rng.choice(["", "", "$"])
        for _ in range(rng.choice([1, 1, 2]))
    )
    return rng.choice(["", "", "(?i)"]) + "|".join(alternatives)


def text_functions(rng):
    symbol, word, size = rng.choice(list(OPERATORS)), a_word(rng, longest=2), rng.randrange(5)
    pattern, regexp = a_word(rng, "aAbB%%_", 4), a_regexp(rng)
    maybe_not = rng.choice(["", "", "NOT"])
    roll = rng.random()
    if roll < 0.35:
        test = on("s", [str], lambda s: bool(re.search(regexp, s)) != bool(maybe_not))
        return f"s {maybe_not} REGEXP '{regexp}'", test
    if roll < 0.6:
        query = f"lower(?) {maybe_not} LIKE lower('{pattern}')"
        return f"s {maybe_not} ILIKE '{pattern}'", on(
            "s", [str], lambda s: condition_in_sql(query, s)
        )
    text = rng.choice(
        [
            f"LOWER(s) {symbol} '{word}'",
            f"UPPER(s) IN ('{word}', 'AB')",
            f"LOWER(s) LIKE '{pattern}'",
            f"LENGTH(UPPER(s)) {symbol} {size}",
            f"s LIKE '{word}%'",
        ]
    )

    def truth(event):
        if type(s := event.get("s")) is not str:
            return on("s", [], None)(event) if text.startswith("s") else None
        return condition_in_sql(f"{text} FROM (SELECT ? s)", s)

    return text, truth


def number_functions(rng):
    symbol, limit = rng.choice(list(OPERATORS)), rng.choice([-1, 0, 1, 2, 2.5, 4])
    subject = rng.choice(
        ["ABS(a)", "ABS(a - b)", "COALESCE(a, b)", "COALESCE(a, b, 2)", "ABS(COALESCE(a, -1))", "a"]
    )
    other = rng.choice([limit, limit, f"b + {limit}", f"b * {limit} - 1", f"{limit} - ABS(b)"])
    text = rng.choice([f"{subject} {symbol} {other}"] * 4 + [f"{subject} IS NULL"])
    query = f"{text} FROM (SELECT ? a, ? b)"
    return text, lambda event: condition_in_sql(query, event.get("a"), event.get("b"))


FORMS = [times, lists, places, networks, text_functions, number_functions]


def condition(rng, form, depth=2):
    roll = rng.random()
    if depth == 0 or roll < 0.5:
        return form(rng)
    if roll < 0.6:
        text, truth = condition(rng, form, depth - 1)
        return f"NOT ({text})", lambda event: negation(truth(event))
    terms = [condition(rng, each, depth - 1) for each in (form, rng.choice([form] * 9 + FORMS))]
    word, combine = (" AND ", all_of) if roll < 0.85 else (" OR ", any_of)
    text = word.join(f"({text})" for text, _ in terms)
    return text, lambda event: combine([truth(event) for _, truth in terms])


def real_event(rng):
    """An attribute has a type that its oracle knows, or one that no test of it is true for."""

    def some(make):
        return [make() if rng.random() < 0.95 else None for _ in range(rng.randrange(4))]

    def tag():
        return rng.choice(["a", "b", "ab", "abc", "cab", "d"])

    latitude, longitude = a_place(rng)
    event = {
        "t": a_time(rng),
        "xs": some(lambda: rng.randrange(24) / 2),
        "tags": some(tag),
        "items": some(lambda: {"sku": tag()} if rng.random() < 0.9 else {}),
        "lat": latitude,
        "lon": rng.choice([longitude] * 30 + [longitude + 360.5]),
        "ip": rng.choice([an_address(rng)] * 9 + ["10.0.0", "10.0.0.1/8", "010.0.0.1"]),
        "s": a_word(rng, "aaAbbB1."),
    }
    for name, value in event.items():
        if rng.random() < 0.1:
            event[name] = rng.choice([odd for odd in ODD if type(odd) is not type(value)])
    return event | {name: rng.choice([None, -4, -2.5, -1, 0, 1, 2, 2.5, 3]) for name in "ab"}
