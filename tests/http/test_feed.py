"""feedparser reads the feeds."""

import base64
import json
import uuid
from datetime import timedelta
from urllib.parse import urlencode

import feedparser
import pytest

import contrada
from contrada.gateways.http import newest
from tests.http.site import ANALYST, OPERATOR, Site


def read(site, headers=(), **options):
    with site.open(f"/feed?{urlencode(options)}", headers=headers) as response:
        body, given = response.read(), {k.lower(): v for k, v in response.getheaders()}
    assert response.status == 200, body
    feed = feedparser.parse(body, response_headers=given)
    assert (feed.bozo, feed.version) == (False, "atom10")
    return feed


def contents(feed):
    return [json.loads(entry.content[0].value) for entry in feed.entries]


def basic(name, token):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{token}".encode()).decode()}


def test_the_newest_come_first_from_every_broker(tmp_path):
    site = Site(tmp_path, [["a", "b"]], data_dir="none")
    with site.broker(), site.broker("b") as far, site.client() as a, site.client("b") as b:
        for n in range(10):
            (client := b if n % 3 else a).publish({"n": n})
            client.flush()
        with a.subscribe("n = 8", since=timedelta(hours=1)) as linked:
            linked.get(30)
        before = read(site, filter="n <> 7", limit=4)
        assert [each["n"] for each in contents(before)] == [9, 8, 6, 5]
        assert "subtitle" not in before.feed
        path, tag = "/feed?filter=n<>7&limit=4", {"If-None-Match": before.headers["etag"]}
        assert site.ask(path, headers=tag) == (304, "")
        a.publish({"n": 10})
        a.flush()
        assert site.ask(path, headers=tag)[0] == 200
        after = read(site)
        assert len({entry.id for entry in after.entries}) == 11
        assert [after.entries[n].id for n in (1, 2, 4, 5)] == [each.id for each in before.entries]
        far.process.kill()
        far.finish()
        assert "may be missing" in read(site).feed.subtitle


async def test_a_long_backlog_is_not_read_whole(brokers, monkeypatch):
    monkeypatch.setattr(newest, "SEARCH_SECONDS", 60)
    monkeypatch.setattr(newest, "_TOO_MANY", 100)
    monkeypatch.setattr(newest, "_NARROW_MICROSECONDS", 100)
    monkeypatch.setattr(newest, "_LOOK_BACK_SECONDS", (0,))
    async with contrada.connect(brokers.url()) as client:
        for first in range(0, 6000, 20):
            await client.publish_many({"n": n} for n in range(first, first + 20))
            await client.flush()
        looked_at = []

        def keep(event):
            looked_at.append(event)
            return event["n"]

        found = await newest.find_newest(client._driver, contrada.Query("n >= 0"), 30, keep)
    assert found == (list(range(5999, 5969, -1)), True)
    assert len(looked_at) < 2000


def test_text_stays_text(open_site):
    text = "<script>alert(1)</script> &amp; ]]> \0\x1b\r\x85\uffff é😀"
    event = {"title": text, text: text, "run": uuid.uuid4().hex}
    with open_site.client() as client:
        client.publish(event)
    params = json.dumps({"run": event["run"], "title": text})
    feed = read(open_site, filter="run = :run AND title = :title", params=params)
    assert contents(feed) == [event]
    title = feed.entries[0].title_detail
    assert title.type == "text/plain"
    assert title.value == r"<script>alert(1)</script> &amp; ]]> \u0000\u001b\u000d\u0085\uffff é😀"


def test_a_reader_sees_what_its_user_may(closed_site):
    filter = f"run = '{(run := uuid.uuid4().hex)}'"
    east, west = ({"run": run, "region": region} for region in ("east", "west"))
    assert closed_site.ask("/events", [east, west], OPERATOR)[0] == 200
    ticket = json.loads(closed_site.ask("/tickets", {"filter": filter}, ANALYST)[1])["ticket"]
    bearer = {"Authorization": f"Bearer {OPERATOR}"}
    assert contents(read(closed_site, bearer, filter=filter)) == [west, east]
    assert contents(read(closed_site, basic("analyst", ANALYST), filter=filter)) == [east]
    assert contents(read(closed_site, filter=filter, ticket=ticket)) == [east]
    for path, headers in [
        ("/feed", {}),
        ("/feed", basic("operator", ANALYST)),
        ("/feed", {"Authorization": "Basic é"}),
        (f"/feed?ticket={ticket}", {}),
    ]:
        with closed_site.open(path, headers=headers) as response:
            assert response.status == 401
            assert response.headers["www-authenticate"].startswith("Basic realm=")
    assert closed_site.ask("/events", east, headers=basic("operator", OPERATOR))[0] == 401


@pytest.mark.parametrize(
    "options", [{"limit": "0"}, {"limit": "²"}, {"filter": "SELECT COUNT(*) EVERY 1s"}, {"n": 1}]
)
def test_a_bad_option_is_refused(open_site, options):
    assert open_site.ask(f"/feed?{urlencode(options)}")[0] == 400
