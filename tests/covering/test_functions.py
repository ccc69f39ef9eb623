"""Times, lists, places, networks and text: what they match, cover and are indexed by."""

import itertools
import json
import math
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest
import shapely

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.language.geometry import distance
from contrada.covering.mismatches import miss_of
from contrada.covering.relation import compare
from contrada.covering.tables.clipping import clip
from contrada.covering.tables.filter_index import FilterIndex
from contrada.covering.tables.merging import exact_outline, loose_outline
from contrada.covering.warnings import first_warning
from contrada.errors import FilterError
from contrada.topology.permissions import guarded
from tests.covering import real_data, samples
from tests.covering.real_data import FORMS, SPHERE, condition, real_event
from tests.covering.test_indexes import TUNINGS, SmallBucket, assert_agrees_under_churn

each_form = pytest.mark.parametrize("form", FORMS)
SQUARE = "POLYGON((11 43, 12 43, 12 44, 11 44, 11 43))"
RING = SQUARE[:-1] + ", (11.4 43.4, 11.6 43.4, 11.6 43.6, 11.4 43.6, 11.4 43.4))"


def odd_event(rng):
    """With any value at all in any attribute, which no outside oracle has an opinion on."""
    event = real_event(rng)
    pool = [*samples.VALUES, *event.values(), "2026-03-01", "2026-03-01T12:00:00", "\u0130\u017f"]
    odd = {name: rng.choice(pool) for name in rng.sample(list(event), 3)}
    return event | odd | {rng.choice(["xs", "tags", "items"]): rng.sample(pool, rng.randrange(3))}


@each_form
def test_evaluation_agrees_with_other_libraries(form):
    rng, seen = random.Random(1), Counter()
    for _ in range(200):
        text, truth = condition(rng, form)
        filter, negated = Filter(text), Filter(f"NOT ({text})")
        assert str(Filter(str(filter))) == str(filter)
        for event in (real_event(rng) for _ in range(25)):
            seen[expected := truth(event)] += 1
            found = filter.matches(event), negated.matches(event)
            assert found == (expected is True, expected is False), (text, event)
    assert min(seen[True], seen[False], seen[None]) > 40


@each_form
def test_covering_and_overlap_are_never_wrong(form):
    rng = random.Random(2)
    filters = list({Filter(condition(rng, form)[0]): None for _ in range(130)})
    events = [make(rng) for make in (real_event, real_event, odd_event) for _ in range(150)]
    matched = {f: {n for n, event in enumerate(events) if f.matches(event)} for f in filters}
    proved = 0
    for one, other in itertools.permutations(filters, 2):
        if one.covers(other):
            proved += bool(matched[other])
            assert matched[one] >= matched[other], (one, other)
        assert one.overlaps(other) or not matched[one] & matched[other], (one, other)
    assert proved > 50


@each_form
def test_merging_and_clipping_lose_no_event(form):
    rng = random.Random(3)
    events = [make(rng) for make in (real_event, odd_event) for _ in range(25)]
    for _ in range(60):
        filter, advertised = (Filter(condition(rng, form)[0]) for _ in range(2))
        loose, exact = loose_outline(filter).to_filter(), exact_outline(filter)
        clipped = list(map(Filter, clip(filter, Advertisement(advertised))))
        for event in events:
            assert not exact or exact.to_filter().matches(event) == filter.matches(event), filter
            if filter.matches(event):
                assert loose.matches(event), filter
                assert not advertised.matches(event) or any(f.matches(event) for f in clipped)


@each_form
@pytest.mark.parametrize("tuning", ["deep", "many slabs", "as shipped"])
def test_the_match_index_agrees_with_evaluation(form, tuning):
    assert tuning in TUNINGS
    assert_agrees_under_churn(
        tuning,
        lambda rng: condition(rng, form, depth=1)[0],
        lambda rng: rng.choice([real_event, odd_event])(rng),
    )


@each_form
def test_the_filter_index_agrees_with_a_scan(form):
    rng, index = random.Random(4), FilterIndex(SmallBucket)
    members = list({Filter(condition(rng, form, depth=1)[0]): None for _ in range(200)})
    for member in members:
        index.add(member)
    for query in members[:40]:
        assert Counter(index.covering(query)) == Counter(m for m in members if m.covers(query))
        assert Counter(index.covered_by(query)) == Counter(filter(query.covers, members))
        assert Counter(index.overlapping(query)) == Counter(filter(query.overlaps, members))


