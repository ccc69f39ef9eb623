"""Every Python snippet in the manual runs against real brokers, and prints what it says."""

import re
import runpy
import subprocess
import sys
from contextlib import ExitStack

import pytest
import shapely
import yaml

from contrada.protocol.address import DEFAULT_URL
from tests.covering.real_data import SPHERE
from tests.forking import forked
from tests.http.site import Site
from tests.manual.pages import PAGES, README, ROOT, Addresses, cases, snippets
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS, Running
from tests.stomp.site import StompSite

PYTHON = (sys.executable, "-u", "-c")


def promised_lines(code):
    return re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize("code", cases("python", [page for page in PAGES if page != README]))
def test_snippet_runs(brokers, tmp_path, code):
    with ExitStack() as stack:
        if "port=1883" in code:
            stack.enter_context((site := MqttSite(tmp_path)).broker())
            code = code.replace("port=1883", f"port={site.mqtt_port}")
            code = code.replace(DEFAULT_URL, site.urls["a"])
        if "61613" in code:
            [page] = snippets(ROOT / "docs/stomp.md", "yaml")
            queues = {
                name: q | {"broker": "a"} for name, q in yaml.safe_load(page)["queues"].items()
            }
            stack.enter_context((site := StompSite(tmp_path, queues=queues)).broker())
            code = code.replace("61613", str(site.port)).replace(DEFAULT_URL, site.urls["a"])
        if "127.0.0.1:8470/events" in code:
            stack.enter_context((web := Site(tmp_path)).broker())
            code = code.replace("http://127.0.0.1:8470/", web.url)
            code = code.replace(DEFAULT_URL, web.urls["a"])
        command = [*PYTHON, code.replace(DEFAULT_URL, brokers.url())]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert set(promised_lines(code)) <= set(result.stdout.splitlines())


def test_the_readmes_subscriber_hears_its_publisher(tmp_path):
    addresses = Addresses()
    subscriber, publisher = map(addresses.put_into, snippets(README, "python"))
    cluster = tmp_path / "chain.yaml"
    cluster.write_text(addresses.put_into((ROOT / "configs/chain.yaml").read_text()))
    with forked("up", str(cluster)) as up:
        up.wait_for("ready")
        with Running(subscriber, command=PYTHON) as listener:
            assert listener.process.stdout.readline() == "listening\n"
            subprocess.run([*PYTHON, publisher], check=True, timeout=PATIENCE_SECONDS)
            assert listener.process.stdout.read().split() == promised_lines(subscriber) == ["99.5"]
            assert listener.finish() == 0


def test_the_fleet_example():
    """GeographicLib and shapely say where the vans were."""
    fleet = runpy.run_path(str(ROOT / "examples/fleet.py"))
    reports = list(fleet["reports"]())
    chianti = shapely.from_wkt(fleet["CHIANTI"])
    near = sum(SPHERE.Inverse(r["lat"], r["lon"], 43.3188, 11.3308)["s12"] < 5000 for r in reports)
    wine = sum(
        "wine" in r["cargo"] and chianti.covers(shapely.Point(r["lon"], r["lat"])) for r in reports
    )
    assert 0 < near < wine < len(reports)
    output = subprocess.check_output([sys.executable, ROOT / "examples/fleet.py"], text=True)
    assert output.splitlines() == [
        f"The vans sent {len(reports)} reports.",
        f"siena got {near}, and {near} crossed its link.",
        f"chianti got {wine}, and {wine} crossed its link.",
    ]


def test_the_quotes_example():
    output = subprocess.check_output([sys.executable, ROOT / "examples/quotes.py"], text=True)
    assert output.splitlines() == [
        "Trade(symbol='IBM', price=94.0, shares=500)",
        "alert: IBM fell from 101.0 to 94.0",
        "2 crossed the link, and 2 did not",
    ]
