"""Random filters, each with its meaning written apart from the product, and events for them.

A sample is (text, truth), where truth(event) is True, False or None for unknown.
"""

import math
import operator
import re

NUMBERS = [-math.inf, -1, 0, 1, 1.0, 1.5, 2, 3, 2**53, float(2**53), 2**53 + 1, math.inf]
STRINGS = [
    "",
    "a",
    "a\0",
    "ab",
    "b",
    "ba",
    "a/b",
    "a/",
    "a/b/c",
    "b/b",
    "$a/b",
    "it's",
    "\U0010ffff",
]
VALUES = [*NUMBERS, *STRINGS, 0.5, 7, "abc", "/b", True, False, None, math.nan, b"a", [1], {}]
PATHS = {"x": ["x"], "y": ["y"], "z": ["z"], "p": ["p"], "p.q": ["p", "q"], '"p.q"': ["p.q"]}
LIKES = ["%", "a%", "ab%", "%b", "%/b", "a%b", "a%a", "_", "a_", "%a%", "a", "", "%b%c", "a/%"]
TOPICS = ["#", "+", "a/#", "a/+", "+/b", "+/+", "a/b", "+/b/#", "a/+/c", "+/#", "$a/+", "/+"]
OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).replace("inf", "1e999")


def read(event, name):
    value = event
    for key in PATHS[name]:
        value = value.get(key) if isinstance(value, dict) else None
    return None if value != value else value


def family(value):
    return {int: "number", float: "number", str: "string", bool: "boolean"}.get(type(value))


def compare(symbol, left, right):
    if left is None or right is None:
        return None
    if family(left) is None or family(left) != family(right):
        return False
    if family(left) == "boolean" and symbol not in ("=", "<>"):
        return False
    return OPERATORS[symbol](left, right)


def negation(truth):
    return None if truth is None else not truth


def any_of(truths):
    return True if True in truths else None if None in truths else False


def all_of(truths):
    return negation(any_of([negation(truth) for truth in truths]))


def like(pattern, text):
    expression = "".join({"%": ".*", "_": "."}.get(c, re.escape(c)) for c in pattern)
    return re.fullmatch(expression, text, re.DOTALL) is not None


def topic(pattern, text):
    def rest(wanted, levels):
        if wanted == ["#"] or not (wanted or levels):
            return True
        return (
            bool(wanted and levels)
            and wanted[0] in ("+", levels[0])
            and (rest(wanted[1:], levels[1:]))
        )

    hidden = text.startswith("$") and pattern[0] in "+#"
    return not hidden and rest(pattern.split("/"), text.split("/"))


def predicate(rng, name=None):
    name = name or rng.choice(["x", "x", "y", "y", *PATHS])
    other = rng.choice(list(PATHS))
    symbol = rng.choice(list(OPERATORS))
    line = rng.choice([NUMBERS, STRINGS])
    a, b = rng.choice(line), rng.choice(line if rng.random() < 0.9 else NUMBERS)
    listed = rng.sample([*line, True, 1, "a"], rng.randint(1, 4))
    pattern, levels = rng.choice(LIKES), rng.choice(TOPICS)

    def on_string(test, argument):
        return lambda v, e: None if v is None else isinstance(v, str) and test(argument, v)

    def not_in(v, e):
        alike = [item for item in listed if family(item) == family(v)]
        return all_of([compare("<>", v, item) for item in alike or listed])

    text, truth = rng.choice(
        [
            (f"{name} = {literal(a)}", lambda v, e: compare("=", v, a)),
            (f"{name} {symbol} {literal(a)}", lambda v, e: compare(symbol, v, a)),
            (f"{literal(a)} {symbol} {name}", lambda v, e: compare(symbol, a, v)),
            (f"{name} {symbol} ({other})", lambda v, e: compare(symbol, v, read(e, other))),
            (f"{name} <> TRUE", lambda v, e: compare("<>", v, True)),
            (name, lambda v, e: compare("=", v, True)),
            (
                f"{name} BETWEEN {literal(a)} AND {literal(b)}",
                lambda v, e: all_of([compare(">=", v, a), compare("<=", v, b)]),
            ),
            (
                f"{name} NOT BETWEEN {literal(a)} AND {literal(b)}",
                lambda v, e: any_of([compare("<", v, a), compare(">", v, b)]),
            ),
            (
                f"{name} IN ({', '.join(map(literal, listed))})",
                lambda v, e: any_of([compare("=", v, item) for item in listed]),
            ),
            (f"{name} LIKE {literal(pattern)}", on_string(like, pattern)),
            (f"{name} MATCHES {literal(levels)}", on_string(topic, levels)),
            (f"{name} NOT IN ({', '.join(map(literal, listed))})", not_in),
            (f"{name} NOT LIKE {literal(pattern)}", on_string(lambda *a: not like(*a), pattern)),
            (f"{name} NOT MATCHES {literal(levels)}", on_string(lambda *a: not topic(*a), levels)),
            (f"{name} IS NULL", lambda v, e: v is None),
            (f"{name} IS NOT NULL", lambda v, e: v is not None),
            (
                f"-{name} * 2 + 1 {symbol} 1 - 2",
                lambda v, e: compare(symbol, -v * 2 + 1, -1) if family(v) == "number" else None,
            ),
        ]
    )
    return text, lambda event: truth(read(event, name), event)


