"""Any bytes as a table: the chunks do not matter, a column has one type, and no text is changed."""

import csv
import io
from collections import defaultdict

from tests.files.reading import events_or_none

SEEDS = [
    b'city,price,zip,open\nZ\xc3\xbcrich,99.5,01234,true\n"K\xc3\xb6ln, DE",NA,50667,false\n',
    b"Prices;;\r\n;;\r\ncity;price;n\r\nK\xc3\xb6ln;1.234,25;7\r\nRom;-3,5;\r\nTotal;1;2\r\n",
    b'sep=|\na|b\n"x\ny"|1e5\n"say ""hi"""|1 000\n',
    "Report\t2026\n\na\tb\n1\t$5\n2\t12%\n".encode("utf-8-sig"),
    b"\xef\xbb\xbfprice\r1,5\r2,25\r",
]
WORDS = [b"sep=", b"NA", b"1,234", b"1.234", b'""', b"\xef\xbb\xbf", b"true", b"1e999", b";", b","]
ROUNDS = 400


def check(data):
    events = events_or_none(data, format="csv")
    assert repr(events_or_none(data, 7, format="csv")) == repr(events)
    types = defaultdict(set)
    for _, event in events or ():
        for name, value in event.items():
            types[name].add(float if type(value) is int else type(value))
            assert name
            assert type(value) is not int or abs(value) <= 2**63
    assert all(len(each) == 1 for each in types.values()), types
    _check_beside_the_csv_module(data)


def _check_beside_the_csv_module(data):
    """With every guess settled, the two must find the same cells."""
    text = data.decode(errors="replace").replace("\0", "").replace("\ufeff", "")
    table = [line.split(",")[:3] for line in text.replace("\r", "\n").split(";")]
    table = [[*row, "", ""][:3] for row in table]
    saved = io.StringIO()
    csv.writer(saved).writerows([["a", "b", "c"], *table])
    settled = {"delimiter": ",", "header_line": 1, "text_columns": ["a", "b", "c"]}
    rows = [[cell.strip() for cell in row] for row in table]
    expected = [
        {name: cell for name, cell in zip("abc", row, strict=True) if cell}
        for row in rows
        if any(row) and row != ["a", "b", "c"]
    ]
    events = events_or_none(saved.getvalue().encode(), format="csv", **settled)
    assert [event for _, event in events] == expected
