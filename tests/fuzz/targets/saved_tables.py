"""The bytes seed a table and a way to save it. It must be read back as it was, with no option."""

import csv
import io
import random

from contrada.errors import FileError
from tests.files.reading import events_in

SEEDS = [b"a seed", b"another"]
ROUNDS = 400

NAMES = ["city", "price", "Größe", "net price", "zip_code", "is open", "when", "count (all)"]
TEXTS = ["Köln, DE", "it's", 'a "b"', "x;y", "two\nlines", "Rome", "é|è", "tab\there", "€uro"]
TITLES = [[], [], [["Prices"]], [["Prices by city"], []], [["Report"], ["First quarter"], []]]


def _cell(chance, kind, mark):
    """A value, and how it is written."""
    if kind == "text":
        return (value := chance.choice(TEXTS)), value
    if kind == "code":
        return (value := f"0{chance.randrange(10_000)}"), value
    if kind == "boolean":
        return (value := chance.random() < 0.5), chance.choice([str, str.upper])(str(value))
    if kind == "whole":
        return (value := chance.randint(-(10**12), 10**12) // 10 ** chance.randrange(12)), value
    value = chance.randint(-(10**8), 10**8) / 100
    written = f"{value:{chance.choice(['', ','])}.2f}"
    return value, written if mark == "." else written.translate(str.maketrans(".,", ",."))


def _table(chance, mark):
    names = chance.sample(NAMES, chance.randint(2, 6))
    kinds = ["fraction", *chance.choices(["text", "code", "boolean", "whole", "fraction"], k=5)]
    events, rows = [], [names]
    for _ in range(chance.randint(1, 8)):
        event, row = {}, []
        for name, kind in zip(names, kinds, strict=False):
            if row and chance.random() < 0.15:
                row.append(chance.choice(["", "NA"]) if kind in ("whole", "fraction") else "")
            else:
                event[name], written = _cell(chance, kind, mark)
                row.append(written)
        events.append(event)
        rows += [row, *chance.choice([[], [], [], [[]], [[""] * len(names)]])]
    return events, rows


def check(data):
    chance = random.Random(data)
    delimiter, mark = chance.choice([",.", ",.", ";,", ";.", "\t.", "\t,", "|."])
    events, rows = _table(chance, mark)
    width = chance.choice([0, len(rows[0])])
    titles = [row + [""] * (width - len(row)) for row in chance.choice(TITLES)]
    saved = io.StringIO()
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(titles + rows)
    text = saved.getvalue().replace("\r\n", "\n").replace("\n", chance.choice(["\n", "\r\n", "\r"]))
    try:
        read = events_in(
            text.encode(chance.choice(["utf-8", "utf-8-sig"])), chance.choice([16, 65_536])
        )
    except FileError as error:
        raise AssertionError(f"{text!r} was refused") from error
    assert repr([event for _, event in read]) == repr(events), repr(text)