def test_a_shape_that_covers_another_holds_its_whole_outline():
    """Covering goes wrong at the rim, where random events seldom fall."""
    rng, proved = random.Random(5), Counter()
    for centre in [*real_data.CENTRES, (80, 20), (-60, -179.7)]:
        shapes = []
        for _ in range(14):
            (y, x), metres = real_data.near(rng, centre, 40_000), 10 ** rng.uniform(3, 5.6)
            rim = (SPHERE.Direct(y, x, bearing, metres - 1e-4) for bearing in range(0, 360, 5))
            circle = Filter(f"DISTANCE(lat, lon, {y}, {x}) < {metres}")
            shapes.append(("circle", circle, [(each["lon2"], each["lat2"]) for each in rim]))
            area = real_data.an_area(rng, centre)
            inner = shapely.get_coordinates(area.buffer(-1e-9).segmentize(0.05)).tolist()
            shapes.append(("area", Filter("WITHIN(lat, lon, :a)", params={"a": area}), inner))
        for (outer_kind, outer, _), (inner_kind, inner, rim) in itertools.product(shapes, repeat=2):
            if outer.covers(inner):
                proved[outer_kind, inner_kind] += outer != inner
                assert all(outer.matches({"lat": y, "lon": x}) for x, y in rim), (outer, inner)
            if outer is inner:
                [box] = inner._normal_form().parts
                assert all(y in box.sets["lat"] and x in box.sets["lon"] for x, y in rim)
    assert len(proved) == 4
    assert min(proved.values()) > 20


def test_distances_are_right_to_a_micrometre():
    rng = random.Random(6)
    for _ in range(500):
        y, x = one = real_data.a_place(rng)
        for other in (
            real_data.a_place(rng),
            real_data.near(rng, one, 1),
            (-y, x - math.copysign(180, x)),
        ):
            assert distance(*one, *other) == pytest.approx(
                SPHERE.Inverse(*one, *other)["s12"], abs=1e-6
            )


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [
        ("DISTANCE(a, b, 43.32, 11.33) < 5000", "DISTANCE(a, b, 43.33, 11.34) < 500"),
        ("DISTANCE(a, b, 43.32, 11.33) <= 500", "DISTANCE(43.32, 11.33, a, b) < 500"),
        ("DISTANCE(a, b, 0, 179.99) < 9000", "DISTANCE(a, b, 0, -179.99) < 500"),
        ("DISTANCE(a, b, 90, 0) < 9000", "DISTANCE(a, b, 89.99, 100) < 5000"),
        ("DISTANCE(a, b, 1, 2) > 500", "DISTANCE(a, b, 1, 2) > 600"),
        (f"WITHIN(a, b, '{RING}')", "DISTANCE(a, b, 43.2, 11.2) < 5000"),
        ("DISTANCE(a, b, 43.5, 11.5) < 80000", f"WITHIN(a, b, '{SQUARE}')"),
        (
            f"WITHIN(a, b, '{SQUARE}')",
            "WITHIN(a, b, 'POLYGON((11.1 43.1, 11.9 43.1, 11.5 43.9, 11.1 43.1))')",
        ),
        ("a BETWEEN 43 AND 44", "DISTANCE(a, b, 43.32, 11.33) / 1000 < 5"),
        ("IN_NETWORK(ip, '10.0.0.0/8')", "IN_NETWORK(ip, '10.1.0.0/16')"),
        ("IN_NETWORK(ip, '2001:db8::/32')", "ip IN ('2001:DB8::1', '2001:db8:0:0::2')"),
        ("t > '2026-03-01T13:00:00+02:00'", "t >= TIMESTAMP '2026-03-01T12:00:00Z'"),
        ("'a' IN tags", "'b' IN tags AND ANY(tags) = 'a'"),
        ("ANY(tags) IN ('a', 'b')", "'a' IN tags"),
        ("ANY(xs) > 30", "ANY(xs) BETWEEN 40 AND 50"),
        ("ALL(items).price > 0", "ALL(items).price > 5"),
        ("NOT (ANY(xs) > 50)", "NOT (ANY(xs) > 30)"),
        ("s ILIKE 'A%'", "s ILIKE 'ab%'"),
        ("LOWER(s) LIKE 'a%'", "s = 'Ab'"),
        ("s LIKE 'err%'", "s REGEXP '^err(or)?[0-9]+'"),
        ("s REGEXP '^err|^warn'", "s LIKE 'error%'"),
        ("LENGTH(tags) > 1", "LENGTH(tags) = 3"),
        ("ABS(x) < 5", "x BETWEEN -4 AND 1"),
        ("ABS(x - y) > 1", "ABS(x - y) > 2"),
        ("NUMBER(x) > 5", "NUMBER(x) > 7"),
        ("COALESCE(x, 0) < 5", "x IS NULL"),
        ("a + b > 5", "a + b > 7"),
    ],
)
def test_covering_proves_the_natural_cases(wider, narrower):
    assert Filter(wider).covers(Filter(narrower))
    assert not Filter(narrower).covers(Filter(wider))
    relation = compare(Filter(wider), Filter(narrower))
    assert relation.kind == "covers"
    assert relation.both is not None


