"""The dashboard in Chromium."""

import json
from contextlib import ExitStack
from datetime import timedelta

import pytest

from contrada.operations.ports import free_ports
from tests.http.site import ANALYST, OPERATOR, Site
from tests.processes import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>x</b>"
RATE = """
const { Overlay } = await import("./dashboard/overlay.js"), overlay = new Overlay();
for (const report of arguments) overlay.take(report);
return [...overlay.links.values()][0].ways.map((way) => way.sent);
"""


def test_the_map_follows_the_cluster(page, tmp_path):
    site = Site(tmp_path, [("a", "b"), ("b", "c"), {"between": ["a", "c"], "cost": 9}])

    def links():
        return page.each("#map .link", "e.ariaLabel")

    with site.broker("b"), site.broker("a") as a, site.client("a") as near:
        page.visit(site.url)
        page.wait_for("#map .broker.unreachable", "c")
        places = page.each("#map .broker", "e.getAttribute('transform')")
        wait_until(
            lambda: links() == ["link a to b: active", "link a to c: down", "link b to c: down"]
        )
        with site.broker("c") as c, site.client("c", name=MARKUP) as far:
            states = ["link a to b: active", "link a to c: standby", "link b to c: active"]
            wait_until(lambda: links() == states)
            assert page.each("#map .broker", "e.getAttribute('transform')") == places

            near.advertise()
            for filter in ["price < 100", "price < 50", f"note = '{MARKUP}'"]:
                far.subscribe(filter)
            page.choose("link b to c")
            page.wait_for("#details", "2 standing, 1 spared by covering")
            page.wait_for("#details", "Spared by filters0 bytesSpared by compressionoff")
            page.wait_for("#details code", MARKUP)
            wait_until(lambda: near.publish({"price": 1}) or page.each("#map .label path", "true"))

            page.enter("#event", '{"price": 70, "note": "<b>y</b>"}')
            page.wait_for("#explanation", "it would reach 1 subscription.")
            page.wait_for("#explanation", "fails price < 50: price is 70")
            page.wait_for("#explanation", f"misses {MARKUP}")
            page.wait_for("#explanation", "note is '<b>y</b>'")
            page.wait_for("#map .callout", "price < 50")
            assert page.each("#map .link.crossed", "e.ariaLabel") == [states[0], states[2]]
            assert page.each("#map .reached .name", "e.textContent") == ["c"]
            assert page.each("main img, #details b, #explanation li b", "true") == []

            page.choose("broker c")
            page.wait_for("#details", "Subscriptions3")

            c.process.kill()
            page.wait_for("#map .broker.unreachable", "c")
            assert page.each("#map .reached") == []
            page.wait_for("#explanation", "reach 0 subscriptions.Could not ask c.")
            assert page.each("#map .reached, #map .crossed, #map .callout") == []
        near.flush()
        page.enter("#filter", "price = 0")
        page.wait_for("#watch-tally", "Watching")
        a.process.kill()
        page.wait_for("#outage", "the broker does not answer")
        page.wait_for("#watch-tally", "Reconnecting")
        page.click("#clear")
        assert page.each("#map .flow, #map .label path", "true") == []
        with site.broker("a"):
            wait_until(lambda: page.each("#outage", "e.hidden") == [True])
            page.wait_for("#watch-tally", "Watching: 0 events matched, 1 gap in which more")
            site.ask("/events", {"price": 0})
            page.wait_for("#events", "price=0")


def test_explain_finds_the_nearest_miss_and_a_watched_event_s_own_route(page, tmp_path):
    site = Site(tmp_path, [("a", "b"), ("b", "c")], data_dir="none")
    with ExitStack() as stack:
        for name in "abc":
            stack.enter_context(site.broker(name))
        page.visit(site.url)
        page.wait_for("#totals", "3 of 3")
        near, far = (stack.enter_context(site.client(name, name=name)) for name in "bc")
        for shop in range(30):
            near.subscribe(f"kind = 'order' AND shop = {shop}", wait="local")
        far.subscribe("kind = 'order' AND shop = 30 AND total > 100")
        page.enter("#filter", "shop = 30")
        page.wait_for("#watch-tally", "Watching")
        far.publish({"kind": "order", "shop": 30, "total": 50})
        page.click("#events button")
        page.wait_for("#explanation", "Published at c, it would reach 1 subscription.")
        assert page.each("#explanation h3") == [
            "Nearest miss at c",
            "c its origin",
            "b sent from c",
            "a sent from b",
        ]
        assert page.each("#explanation li")[0].endswith("fails total > 100: total is 50")
        page.enter("#client", "c")
        wait_until(lambda: page.each("#explanation h3") == ["c its origin"])
        page.enter("#client", "nobody")
        page.wait_for("#explanation", "No client named nobody subscribes.")
        page.enter("#origin", "d")
        page.wait_for("#explain-error", "broker d is not in this cluster")

        def status(seconds):
            return json.loads(site.ask("/dashboard/status", {})[1]) | {"seconds": seconds}

        near.publish_many({"n": n} for n in range(400))
        near.flush()
        before = status(0)
        with site.client() as late, late.subscribe("n >= 0", since=timedelta(hours=1)) as replay:
            assert [replay.get(60)["n"] for _ in range(400)] == list(range(400))
        assert page.browser.execute_script(RATE, before, status(4)) == [0, 100]


