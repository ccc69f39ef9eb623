"""The HTTP routes and the metrics, as real brokers serve them."""

import json
import re
import sys
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from starlette.routing import Router

from tests.forking import forked, run
from tests.http.site import Site

_MARK = "routes: "
# Some metrics come only with a link, a queue, a peer, a user or a certificate.
_BUSY = {
    "limits": {"drain_timeout": "1ms"},
    "links": [("b", "a")],
    "queues": {"jobs": {"broker": "a", "filter": "n > 0"}},
    "peers": {"other": {"broker": "a", "export": "n > 0"}},
}
_LIMITS = "connections subscriptions events_per_second bytes_per_second retained_bytes"
_USER = {"token": "ops", "admin": True, "quota": dict.fromkeys(_LIMITS.split(), 10_000)}


def describe():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), **_BUSY)
        with forked("broker", site.path, "--name", "a", prepare=_tell_routes) as broker:
            routes = json.loads(broker.wait_for(_MARK).partition(_MARK)[2])
            broker.wait_for("ready")
            with site.client() as client:
                client.publish({"n": 1})
            lines, metrics = dict(_route(site, *each) for each in routes), _metrics(site)
        site = Site(Path(folder), tls={"dir": "certs"}, users={"ops": _USER})
        assert run("certs", site.path).returncode == 0
        with site.broker():
            assert site.ask("/events?retain_key=k", {"n": 1}, "ops")[0] == 200
            with site.client(token="ops", tls=site.authority):
                metrics |= _metrics(site)
    lines["GET /metrics"] |= dict(sorted(metrics.items()))
    return lines


def _tell_routes():
    """Runs in the broker's process. What is under /dashboard/ is the page's own."""
    build = Router.__init__

    def build_and_tell(router, *arguments, **options):
        build(router, *arguments, **options)
        routes = [
            (route.path, method)
            for route in router.routes
            for method in getattr(route, "methods", ["WEBSOCKET"])
            if method != "HEAD" and not route.path.startswith("/dashboard/")
        ]
        print(_MARK + json.dumps(sorted(routes)), file=sys.stderr, flush=True)

    Router.__init__ = build_and_tell


def _route(site, path, method):
    """A route that takes options names them all when it refuses one."""
    lines = {}
    probes = {"GET": {"query": ("?unknown=1", None)}, "WEBSOCKET": {}}.get(
        method, {"query": ("?unknown=1", {}), "body": ("", {"unknown": 1})}
    )
    for place, (query, body) in probes.items():
        _, answer = site.ask(path + query, body, method=method)
        if refusal := re.search(r"no option 'unknown': use ([\w, ]+)", answer):
            lines |= {f"{place} {name}": {} for name in sorted(refusal[1].split(", "))}
    return f"{method} {path}", lines


def _metrics(site):
    return {
        f"{family.type} {sample.name}": {f"label {label}": {} for label in sorted(sample.labels)}
        for family in text_string_to_metric_families(site.ask("/metrics", token="ops")[1])
        for sample in family.samples
        if sample.name.startswith("contrada_")
    }
