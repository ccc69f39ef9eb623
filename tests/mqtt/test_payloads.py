"""Payloads as firmware writes them."""

import math

import pytest

from contrada.gateways.payloads import read_fields
from tests.capped import capped
from tests.forking import run
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

MENDED = [
    (b'{"t":21.5,"h":nan}', {}),
    (b'{"t":21.5,"a":-nan,"b":NAN,"c":-nan(ind),"d":ovf,"e":[nan, 1]}', {"e": [None, 1]}),
    (b'{"t":21.5,"a":inf,"b":-INF}', {"a": math.inf, "b": -math.inf}),
    (b'{"t":21.5}\0', {}),
    (b'{"t":21.5}\r\n\0\0\0', {}),
    (b'{"t":21.5,"unit":"\xb0C"}', {"unit": "°C"}),
    (b'{"t":21.5,"caf\xc3\xa9":"\xb5g/m\xb3"}', {"café": "µg/m³"}),
    (b'{"t":21.5,"line":"a\tb\r\n"}', {"line": "a\tb\r\n"}),
    (b'{"t":+21.5,"e":1e+2,"list":[1,2,],}', {"e": 100.0, "list": [1, 2]}),
    (b"{'t': 21.5, 'on': True, 'off': False, 'x': None}", {"on": True, "off": False}),
    (b'{"t":21.5,"h":nan,"s":"nan, inf,} \\" True \'a\'"}\0', {"s": "nan, inf,} \" True 'a'"}),
    (b'{"t":21.5,"h":nan,"pad":"%b"}' % (b"x" * 5000), {"pad": "x" * 5000}),
]
UNREAD = [
    b'{"t":21,5}',
    b'{"t":21.5,"code":007}',
    b'{"t":21.5,"s":banana}',
    b'{"t":21.5,"n":1+2}',
    b'{"t":21.5,"h":}',
    b'{"t":21.5,"s":"cut sho',
    b'{"t":21.5}{"t":3}',
    b"{t:21.5}",
]


def test_a_content_filter_sees_the_fields_of_what_firmware_sends(chain, dial):
    device = dial().connect()
    with chain.client("c") as client, client.subscribe("topic = 'slips' AND t > 21") as events:
        for payload in UNREAD:
            device.publish("slips", payload)
        for payload, others in MENDED:
            device.publish("slips", payload)
            event = events.get(PATIENCE_SECONDS)
            assert (dict(event), event.payload) == ({"topic": "slips", "t": 21.5} | others, payload)


def test_status_and_explain_say_what_was_not_read(tmp_path):
    site = MqttSite(tmp_path)
    with site.broker(), site.client() as client:
        device = site.device().connect("probe")
        for payload in [*(each for each, _ in MENDED), b"21.5", b"\xff\0", b""]:
            device.publish("fine", payload)
        for payload in UNREAD:
            device.publish("broken", payload)
        device.publish("huge", b'{"serial": %d}' % 2**70)
        device.publish("stale", b'{"t": 1}\0"h": 2}')
        assert client.status()["brokers"]["a"]["counters"]["payloads_unread"] == len(UNREAD) + 2
        url = ["--url", site.urls["a"]]
        status = run("status", *url).stdout
        broken, fine = (run("explain", f"topic={t}", *url).stdout for t in ["broken", "fine"])
    told = "8 messages on 'broken'. The last was from 'probe': the payload is not JSON near "
    assert told + "character 2" in status
    assert "serial is an integer of more than 64 bits" in status
    assert "goes on after a NUL" in status
    assert told in broken
    assert "huge" not in broken
    assert "MQTT" not in fine


def read_hostile_payloads():
    units = [b'\\"', b"'", b", ", b" ", b"nan(", b"[", b"\xff", b"1"]
    return [read_fields(b'{"a":' + unit * 60_000)[0] for unit in units]


def test_mending_takes_time_in_proportion_to_the_payload():
    assert capped(read_hostile_payloads) == [{}] * 8


@pytest.mark.parametrize("payload", UNREAD)
def test_what_is_ambiguous_is_not_guessed_at(payload):
    fields, reason = read_fields(payload)
    assert (fields, "is not JSON near character" in reason) == ({}, True)
