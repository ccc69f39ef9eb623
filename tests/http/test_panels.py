"""An admin's panels and actions, in Chromium. The tests share one cluster."""

import json
import re
from contextlib import ExitStack

import pytest
from selenium.webdriver import Keys

import contrada
from tests.http.page import PHONE, WIDE
from tests.http.site import ANALYST, OPERATOR, USERS, Site
from tests.processes import PATIENCE_SECONDS, wait_until

MARKUP = "<img src=x onerror=alert(1)>"
TILL = "till-0123456789"
QUEUES = {"jobs": {"broker": "b", "filter": "kind = 'job'", "max_tries": 1}}
REQUESTS = "return performance.getEntriesByName(new URL(arguments[0], location).href).length"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    till = {"token": [TILL, f"new-{TILL}"], "quota": {"events_per_second": 50}}
    queues = QUEUES | {"old": {"broker": "b", "filter": "kind = 'old'"}}
    folder = tmp_path_factory.mktemp("panels")
    settings = {"users": USERS | {"till": till}, "queues": queues, "retention": {"max_age": "10h"}}
    site = Site(folder, [("a", "b")], **settings)
    with site.broker("a") as site.a, site.broker("b") as site.b:
        yield site


@pytest.fixture
def admin(site):
    with site.client(token=OPERATOR, name="admin") as client:
        wait_until(lambda: "jobs" in client.status()["brokers"].get("b", {}).get("queues", {}))
        yield client


def sign_in(page, site, panel, size=WIDE):
    page.visit(f"{site.url}healthz")
    page.browser.execute_script("sessionStorage.token = arguments[0]", OPERATOR)
    page.visit(f"{site.url}#{panel}", size)


def column(page, table, label):
    return page.each(f"#{table}-table td[data-label='{label}']")


def begin(page, label, warning, within=""):
    page.click(f"{within} [data-action='{label}']")
    page.wait_for("#dialog-form", warning)


def go_ahead(page, outcome):
    page.click("#dialog-go")
    page.wait_for("#dialog-body", outcome)
    page.press(Keys.ESCAPE)


def await_log(broker, pattern):
    """WHO stands for the dashboard's user, at the browser's address."""
    pattern = pattern.replace("WHO", r"user 'operator' at 127\.0\.0\.1:\d+")
    wait_until(lambda: any(re.search(pattern, line) for line in broker.messages))


def test_clients_are_sorted_filtered_and_paged(page, site):
    names = [f"shop-{n:02}" for n in range(27)]
    with ExitStack() as stack:
        for n, name in enumerate(names):
            last = stack.enter_context(site.client("ab"[n % 2], token=TILL, name=name))
        last.publish({"n": 1})
        last.flush()
        sign_in(page, site, "clients")
        page.wait_for("#client-count", "25 of 27 clients")
        assert column(page, "client", "name")[0] == "shop-26"
        assert len(page.each("#client-table tbody [tabindex='0']")) == 1
        page.click("[data-sort=name]")
        wait_until(lambda: column(page, "client", "name") == names[:25])
        page.click("[data-sort=name]")
        page.click("#next")
        wait_until(lambda: column(page, "client", "name") == ["shop-01", "shop-00"])
        page.enter("#client-filter", "broker = b")
        page.wait_for("#client-error", "a client has no field 'b'")
        page.enter("#client-filter", "broker = 'b'")
        wait_until(lambda: column(page, "client", "name") == names[25::-2])

        last.publish_many({"n": n} for n in range(50))
        last.publish_many({"n": n} for n in range(20))
        page.wait_for("#user-table", "slowed at a")
        till = page.each("#user-table tbody tr:first-child td")
        assert till[:3] + till[5:6] == ["till", "2", "27", "50 events/s"]
        assert "0123456789" not in site.ask("/dashboard/status", {}, OPERATOR)[1]
        assert page.browser.execute_script(REQUESTS, "dashboard/lag") == 0


def test_a_kick_closes_one_connection_and_a_ban_does_not_lock_its_admin_out(page, site):
    with site.client("a", token=TILL, name=MARKUP), site.client("b", token=TILL, name=MARKUP):
        sign_in(page, site, "clients", size=PHONE)
        page.click("[data-sort=broker]")
        wait_until(lambda: column(page, "client", "broker") == ["a", "b"])
        assert page.each("html, .scroller", "e.scrollWidth <= e.clientWidth") == [True] * 6
        near, far = column(page, "client", "address")
        begin(page, "Kick", "This closes connection b/", "tr:last-child")
        assert page.each("#dialog-title") == [f"Kick {MARKUP} (till)"]
        assert page.each("main img, dialog img") == []
        page.paste("[name=reason]", "it loops")
        go_ahead(page, "Kicked 1 client.")
        await_log(site.b, r"WHO kicked b/\d+ \(1 here\): it loops")
        page.click("#client-count")  # The rows are held while they have the focus.
        wait_until(lambda: len({far, *column(page, "client", "address")}) == 3)
        assert column(page, "client", "address")[0] == near

        begin(page, "Kick", "connection a/")
        page.enter("[name=for]", "soon")
        page.wait_for("#dialog-error", "'soon' is not a duration")
        page.paste("[name=for]", "10m")
        page.click("#dialog label:last-child [type=radio]")
        go_ahead(page, "Kicked 2 clients. All clients at 127.0.0.1 are kept out for 10 min.")
        with pytest.raises(contrada.ConnectError, match="kept out by user 'operator'"):
            site.client("b", token=ANALYST).__enter__()
        page.click("#client-count")
        wait_until(lambda: column(page, "client", "name") == [])
        begin(page, "Lift", "This lets back in:clients at 127.0.0.1")
        go_ahead(page, "Lifted 1 ban.")
        await_log(site.b, "WHO lifted the ban on clients at '127.0.0.1'")
    with site.client("b", token=ANALYST) as client:
        assert client.connected


