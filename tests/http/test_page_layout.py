"""Where things are on the dashboard, as the browser measures them."""

from itertools import combinations

import pytest
from shapely import LineString, box

from tests.http.page import PHONE, WIDE
from tests.http.site import Site
from tests.processes import wait_until

SHAPES = {"star": lambda n: 0, "chain": lambda n: n - 1, "tree": lambda n: (n - 1) // 3}
WIRES = "[e.parentNode.dataset.select, ...['x1', 'y1', 'x2', 'y2'].map(n => e[n].baseVal.value)]"


def shape_of(rectangle):
    return box(*(rectangle[side] for side in ("left", "top", "right", "bottom")))


def planned(tmp_path, names, parent, more=()):
    """Only `a` runs. It draws the others from its file."""
    links = [(names[n], names[parent(n)]) for n in range(1, len(names))]
    return Site(tmp_path, [*links, *more], data_dir="none")


@pytest.mark.parametrize("shape", SHAPES)
def test_fifty_brokers_fit_without_overlapping(page, tmp_path, shape):
    site = planned(tmp_path, ["a", *(f"broker-{n}" for n in range(1, 50))], SHAPES[shape])
    with site.broker():
        page.visit(site.url, (1400, 860))
        page.wait_for("#totals", "1 of 50")
        boxes = list(map(shape_of, page.boxes("#map .box")))
        [frame] = map(shape_of, page.boxes("#map-frame"))
    assert len(boxes) == 50
    assert not any(one.intersection(other).area for one, other in combinations(boxes, 2))
    assert all(frame.intersection(each).area for each in boxes)


@pytest.mark.parametrize("shape", ["star", "tree"])
def test_twelve_brokers_can_be_told_apart_and_hide_no_link(page, tmp_path, shape):
    long = [f"warehouse-{place}-rack-0{n}" for place in ("bern-1", "bern-2") for n in (1, 2)]
    names = ["a", *(f"shop-{n}" for n in range(7)), *long]
    site = planned(tmp_path, names, SHAPES[shape], [("shop-3", "shop-6")])
    with site.broker():
        page.visit(site.url)
        page.wait_for("#totals", "1 of 12")
        for size in (WIDE, PHONE):
            page.browser.resize(*size)
            wait_until(lambda: page.boxes("#map")[0]["width"] <= size[0])  # noqa: B023
            [corner] = page.boxes("#map")
            keys = page.each("#map .broker", "e.dataset.select")
            boxes = dict(zip(keys, map(shape_of, page.boxes("#map .box")), strict=True))
            assert not any(a.intersects(b) for a, b in combinations(boxes.values(), 2))
            assert all(map(shape_of(corner).contains, boxes.values()))
            wires = page.each("#map .wire", WIRES)
            assert len(wires) == 12
            for key, x1, y1, x2, y2 in wires:
                x, y = corner["x"], corner["y"]
                wire = LineString([(x + x1, y + y1), (x + x2, y + y2)])
                under = [name for name in boxes if wire.intersects(boxes[name])]
                assert under == [name for name in boxes if f'"{name}"' in key]
            assert len(set(page.each("#map .name"))) == 12
        assert page.each("#map [tabindex='0']", "e.dataset.select") == ["a"]


def test_a_phone_breaks_no_value_and_shows_where_a_filter_is_wrong(page, open_site):
    page.visit(open_site.url, PHONE)
    page.enter("#filter", "kind = 'order' AND customer = '🙂 Ada Lovelace' AND total > ) 100")
    page.wait_for("#watch-error mark", ")")
    assert page.boxes("#filter")[0]["width"] > 300
    page.enter("#filter", "kind = 'phone'")
    page.wait_for("#watch-tally", "Watching")
    event = {"kind": "phone", "total": 12345.678, "id": "3f2b8c1e-77aa-4c1d-9d42-0123456789ab"}
    open_site.ask("/events", event | {"customer": "Ada Lovelace of London"})
    page.wait_for("#events .value")
    page.choose("broker a")
    page.wait_for("#details", "Started")
    heights = page.each("#events .value, .facts dd", "e.offsetHeight")
    assert max(heights) < 1.5 * min(heights)
    assert page.each("html", "e.scrollWidth <= e.clientWidth") == [True]
