"""Events from JSON are what the json module reads, whatever the chunks and the layout."""

import json

from tests.files.reading import events_or_none

SEEDS = [
    b'{"a": 1, "b": "x\\u00e9\\ud83d\\ude00"}\n\n{"a": -2.5e3, "c": [true, null]}\n',
    b'[{"a": {"b": [1, 2]}}, {"c": "\xc3\xa9", "d": -Infinity}, {}]',
    b'[\r\n {\r\n  "a": false\r\n },\r\n {\r\n  "a": "]}"\r\n }\r\n]\r\n',
    '{\n "a": 1\n}\n{\n "a": 2\n}'.encode("utf-8-sig"),
]
WORDS = [b"{", b"}", b"[", b"]", b",", b":", b"\\u", b"NaN", b"true", b"1e999", b'"a"']
ROUNDS = 500


def _refusing_repeats(pairs):
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return result


def _by_the_json_module(data):
    """None unless this is plainly one object, an array of them, or one a line."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    for documents in ([text], [line for line in text.split("\n") if line.strip(" \t")]):
        try:
            values = [json.loads(each, object_pairs_hook=_refusing_repeats) for each in documents]
        except (ValueError, RecursionError):
            continue
        values = values[0] if len(values) == 1 and type(values[0]) is list else values
        is_plain = len(documents) == 1 or "\r" not in text
        return values if is_plain and all(type(each) is dict for each in values) else None
    return None


def check(data):
    if data.count(b"[") + data.count(b"{") > 500:
        events_or_none(data, format="json")  # How deep is too deep depends on the caller's stack.
        return
    expected = _by_the_json_module(data)
    for chunk_size in (5, 65_536):
        events = events_or_none(data, chunk_size, format="json")
        if expected is not None:
            assert repr([event for _, event in events]) == repr(expected)
        if events and b"\0" not in data:
            _check_lines(data, events)
    for indent in (None, 1) if events else ():
        values = [event for _, event in events]
        again = events_or_none(json.dumps(values, indent=indent).encode(), 5)
        assert json.dumps([event for _, event in again]) == json.dumps(values)


def _check_lines(data, events):
    lines = data.splitlines()
    assert all(b"{" in lines[line - 1] for line, _ in events)