@pytest.mark.parametrize(
    "noon",
    [
        datetime(2026, 3, 1, 12, tzinfo=UTC),
        datetime(2026, 3, 1, 14, tzinfo=timezone(timedelta(hours=2))),
        "2026-03-01T12:00:00Z",
        "2026-02-28 23:00:00.000000000-13:00",
    ],
)
def test_noon_is_noon_however_it_is_spelt(noon):
    for _ in range(3):  # A text that recurs takes a shortcut past the parser.
        assert Filter("t >= '2026-03-01T12:00:00Z'").matches({"t": noon})
        assert Filter("t = :t", params={"t": noon}).covers(
            Filter("t = '2026-03-01T13:00:00+01:00'")
        )
    assert Filter("t < '2026-03-01T12:00:00.000000001Z'").matches({"t": noon})
    assert Filter("t = u").matches({"t": noon, "u": "2026-03-01T12:00:00.0z"})
    assert Filter(":t IN ts", params={"t": noon}).matches({"ts": ["2026-03-01T12:00:00.0Z"]})


@pytest.mark.parametrize(
    ("text", "event", "expected"),
    [
        ("t > '2016-12-31T23:59:59.9Z'", {"t": "2016-12-31T23:59:60Z"}, True),
        ("t < '2017-01-01T00:00:00Z'", {"t": "2017-01-01T00:59:60+01:00"}, True),
        ("t >= '2026-03-01T12:00:00Z'", {"t": "2026-03-02"}, True),
        ("t >= '2026-03-01'", {"t": "2026-03-01T00:00:00.000000Z"}, True),
        ("t LIKE '2026-03-01T12:00:00Z'", {"t": "2026-03-01T12:00:00.0Z"}, False),
        (
            "length > 1 AND any AND within = all",
            {"length": 2, "any": True, "within": 1, "all": 1},
            True,
        ),
        (
            "timestamp > regexp AND ilike.lower = 1",
            {"timestamp": 2, "regexp": 1, "ilike": {"lower": 1}},
            True,
        ),
        ("LENGTH(length) = 2 AND ANY(any) = 1", {"length": "\xe9\U0001f600", "any": (1,)}, True),
        (
            "s ILIKE '\u03a3\u039f\u03a6\u039f\u03a3%'",
            {"s": "\u03c3\u03bf\u03c6\u03bf\u03c2"},
            True,
        ),
        ("s ILIKE '_stanbul'", {"s": "\u0130STANBUL"}, True),
        ("s ILIKE 'aXX%' ESCAPE 'X'", {"s": "Axe"}, True),
        ("1 IN xs", {"xs": [True]}, False),
        ("user IN m.admins", {"user": "ann", "m": {"admins": ["ann"]}}, True),
        (
            "ANY(items).price > ANY(items).limit",
            {"items": [{"price": 1, "limit": 2}, {"limit": 0}]},
            False,
        ),
        ("WITHIN(ANY(stops).y, ANY(stops).x, :a)", {"stops": [{}, {"y": 43.5, "x": 11}]}, True),
        ("s REGEXP '(a+)+$'", {"s": "a" * 100_000 + "!"}, False),
    ],
)
def test_corner_cases(text, event, expected):
    assert Filter(text, params={"a": SQUARE}).matches(event) is expected