def condition(rng, depth=2):
    roll = rng.random()
    if depth == 0 or roll < 0.25:
        return predicate(rng)
    if roll < 0.4:
        text, truth = condition(rng, depth - 1)
        return f"NOT ({text})", lambda event: negation(truth(event))
    terms = [condition(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    word, combine = (" AND ", all_of) if roll < 0.75 else (" OR ", any_of)
    text = word.join(f"({text})" for text, _ in terms)
    return text, lambda event: combine([truth(event) for _, truth in terms])


def random_event(rng):
    event = {name: rng.choice(VALUES) for name in ("x", "y", "z", "p", "p.q") if rng.random() < 0.8}
    if rng.random() < 0.5:
        event["p"] = {"q": rng.choice(VALUES)}
    return event


def _span(rng, name, width):
    low = rng.randrange(200)
    return f"{name} BETWEEN {low} AND {low + rng.randrange(width)}"


def _word(rng):
    return "".join(rng.choices("abc", k=rng.randint(1, 5)))


def _levels(rng, alphabet):
    return "/".join(rng.choices(alphabet, k=rng.randint(1, 4)))


# Families of like filters, which make the index grow deep where varied ones make it wide.
def _negation(rng, name):
    low = rng.randrange(60)
    high = low + rng.randrange(1, 9)
    return rng.choice(
        [
            f"{name} <> {low}",
            f"NOT ({name} = {low})",
            f"NOT ({name} > {low})",
            f"{name} NOT IN ({low}, {high})",
            f"{name} NOT BETWEEN {low} AND {high}",
            f"({name} = {low} OR {name} IS NULL)",
            f"{name} BETWEEN {low} AND {high}",
        ]
    )


SHAPES = {
    "varied": lambda rng: condition(rng)[0],
    "conjunctions": lambda rng: " AND ".join(predicate(rng, name)[0] for name in "xyz"),
    "equality and range": lambda rng: f"s = '{_word(rng)[:2]}' AND {_span(rng, 'x', 20)}",
    "ranges": lambda rng: _span(rng, "x", 4),
    "boxes": lambda rng: f"{_span(rng, 'x', 60)} AND {_span(rng, 'y', 60)}",
    "half-open": lambda rng: f"x > {rng.randrange(200)} AND s >= '{_word(rng)}'",
    "prefixes": lambda rng: f"s LIKE '{_word(rng)}%' OR s LIKE '%{_word(rng)}'",
    "scattered": lambda rng: f"({_span(rng, 'x', 9)} OR {_span(rng, 'x', 9)}) AND y < 150",
    "mergers": lambda rng: (
        f"s = '{_word(rng)[:2]}' AND "
        f"({' OR '.join(_span(rng, 'x', 9) for _ in range(rng.randint(1, 8)))})"
    ),
    "topics": lambda rng: f"t MATCHES '{_levels(rng, 'abc+')}{rng.choice(['', '', '/#'])}'",
    "lists": lambda rng: " AND ".join(
        f"{name} IN {(*rng.sample(range(40), rng.randint(1, 24)), True)}" for name in "xy"
    ),
    "residuals": lambda rng: f"x + y > {rng.randrange(30)} AND x < {rng.randrange(200)}",
    "negations": lambda rng: _negation(rng, rng.choice(["x", "x", "m.x"])),
    "pairs of negations": lambda rng: f"{_negation(rng, 'x')} AND {_negation(rng, 'y')}",
    "negated text": lambda rng: rng.choice(
        ["s <> '{}'", "NOT (s = '{}')", "s NOT LIKE '{}%'", "s NOT LIKE '%{}'", "s = '{}'"]
    ).format(_word(rng)[:3]),
    "null tests": lambda rng: " AND ".join(
        f"a{rng.randrange(40)} {rng.choice(['IS NULL', 'IS NOT NULL', '<> 1', '= 2'])}"
        for _ in range(rng.randint(1, 2))
    ),
    "a shared alternative": lambda rng: rng.choice(
        ["x IN (0, {})", "y = 0 OR x = {}", "x = {}", "x <= {}", "x = 0 OR x > {}"]
    ).format(rng.randrange(200)),
    "a shared exception": lambda rng: (
        rng.choice(
            ["x NOT IN (0, {})", "x <> 0 AND x <> {}", "x <> {}", "x NOT IN (0, 1, {}, 'a', 'b')"]
        ).format(rng.randrange(60))
        + rng.choice(["", "", " AND y IN (1, 2)", " AND s NOT IN ('a', 'b')", " OR y = 1"])
    ),
    "many attributes": lambda rng: f"a{rng.randrange(60)} > {rng.randrange(200)}",
}
_PURE_SHAPES = list(SHAPES.values())
SHAPES["mixed"] = lambda rng: rng.choice(_PURE_SHAPES)(rng)


def shaped_event(rng):
    event = random_event(rng) | {"s": _word(rng), "t": _levels(rng, "abc")}
    event |= {f"a{rng.randrange(60)}": rng.randrange(200) for _ in range(3)}
    if rng.random() < 0.6:
        top = rng.choice([40, 220])
        event |= {"x": rng.randrange(top), "y": rng.randrange(top)}
    return event