def test_a_peer_that_is_down_is_shown(page, tmp_path):
    own = {"broker": "a", "address": f"127.0.0.1:{free_ports(1)[0]}", "import": "TRUE"}
    site = Site(tmp_path, peers={"depot": own, "reader": {"broker": "a", "export": "TRUE"}})
    with site.broker():
        page.visit(site.url)
        page.wait_for("#details .severe", "a has no link to peer depot: cannot connect")
        page.wait_for("#details", "a is not being read by peer reader.")
        page.wait_for("#totals", "Peers down1")
        page.wait_for("#map .troubled", "1 peer down")


@pytest.mark.parametrize(
    ("text", "button"),
    [("symbol = IBM", "#watch .primary"), ("SELECT price WHERE symbol = IBM", "#view")],
)
def test_a_filter_that_has_lost_its_quotes_gets_a_note(page, open_site, text, button):
    page.visit(open_site.url)
    page.paste("#filter", text)
    page.click(button)
    page.wait_for("#watch-note", "`IBM` is read as an attribute's name. If it is text, write 'IBM'")


def test_markup_in_events_and_errors_shows_as_text(page, open_site):
    page.visit(open_site.url)
    page.enter("#filter", f"a = {MARKUP}")
    page.wait_for("#watch-error", f"  a = {MARKUP}\nhint:")
    assert page.each("#watch-error mark", "e.previousSibling.data + e.textContent") == ["  a = <"]
    page.enter("#filter", "kind = 'markup'")
    page.wait_for("#watch-tally", "Watching")
    with open_site.client() as client:
        client.publish({"kind": "markup", MARKUP: MARKUP})
    page.wait_for("#events li", f'{MARKUP}="{MARKUP}"')
    page.click("#events button")
    page.wait_for("#explanation", "reaches dashboard")
    assert page.each("main img, #watch b", "true") == []
    page.click("#stop")
    page.wait_for("#watch-tally", "Stopped: 1 event matched")


def test_signing_in_gives_each_user_their_own_view(page, closed_site):
    page.visit(f"{closed_site.url}#lag")
    page.enter("#token", "wrong-0123456789")
    page.wait_for("#sign-in-error", "not that of any user")
    page.enter("#token", ANALYST)
    page.wait_for("#user", "analyst")
    assert page.each("main section", "e.checkVisibility() && e.id") == [
        False,
        "watch",
        False,
        False,
    ]
    assert page.each("nav, .panel", "e.checkVisibility()") == [False] * 3
    page.enter("#filter", "")
    page.wait_for("#watch-tally", "Watching")
    with closed_site.client(token=OPERATOR) as client:
        client.publish({"region": "west"})
        client.publish({"region": "east"})
    page.wait_for("#events", "east")
    assert page.each("#events .value", "e.textContent") == ['"east"']

    page.click("#sign-out")
    page.enter("#token", OPERATOR)
    page.wait_for("#lag-panel")
    page.click("[href='#overview']")
    page.wait_for("#map .broker", "a")
    script = "return performance.getEntries().map(e => e.name).filter(n => n.includes(':/'))"
    fetched = page.browser.execute_script(script)
    assert f"{closed_site.url}dashboard/status" in fetched
    assert all(url.startswith(closed_site.url) and "?" not in url for url in fetched)


def test_another_origin_cannot_read_the_cluster(page, open_site, closed_site):
    # A page of the other broker's port stands for another site, but for its own policy.
    page.browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
    try:
        page.visit(closed_site.url)
        script = "return fetch(arguments[0]).then(r => r.status, () => 'blocked')"
        assert page.browser.execute_script(script, f"{closed_site.url}healthz") == 200
        assert page.browser.execute_script(script, f"{open_site.url}metrics") == "blocked"
    finally:
        page.browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": False})
        page.browser.get("about:blank")
        page.browser.take_errors()


def test_a_view_shows_the_values_that_match_now(page, tmp_path):
    site = Site(tmp_path)
    with site.broker(), site.client() as client:
        for key, heat in [("truck-2", 95), (MARKUP, 97), ("truck-1", 99), ("truck-3", 20)]:
            client.publish({"celsius": heat, "site": "north"}, retain_key=key)
        client.flush()
        page.visit(site.url)
        page.paste("#filter", "celsius > 90")
        page.click("#view")
        page.wait_for("#watch-tally", "Viewing: 3 keys, complete")
        client.publish({"celsius": 60}, retain_key="truck-2")
        wait_until(lambda: page.each("#events .key", "e.title") == [MARKUP, "truck-1"])
        assert page.each("main img") == []
