from dataclasses import dataclass

import pytest

from tests.http.streams import stream

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "shop=1"}


@dataclass
class Parcel:
    grams: int


@dataclass
class Letter(Parcel):
    pass


@pytest.mark.parametrize("filter", ["grams > 5", "SELECT grams WHERE grams > 5"])
def test_a_stream_takes_one_class_and_tells_type_and_trace(open_site, filter):
    options = {"filter": filter, "event_type": "Parcel", "envelope": "true"}
    with stream(open_site, **options) as reader, open_site.client() as client:
        for event in ({"grams": 9}, Parcel(1), Letter(7)):
            client.publish(event, trace=TRACE)
        [envelope] = reader.events(1)
    expected = {"attributes": {"grams": 7}, "event_type": "Parcel/Letter", **TRACE}
    assert expected.items() <= envelope.items()