def test_a_durable_subscription_that_is_away_is_shown_and_deleted(page, site, admin):
    with site.client("b", token=TILL) as client:
        client.subscribe("kind = 'order'", durable=MARKUP).close()
    admin.publish_many({"kind": kind} for kind in ["order", "other"] * 1200)
    admin.flush()
    sign_in(page, site, "lag")
    page.wait_for("#reader-table", f"{MARKUP}durabletillbaway1,200")
    assert column(page, "reader", "time left") == ["10 h"]
    begin(page, "Delete", "deletes its cursor for good, with 1,200 events unread")
    assert page.each("main img, dialog img") == []
    # The focus starts on Cancel.
    page.press(Keys.ENTER)
    assert json.loads(site.ask("/dashboard/lag", {}, OPERATOR)[1])["total"] == 1
    begin(page, "Delete", f"Delete the durable subscription {MARKUP} (till)")
    go_ahead(page, "It is deleted.")
    page.wait_for("#lag-note", "There are no subscriptions.")
    await_log(site.b, "of user 'till' was deleted by WHO")


def test_a_queue_is_peeked_at_retried_and_purged(page, site, admin):
    admin.publish({"kind": "job", "n": 2**62 + 1, "note": MARKUP}, payload=b"\xff")
    with admin.consume("jobs") as jobs:
        jobs.get(PATIENCE_SECONDS).release()
    admin.publish_many({"kind": "job", "n": n} for n in range(30))
    admin.publish({"kind": "old"})
    admin.flush()
    sign_in(page, site, "lag")
    wait_until(lambda: column(page, "queue", "behind") == ["30", "1"])
    begin(page, "Peek", "The first 20.")
    assert page.each(".peeked .pair:last-of-type") == [f"n={n}" for n in range(20)]
    page.press(Keys.ESCAPE)
    begin(page, "Dead letters", f'n={2**62 + 1} note="{MARKUP}" + 1 byte')
    go_ahead(page, "Put 1 dead letter back.")
    wait_until(lambda: column(page, "queue", "behind") == ["31", "1"])
    begin(page, "Purge", "all that waits for jobs: 31 events")
    go_ahead(page, "Purged 31 events.")
    await_log(site.b, "purged by WHO")
    admin.publish({"kind": "job", "n": "next"})
    with admin.consume("jobs") as jobs:
        (job := jobs.get(PATIENCE_SECONDS)).ack()
    assert job["n"] == "next"

    for broker in (site.a, site.b):
        site.reload(broker, queues=QUEUES)
    page.enter("#removed-queue", "old")
    page.wait_for("#dialog-body", "deletes for good:1 event and 0 dead letters at b")
    go_ahead(page, "Deleted:1 event")
    assert site.ask("/dashboard/delete-queue", {"queue": "old"}, OPERATOR)[0] == 400


def test_a_member_begins_to_retire_and_is_put_back(page, site, admin, tmp_path):
    joining = {"join": site.urls["a"], "token": OPERATOR, "data_dir": tmp_path}
    with contrada.embedded(name="van", **joining) as van:
        wait_until(lambda: "van" in admin.status()["brokers"])
        admin.subscribe("kind = 'trip'", durable="trips").close()
        with contrada.connect_sync(van.url, token=OPERATOR) as client:
            client.publish_many({"kind": "trip"} for _ in range(7))
        sign_in(page, site, "overview")
        page.choose("broker van (joined)")
        unread = "durable subscription trips (operator) has yet to read 7 events of its log"
        begin(page, "Retire", unread)
        go_ahead(page, "van is retiring.")
        await_log(site.b, "broker van is retiring, by WHO")
        page.wait_for("#map .retiring", "van")
        page.wait_for("#details", unread)
        begin(page, "Undo", "Put van back in service")
        go_ahead(page, "van is in service.")
        wait_until(lambda: admin.status()["brokers"]["van"]["trouble"] is None)

        page.choose("broker b")
        page.wait_for("#details h2", "b")
        begin(page, "Retire", "Nobody has yet to read its log.")
        page.click("#dialog-go")
        page.wait_for("#dialog-error", "b keeps queue jobs")


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        ("kick", {"name": "", "for": "1h"}, "say whom"),
        ("kick", {"name": "x", "reason": "\x1b[2J"}, "printable"),
        ("kick", {"name": "x" * 999}, "characters, not 999"),
        ("lift", {}, "say whom"),
        ("clients", {"where": "", "sort": "name", "offset": -1}, "offset"),
        ("purge", {"queue": ["jobs"]}, "needs 'queue', as a string"),
        ("peek", {"queue": "\ud800"}, "no queue"),
        ("retire", {"broker": "a"}, "a serves this page"),
        ("unretire", {"broker": "z" * 99}, "there is no broker"),
    ],
)
def test_a_bad_request_is_told_why(site, route, body, expected):
    status, text = site.ask(f"/dashboard/{route}", body, OPERATOR)
    assert status == 400
    assert expected in json.loads(text)["error"]