def test_a_regexp_is_filed_only_by_text_that_every_match_has():
    rng, checked = random.Random(7), 0
    for _ in range(600):
        pattern = real_data.a_regexp(rng)
        regexp = Filter(f"s REGEXP '{pattern}'")._take_tree().prepared
        for text in (real_data.a_word(rng, "aaAbbB1.", 7) for _ in range(30)):
            if re.search(pattern, text):
                text = text.lower() if regexp.ignores_case else text
                checked += all(longest for _, longest in regexp.literals())
                assert any(text.startswith(p) and part in text for p, part in regexp.literals())
    assert checked > 500


def test_an_area_is_the_same_in_every_notation():
    area = shapely.from_wkt(RING)
    geojson = json.loads(shapely.to_geojson(area))
    notations = [
        area,
        geojson,
        json.dumps(geojson),
        {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": geojson}]},
        shapely.force_3d(area, 7).wkt,
        shapely.MultiPolygon([area]).wkt.lower().replace(", ", ",\r\n\t"),
    ]
    for each in notations:
        filter = Filter("within(lat, lon, :a)", params={"a": each})
        assert str(filter) == f"WITHIN(lat, lon, '{RING}')"
    for each in (None, 5, [], {}, {"type": "Polygon", "coordinates": [[1]]}, "{", area.centroid):
        with pytest.raises(FilterError, match=r"polygon|no area"):
            Filter("WITHIN(lat, lon, :a)", params={"a": each})


def test_a_mismatch_gives_the_distance_and_names_a_list():
    event = {"lat": 0, "lon": 1, "tags": ["a", 2], "s": "x", "t": "2026-03-01"}
    text = "DISTANCE(lat, lon, 0, 0) < 5 AND tags = 'a' AND 'x' IN s AND t > '2026-03-02T00:00:00Z'"
    far, whole, single, day = miss_of(Filter(text), event).mismatches
    assert far.found == {"DISTANCE(lat, lon, 0, 0)": 111195.08, "lat": 0, "lon": 1}
    assert whole.notes == [
        "tags is a list of 2 ('a', 2)",
        "to test its elements, write ANY(tags) or ALL(tags)",
    ]
    assert single.notes == ["s is not a list"]
    assert "compared as text" in day.notes[0]


def test_a_restricted_publisher_is_told_a_function_only_if_it_lies_within_its_rights():
    rights = Advertisement(Filter(f"region = 'eu' AND WITHIN(lat, lon, '{SQUARE}')"))
    inside, astride = (
        "DISTANCE(lat, lon, 43.5, 11.5) < 500",
        "DISTANCE(lat, lon, 44.001, 11.5) < 500",
    )
    [told] = clip(Filter(f"{inside} AND 'a' IN tags AND LOWER(region) IN ('eu', 'us')"), rights)
    assert inside in told
    assert "'a' IN tags" in told
    assert "'us'" not in told
    [told] = clip(Filter(astride), rights)
    assert "44.001" not in told


def test_a_permission_takes_no_unread_field_for_an_absent_one():
    permission = guarded(Filter("COALESCE(secret, FALSE) = FALSE"))
    assert permission.matches({"x": 1})
    assert not permission.matches({"x": 1, "$contrada_partial": True})


def test_what_is_seldom_meant_gets_a_warning():
    assert "no clock" in first_warning("t > CURRENT_TIMESTAMP")
    assert "split" in first_warning("WITHIN(a, b, 'POLYGON((179 0, -179 0, -179 1, 179 0))')")
    assert first_warning("WITHIN(a, b, 'POLYGON((180 0, -180 0, -180 1, 180 1, 180 0))')") is None


@pytest.mark.parametrize("tuning", TUNINGS)
def test_the_match_index_finds_a_condition_that_is_compared_as_a_value(tuning):
    def make(rng):
        test = rng.choice(["= FALSE", "= TRUE", "<> TRUE", "IS NULL", "IS NOT NULL", "IN (FALSE)"])
        inner = f"ANY(tags) LIKE '%{rng.choice('abcd')}%'"
        return f"({rng.choice([inner, real_data.lists(rng)[0]])}) {test}"

    assert_agrees_under_churn(tuning, make, real_event)


def test_the_match_index_finds_a_pattern_in_a_filter_that_lists_too_much():
    def make(rng):
        listed = ", ".join(map(str, rng.sample(range(100, 999), 20)))
        words = ("".join(rng.choices("aAbB1", k=2)) for _ in range(2))
        return f"x IN ({listed}) OR s REGEXP '{'|'.join(words)}'"

    assert_agrees_under_churn("deep", make, real_event)


def test_a_bracket_that_ends_a_range_hides_no_alternative():
    filter = Filter("s REGEXP '^ab[+-[:alpha:]|x]'")
    assert filter.matches({"s": "x]"})
    assert filter.overlaps(Filter("s = 'x]'"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("ANY(a) = (ANY(b) = 1)", "cannot hold another"),
        ("COALESCE(ALL(b) = 1, TRUE) = ANY(a)", "cannot hold another"),
        ("COALESCE(x BETWEEN 1 AND 2, 1) BETWEEN 1 AND 2", "has a BETWEEN"),
        ("ABS(" * 9 + "x" + ")" * 9 + " > 1", "limit of 8"),
        ("s REGEXP '" + r"\pN{0}" * 500 + "'", "instructions"),
        ("WITHIN(a, b, 'POLYGON" + " " * 500_000 + "')", "not a POLYGON"),
        ('WITHIN(a, b, \'{"type": ' + "1" * 5000 + "}')", "no area"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_stall_a_broker_is_refused(text, problem):
    with pytest.raises(FilterError, match=problem):
        Filter(text)


def test_the_deepest_nesting_fits_the_stack():
    text = "x"
    for _ in range(8):
        text = f"COALESCE(x OR x AND NOT 1 + 2 * -{text} > 1, 1)"
    for _ in range(48):
        text = f"x OR x AND ({text}) <> x"
    assert Filter(text).matches({"x": True})
    assert Filter(text).covers(Filter(text))


def test_a_polygon_of_many_points_covers_just_the_shapes_inside_it():
    rng, proved = random.Random(8), Counter()
    turns = (n * math.tau / 3000 for n in range(3000))
    star = shapely.Polygon(
        (r * math.cos(turn), r * math.sin(turn)) for turn in turns for r in [2 + math.sin(9 * turn)]
    )
    outer = Filter("WITHIN(lat, lon, :a)", params={"a": star})
    for _ in range(150):
        x, y, size = rng.uniform(-3, 3), rng.uniform(-3, 3), rng.uniform(0.01, 0.4)
        rim = (SPHERE.Direct(y, x, bearing, size * 1e5) for bearing in range(0, 360, 10))
        disc = shapely.Polygon((each["lon2"], each["lat2"]) for each in rim)
        if outer.covers(Filter(f"DISTANCE(lat, lon, {y}, {x}) < {size * 1e5}")):
            proved["circle"] += 1
            assert star.covers(disc)
        square = shapely.box(x, y, x + size, y + size)
        is_covered = outer.covers(Filter("WITHIN(lat, lon, :a)", params={"a": square}))
        proved["square"] += is_covered
        assert is_covered == star.covers(square)
    assert min(proved["circle"], proved["square"]) > 10


@pytest.mark.parametrize(
    ("rights", "wanted", "secret"),
    [
        ("IN_NETWORK(ip, '10.0.0.0/8')", "ip IN ('10.0.0.1', '192.168.7.7')", "192.168"),
        ("LOWER(region) = 'eu'", "region IN ('EU', 'us')", "'us'"),
        (f"WITHIN(lat, lon, '{RING}')", "DISTANCE(lat, lon, 43.5, 11.5) < 50", "43.49"),
        ("s REGEXP 'public'", "s = 'secret'", "secret"),
    ],
)
def test_a_restricted_publisher_is_told_no_constant_that_a_function_forbids(rights, wanted, secret):
    [told] = clip(Filter(wanted), Advertisement(Filter(rights)))
    assert secret not in told
    assert Filter(told).covers(Filter(wanted))


def test_number_reads_decimal_text_and_nothing_else():
    read = {"007": 7, "1.50": 1.5, "-2e3": -2000, " +.5": 0.5, "9007199254740993": 2**53 + 1, 4: 4}
    for value, number in read.items():
        assert Filter("NUMBER(x) = :n", params={"n": number}).matches({"x": value})
    for value in ["", "nan", "inf", "1_0", "0x10", "1,5", "\u0663", "9" * 5000, True, [1], b"1"]:
        assert Filter("NUMBER(x) IS NULL").matches({"x": value})
