"""Publishing over HTTP at a broker whose mirror is away."""

import json

from tests.http.site import Site
from tests.processes import wait_until


def test_a_post_is_refused_with_the_reason_until_the_mirror_is_back(tmp_path):
    site = Site(tmp_path, [["a", "m"]], own={"mirrors": ["m"]})
    with site.broker("m") as mirror, site.broker() as broker:
        assert site.ask("/events", {"n": 0})[0] == 200
        mirror.process.kill()
        broker.wait_for("[a] broker a takes no events")
        status, answer = site.ask("/events", {"n": 1})
        reason = "broker a takes no events until mirror m has all its log"
        assert (status, json.loads(answer)) == (
            503,
            {"error": reason, "published": 0, "unconfirmed": 0},
        )
        with site.broker("m"):
            wait_until(lambda: site.ask("/events", {"n": 2})[0] == 200)
            with site.client() as client:
                assert client.status()["brokers"]["a"]["log"]["events"] == 2
