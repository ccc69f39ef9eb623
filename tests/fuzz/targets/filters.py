"""Filter text: what parses prints as text that parses to the same."""

import contrada

SEEDS = [b"symbol = 'IBM' AND price < 100"]


def check(data):
    try:
        parsed = contrada.Filter(data.decode(errors="replace"))
    except contrada.FilterError:
        return
    assert contrada.Filter(str(parsed)) == parsed
