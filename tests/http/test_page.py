"""The dashboard in Chromium."""

from itertools import combinations

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from tests.http.browser import open_browser
from tests.http.site import ANALYST, OPERATOR, Site
from tests.processes import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>x</b>"
POLL_OFTEN = """{
  const wait = setTimeout;
  window.setTimeout = (then, delay) => wait(then, delay === 1000 ? 200 : delay);
}"""


class Page:
    def __init__(self, browser):
        self.browser = browser

    def visit(self, site):
        self.browser.get(site.url)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """Read in one step, as the page changes by itself."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.browser.execute_script(script, selector)

    def wait_for(self, selector, text=""):
        visible = "e.checkVisibility() && e.textContent"
        wait_until(lambda: any(t is not False and text in t for t in self.each(selector, visible)))

    def enter(self, selector, text):
        self.wait_for(selector)
        self.find(selector).clear()
        self.find(selector).send_keys(text, Keys.ENTER)

    def choose(self, label):
        selector = f'#map [aria-label^="{label}"]'
        wait_until(lambda: self.each(selector, "true"))
        self.each(selector, "e.focus()")
        self.browser.switch_to.active_element.send_keys(Keys.ENTER)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as running:
        running.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": POLL_OFTEN})
        yield running


@pytest.fixture
def page(browser):
    yield Page(browser)
    browser.get("about:blank")
    # Refused requests are expected. Exceptions and breaches of the security policy are not.
    log = browser.get_log("browser")
    assert [e for e in log if e["level"] == "SEVERE" and e["source"] != "network"] == []


def test_the_map_follows_the_cluster(page, tmp_path):
    site = Site(tmp_path, [("a", "b"), ("b", "c"), {"between": ["a", "c"], "cost": 9}])

    def links():
        return page.each("#map .link", "e.ariaLabel")

    with site.broker("b"), site.broker("a") as a, site.client("a") as near:
        page.visit(site)
        page.wait_for("#map .broker.unreachable", "c")
        places = page.each("#map .broker", "e.getAttribute('transform')")
        wait_until(
            lambda: links() == ["link a to b: active", "link a to c: down", "link b to c: down"]
        )
        with site.broker("c"), site.client("c", name=MARKUP) as far:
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
        near.flush()
        a.process.kill()
        page.wait_for("#outage", "the broker does not answer")
        page.find("#clear").click()
        assert page.each("#map .flow, #map .label path", "true") == []
        with site.broker("a"):
            wait_until(lambda: page.each("#outage", "e.hidden") == [True])


def test_markup_in_events_and_errors_shows_as_text(page, open_site):
    page.visit(open_site)
    page.enter("#filter", f"a = {MARKUP}")
    page.wait_for("#watch-error", f"  a = {MARKUP}\n      ^")
    page.enter("#filter", "kind = 'markup'")
    page.wait_for("#watch-tally", "Watching")
    with open_site.client() as client:
        client.publish({"kind": "markup", MARKUP: MARKUP})
    page.wait_for("#events li", f'{MARKUP}="{MARKUP}"')
    page.find("#events button").click()
    page.wait_for("#explanation", "reaches dashboard")
    assert page.each("main img, #watch b", "true") == []
    page.find("#stop").click()
    page.wait_for("#watch-tally", "Stopped: 1 event matched")


def test_signing_in_gives_each_user_their_own_view(page, closed_site):
    page.visit(closed_site)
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
    page.enter("#filter", "")
    page.wait_for("#watch-tally", "Watching")
    with closed_site.client(token=OPERATOR) as client:
        client.publish({"region": "west"})
        client.publish({"region": "east"})
    page.wait_for("#events", "east")
    assert page.each("#events .value", "e.textContent") == ['"east"']

    page.find("#sign-out").click()
    page.enter("#token", OPERATOR)
    page.wait_for("#map .broker", "a")
    script = "return performance.getEntries().map(e => e.name).filter(n => n.includes(':/'))"
    fetched = page.browser.execute_script(script)
    assert f"{closed_site.url}dashboard/status" in fetched
    assert all(url.startswith(closed_site.url) and "?" not in url for url in fetched)


def test_another_origin_cannot_read_the_cluster(page, open_site, closed_site):
    # A page of the other broker's port stands for another site, but for its own policy.
    page.browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
    try:
        page.visit(closed_site)
        script = "return fetch(arguments[0]).then(r => r.status, () => 'blocked')"
        assert page.browser.execute_script(script, f"{closed_site.url}healthz") == 200
        assert page.browser.execute_script(script, f"{open_site.url}metrics") == "blocked"
    finally:
        page.browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": False})
        page.browser.get("about:blank")
        page.browser.get_log("browser")


@pytest.mark.parametrize("parent", [lambda n: 0, lambda n: n - 1, lambda n: (n - 1) // 3])
def test_fifty_brokers_fit_without_overlapping(page, tmp_path, parent):
    names = ["a", *(f"broker-{n}" for n in range(1, 50))]
    site = Site(tmp_path, [(names[n], names[parent(n)]) for n in range(1, 50)])
    with site.broker():
        page.visit(site)
        page.wait_for("#totals", "1 of 50")
        boxes = page.each("#map .box", "e.getBoundingClientRect().toJSON()")
        [frame] = page.each("#map-frame", "e.getBoundingClientRect().toJSON()")

    def overlap(a, b):
        across = a["left"] < b["right"] and b["left"] < a["right"]
        return across and a["top"] < b["bottom"] and b["top"] < a["bottom"]

    assert len(boxes) == 50
    assert not [pair for pair in combinations(boxes, 2) if overlap(*pair)]
    assert all(overlap(box, frame) for box in boxes)


def test_a_view_shows_the_values_that_match_now(page, tmp_path):
    site = Site(tmp_path)
    with site.broker(), site.client() as client:
        for key, heat in [("truck-2", 95), (MARKUP, 97), ("truck-1", 99), ("truck-3", 20)]:
            client.publish({"celsius": heat, "site": "north"}, retain_key=key)
        client.flush()
        page.visit(site)
        page.wait_for("#filter")
        page.find("#filter").send_keys("celsius > 90")
        page.find("#view").click()
        page.wait_for("#watch-tally", "Viewing: 3 keys, complete")
        client.publish({"celsius": 60}, retain_key="truck-2")
        wait_until(lambda: page.each("#events .key", "e.textContent") == [MARKUP, "truck-1"])
