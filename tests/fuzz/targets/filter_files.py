"""A file of filters: each line is one subscription, the same as if it stood alone, or is blamed."""

import re

import contrada
from contrada.simulations.filter_file import read_filters
from tests.files.reading import file_holding

SEEDS = [
    b"# Late ones\n\ndelay > 60\n@hub: origin = 'a: b'\r\n @New York : x IN (1, 2)\n",
    b"@a:b: price < 100\n@a: name LIKE 'K\xc3\xb6%'",
    "@hub:\nx = \u201cy\u201d\n".encode("utf-8-sig"),
    "a = 1\r\nb = 2\r\n".encode("utf-8-sig"),
]
WORDS = [b"@", b":", b"#", b"hub", b" AND ", b"\xef\xbb\xbf"]
ROUNDS = 500

BROKERS = ["a:b", "a", "hub", "New York"]
PINNED = re.compile(rf"\s*@\s*({'|'.join(BROKERS)})\s*:(.*)")


def _expected(text):
    """None if a line is wrong."""
    filters = []
    for line in re.split("\r\n|\r|\n", text):
        if line.strip() and not line.strip().startswith("#"):
            broker, rest = pinned.groups() if (pinned := PINNED.match(line)) else (None, line)
            try:
                filters.append((broker, str(contrada.Filter(rest.strip()))))
            except contrada.FilterError:
                return None
    return filters or None


def check(data):
    with file_holding(data) as path:
        try:
            filters = [(each.broker, each.text) for each in read_filters(path, BROKERS)]
        except contrada.FileError as error:
            filters, message = None, str(error)
    assert filters or message.startswith(path)
    if data.isascii() and b"\0" not in data:
        assert filters == _expected(data.decode())
