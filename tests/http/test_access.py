"""Who may ask, from where, and what they are shown."""

import json
from contextlib import ExitStack

import pytest

from contrada.gateways.http.dashboard import WATCHES
from contrada.gateways.http.steering import questions
from tests.http.site import ANALYST, OPERATOR, USERS, Site
from tests.processes import wait_until

QUESTIONS = {
    "/dashboard/status": {},
    "/dashboard/link": {"one": "a", "other": "b"},
    "/dashboard/explain": {"region": "west"},
}
# With no body, none of these does anything.
STEERING = {f"/dashboard/{name}": {} for name in questions(None)}
PRIVATE = {**QUESTIONS, **STEERING, "/dashboard/session": {}, "/dashboard/watch": {"filter": ""}}


@pytest.mark.parametrize("path", PRIVATE)
@pytest.mark.parametrize("token", [None, "wrong-0123456789", OPERATOR[:-1]])
def test_private_routes_need_a_token(closed_site, path, token):
    status, text = closed_site.ask(path, PRIVATE[path], token)
    assert status == 401
    assert list(json.loads(text)) == ["error"]
    assert "012345678" not in text


@pytest.mark.parametrize("path", STEERING)
def test_only_admins_steer_the_cluster(closed_site, path):
    refusal = {"error": "this is for admins, and user analyst is not one"}
    status, text = closed_site.ask(path, {}, ANALYST)
    assert (status, json.loads(text)) == (403, refusal)


@pytest.mark.parametrize("path", QUESTIONS)
def test_only_admins_see_into_the_cluster(closed_site, path):
    assert closed_site.ask(path, QUESTIONS[path], OPERATOR)[0] == 200
    status, text = closed_site.ask(path, QUESTIONS[path], ANALYST)
    assert (status, list(json.loads(text))) == (403, ["error"])


@pytest.mark.parametrize(
    "filter", ["", "region = 'west' OR n >= 0", "NOT region = 'east' OR n = 5"]
)
def test_a_watch_shows_and_counts_only_what_its_user_may_see(closed_site, filter):
    events = [{"region": "west"}, {}, {"region": "East"}, {"region": ["east"]}, {"region": 1}]
    with closed_site.watch(filter, ANALYST) as updates:
        with closed_site.client(token=OPERATOR) as client:
            for n, event in enumerate([*events, {"region": "east"}]):
                client.publish({**event, "n": n})
        first = next(update for update in updates if update["events"])
    assert [dict(e["attributes"]) for e in first["events"]] == [{"region": '"east"', "n": "5"}]
    assert first["skipped"] == 0


def test_a_reload_narrows_a_running_watch_and_revoking_ends_it(tmp_path):
    site = Site(tmp_path, users=USERS)
    with site.broker() as broker, site.watch("", ANALYST) as updates:
        moved = {**USERS["analyst"], "subscribe": "region = 'north'"}
        site.reload(broker, users={**USERS, "analyst": moved})
        with site.client(token=OPERATOR) as client:
            wait_until(lambda: client.status()["brokers"]["a"]["subscriptions"])
            client.publish({"region": "east"})
            client.publish({"region": "north"})
        shown = next(update["events"] for update in updates if update["events"])
        assert [event["attributes"] for event in shown] == [[["region", '"north"']]]

        site.reload(broker, users={"operator": USERS["operator"]})
        with site.client(token=OPERATOR) as client:
            client.publish({"region": "north"})
        rest = list(updates)
        assert not any(update["events"] or update["skipped"] for update in rest)
        assert "token" in rest[-1]["end"]
        assert site.ask("/dashboard/session", {}, ANALYST)[0] == 401


def test_one_user_cannot_take_every_watch(closed_site):
    def try_one(token):
        with closed_site.open("/dashboard/watch", {"filter": ""}, token) as response:
            return response

    with ExitStack() as stack:
        for _ in range(WATCHES.most):
            # An earlier test's watch may not be over yet.
            request = "/dashboard/watch", {"filter": ""}, ANALYST
            wait_until(lambda r=request: stack.enter_context(closed_site.open(*r)).status == 200)
        assert try_one(ANALYST).status == 429
        assert try_one(OPERATOR).status == 200
    wait_until(lambda: try_one(ANALYST).status == 200)


@pytest.mark.parametrize("path", PRIVATE)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 421),
        ({"Host": "127.0.0.1.rebound.example"}, 421),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_other_sites_cannot_drive_a_cluster_with_no_users(open_site, path, headers, status):
    assert open_site.ask(path, PRIVATE[path], headers=headers)[0] == status


@pytest.mark.parametrize("host", ["localhost:8470", "LOCALHOST", "[::1]:80", "127.0.0.1"])
def test_names_that_cannot_be_rebound_are_served(open_site, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert open_site.ask("/dashboard/status", {}, headers=headers)[0] == 200


def test_with_users_any_name_is_served(closed_site):
    assert closed_site.ask("/metrics", token=OPERATOR, headers={"Host": "proxy.example"})[0] == 200


def test_another_site_may_link_to_the_page_but_not_frame_or_read_it(open_site):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    with open_site.open("/", headers=link) as response:
        assert response.status == 200
        policy = response.headers["Content-Security-Policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert open_site.ask("/", headers={**link, "Sec-Fetch-Dest": "iframe"})[0] == 403
    preflight = {"Origin": "http://elsewhere.example", "Access-Control-Request-Method": "POST"}
    with open_site.open("/dashboard/status", headers=preflight, method="OPTIONS") as response:
        assert response.status == 403
        assert not [name for name in response.headers if "access-control" in name.lower()]
