"""Live views and removals, over event streams and WebSockets."""

from tests.http.site import ANALYST, USERS, Site
from tests.http.streams import post, stream, web_socket


def test_a_stream_follows_a_view_and_begins_anew_when_it_comes_back(open_site):
    options = {"filter": "kiln > 90", "view": "true"}
    post(open_site, {"kiln": 95}, retain_key="kiln-1")
    with stream(open_site, **options) as reader:
        assert reader.message() == ("reset", {})
        assert reader.events(1)[0]["attributes"] == {"kiln": 95}
        assert reader.message() == ("complete", {"complete": True})
        post(open_site, {"kiln": 20}, retain_key="kiln-1")
        [gone] = reader.events(1)
        assert (gone["retain_key"], gone["removed"], gone["attributes"]) == ("kiln-1", True, {})
    with stream(open_site, reader.last_id, **options) as reader:
        assert [reader.message()[0] for _ in range(2)] == ["reset", "complete"]
    assert open_site.ask("/events?view=true&since=1m")[0] == 400


def test_a_resumed_stream_gets_removals_only_in_envelopes(open_site):
    options = {"filter": "stove > 90", "current": "true"}
    post(open_site, {"stove": 95}, retain_key="stove-1")
    with stream(open_site, **options, envelope="true") as reader:
        reader.events(1)
    post(open_site, {"stove": 20}, retain_key="stove-1")
    post(open_site, {"stove": 99}, retain_key="stove-2")
    with stream(open_site, reader.last_id, **options) as bare:
        assert bare.events(1) == [{"stove": 99}]
    with stream(open_site, reader.last_id, **options, envelope="true") as reader:
        assert reader.events(1)[0]["removed"]
    with stream(open_site, reader.last_id, **options, envelope="true") as reader:
        assert reader.events(1)[0]["retain_key"] == "stove-2"


def test_a_web_socket_follows_a_view(open_site):
    post(open_site, {"grill": 95}, retain_key="grill-1")
    with web_socket(open_site) as socket:
        assert socket.ask("subscribe", id=1, filter="grill > 90", view=True)["type"] == "subscribed"
        assert [socket.receive()["type"] for _ in range(3)] == ["reset", "events", "complete"]
        post(open_site, {"grill": 20}, retain_key="grill-1")
        assert socket.receive()["events"][0]["removed"]


def test_a_view_loses_the_rows_that_its_user_may_no_longer_see(tmp_path):
    site = Site(tmp_path, users=USERS)
    narrower = USERS["analyst"] | {"subscribe": "region = 'east' AND n > 1"}
    with site.broker() as broker, site.client(token=USERS["operator"]["token"]) as operator:
        for n in (1, 2):
            operator.publish({"region": "east", "n": n}, retain_key=f"k{n}")
        operator.flush()
        with site.client(token=ANALYST) as analyst, analyst.view() as view:
            view.wait_until_complete(5)
            changes = view.changes()
            assert len(changes.get_many(5)) == 2
            site.reload(broker, users=USERS | {"analyst": narrower})
            gone = changes.get(10)
            assert (gone.removed, gone.retain_key, list(view)) == (True, "k1", ["k2"])
