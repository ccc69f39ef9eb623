import bz2
import csv
import gzip
import io
import json
import os
import re

import pytest

from contrada.errors import FileError, InputError
from contrada.files.events import read_events
from contrada.files.read_options import ReadOptions

EVENTS = [
    {"city": "Zürich", "price": 99.5, "zip": "01234", "open": True},
    {"city": "Köln, DE", "zip": "50667", "open": False},
    {"city": "NA", "price": 1234.25, "zip": "20121"},
]
CSV = 'city,price,zip,open\nZürich,99.5,01234,true\n"Köln, DE",NA,50667,false\nNA,1234.25,20121,\n'
GERMAN = "city;price;zip;open\nZürich;99,5;01234;TRUE\nKöln, DE;;50667;FALSE\nNA;1.234,25;20121;\n"
TABS = GERMAN.replace(";", "\t").replace("99,5", "99.5").replace("1.234,25", "1,234.25")
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
SAVED = {
    "clean.csv": CSV.encode(),
    "UPPER.CSV": CSV.encode(),
    "no-extension": CSV.encode(),
    "mark.csv": CSV.encode("utf-8-sig"),
    "crlf.csv": CSV.replace("\n", "\r\n").encode(),
    "cr.csv": CSV.replace("\n", "\r").encode(),
    "german.csv": GERMAN.encode(),
    "declared.csv": f"sep=;\n{GERMAN}".encode(),
    "tabs.tsv": TABS.encode(),
    "title.csv": f"Prices, by city\n\n{CSV}".encode(),
    "padded-title.csv": f"Prices;;;\n;;;\n{GERMAN};;;\n".encode(),
    "bracketed-title": f"[Prices]\n{CSV}".encode(),
    "declared-and-padded.csv": f"sep=;;;;\n{GERMAN}".encode(),
    "joined.csv": "\n\ufeff".join(
        [*CSV.split("\n")[:2], *CSV.split("\n")[::2], CSV.split("\n")[3]]
    ).encode(),
    "blank-rows.csv": CSV.replace("\n", "\n\n,,,\n").encode(),
    "trailing-commas.csv": CSV.replace("\n", ",\n").encode(),
    "unended.csv": CSV.rstrip().encode(),
    "lines.jsonl": LINES.encode(),
    "powershell.JSONL": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "lines.txt": LINES.encode(),
    "array.json": json.dumps(EVENTS).encode(),
    "pretty.json": json.dumps(EVENTS, indent=2).encode("utf-8-sig"),
    "jq.json": "\n".join(json.dumps(event, indent=2) for event in EVENTS).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", notes=None, chunk_size=65_536, **table):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        notify = ([] if notes is None else notes).append
        events = read_events(path, ReadOptions(**table), notify=notify, chunk_size=chunk_size)
        return [event for _, event in events]

    return read


@pytest.fixture
def pipe():
    """Events from a pipe that stays open, so a reader that waits for more would hang."""
    reading, writing = os.pipe()
    events = read_events(f"/dev/fd/{reading}")

    def feed(content):
        os.write(writing, content.encode())
        return next(events).attributes

    yield feed
    events.close()
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("chunk_size", [5, 65_536])
@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_events(read, name, chunk_size):
    assert read(SAVED[name], name, chunk_size=chunk_size) == EVENTS


@pytest.mark.parametrize("encoding", ["windows-1252", "cp850", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(("name", "content"), [("a.csv", GERMAN), ("a.jsonl", LINES)])
def test_another_encoding_is_refused_until_it_is_named(read, name, content, encoding):
    with pytest.raises(FileError, match=r":[12]: this is not UTF-8 text .*pass --encoding"):
        read(content.encode(encoding), name)
    assert read(content.encode(encoding), name, chunk_size=5, encoding=encoding) == EVENTS


@pytest.mark.parametrize("content", [f"Exported,2026-01-31,by,\n{CSV}", f"Year;2026;W;5\n{GERMAN}"])
def test_a_title_as_wide_as_the_table_is_refused_until_the_header_is_named(read, content):
    with pytest.raises(FileError, match=r":1: .*--header-line"):
        read(content)
    assert read(content, header_line=2) == EVENTS


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.csv", 'Title\n\na,b\n1,"x\ny"\n\n2,z\n', [4, 7]),
        ("a.jsonl", '{"a": 1}\n\n{"a": 2}', [1, 3]),
        ("a.json", '[\n{"a":\n1},\n\n{"a": 2}]', [2, 5]),
    ],
)
def test_each_event_knows_its_line(tmp_path, name, content, lines):
    (tmp_path / name).write_text(content)
    assert [event.line for event in read_events(tmp_path / name)] == lines


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2.5", "-3e2", "N/A"], [1, 2.5, -300.0, None]),
        (["7", "007"], ["7", "007"]),
        (["12", "A3", "B4"], ["12", "A3", "B4"]),
        (["+390212345678"], ["+390212345678"]),
        (["9007199254740993"], [9007199254740993]),
        (["1", "89390100001234567890"], ["1", "89390100001234567890"]),
        (["1", "9 223 372 036 854 775 808"], ["1", "9 223 372 036 854 775 808"]),
        (["1e5", "9223372036854775807"], [1e5, 2**63 - 1]),
        (["TRUE", "false", "True", "NA"], [True, False, True, None]),
        (["12.345 678"], ["12.345 678"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["NO", "NA", "true"], ["NO", "NA", "true"]),
        (["1.234"], [1.234]),
        (["12e456", "7", "3f"], ["12e456", "7", "3f"]),
        (["12e45678", "-1.5E999"], ["12e45678", "-1.5E999"]),
        (['"1,8e308"'], ["1,8e308"]),
        (["1.7e308", "inf"], [1.7e308, float("inf")]),
    ],
)
def test_a_column_keeps_one_type(read, cells, values):
    events = read("name,x\n" + "".join(f"n,{cell}\n" for cell in cells))
    assert [repr(event.get("x")) for event in events] == list(map(repr, values))


@pytest.mark.parametrize(
    ("content", "complaint", "options", "first"),
    [
        ("a;b\nx;1.234\n", ":2: '1.234' is ambiguous.*--decimal", {"decimal": ","}, {"b": 1234}),
        ('a,b\nx,"1,234"\n', ":2: '1,234' is ambiguous.*--decimal", {"decimal": ","}, {"b": 1.234}),
        ("a,2026\nx,5\n", ":1: .*number 2026.*--header-line", {"header_line": 1}, {"2026": 5}),
        ("a,b\n" + "x,1\n" * 20 + "x,?\n", ":22: .*--text 'b'", {"text_columns": "b"}, {"b": "1"}),
        ("a,b\n" + "x,1\n" * 20 + "x,?\n", ":22: .*--missing '\\?'", {"missing": "?"}, {"b": 1}),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, content, complaint, options, first):
    with pytest.raises(FileError, match=complaint):
        read(content)
    assert read(content, **options)[0] == {"a": "x", **first}


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (["1", "2", "#DIV/0!"], 4),
        (["#REF!", "#DIV/0!", "#DIV/0!", "1"], 2),
        (["1.5", "(2.5)"], 3),
        (["kg", "1", "NA", "NA"], 2),
        (["1", "2", "soon", "3", "later"], 4),
        (["1", "2", "unknown"] * 100, 4),
        (["1.5", "2.5", "007"], 4),
        (["true", "false", "maybe"], 4),
    ],
)
def test_an_odd_cell_stops_the_reading_and_is_named(read, cells, line):
    content = "n,x\n" + "".join(f"1,{cell}\n" for cell in cells)
    with pytest.raises(FileError, match=f":{line}: column 'x' .*'{re.escape(cells[line - 2])}'"):
        read(content)
    assert [event["x"] for event in read(content, text_columns=["x"])] == cells


def test_a_row_of_units_is_named(read):
    with pytest.raises(FileError, match=r":1: cannot tell .* or line 2.* no units below it"):
        read(content := "time,heat\ns,degC\n1,20.5\n2,21\n")
    with pytest.raises(FileError, match=":2: column 'time' holds numbers, but here it has 's'"):
        read(content, header_line=1)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_codes_stay_text_where_numbers_are_bare(read, delimiter):
    rows = [
        {"note": 'a "5",\n"6"', "zip": "94107", "code": "250.10", "price": 1.5, "id": "1,234"},
        {"note": " ", "zip": "10001", "code": "V70.0", "price": 20, "id": "7"},
    ]

    def saved(quoting, names):
        file = io.StringIO()
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([names, *([row[name] for name in names] for row in rows)])
        return file.getvalue()

    events = read(saved(csv.QUOTE_NONNUMERIC, list(rows[0])), notes=(notes := []))
    assert events == [{name: v for name, v in row.items() if v != " "} for row in rows]
    assert {type(value) for event in events for value in event.values()} == {str, int, float}
    assert [re.search("column '(.*)' is read as text", note)[1] for note in notes] == ["zip", "id"]
    assert read(saved(csv.QUOTE_ALL, ["zip", "price"]))[0] == {"zip": 94107, "price": 1.5}


def test_quotes_that_a_comma_calls_for_do_not_make_text(read):
    assert read('a, b, c\n1, "1,234.5", "5"\n') == [{"a": 1, "b": 1234.5, "c": "5"}]


def test_quoted_codes_stay_text_in_a_pipe(pipe):
    assert pipe('a,b,c\n1,"2",\n') == {"a": 1, "b": "2"}
    assert pipe('3,"4","5.0"\n') == {"a": 3, "b": "4", "c": "5.0"}


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Report\na,b\n1,2\n", ":2: taking this line as the header"),
        ("a,b\n1,$5\n", ":2: column 'b' is read as text, because of '$5'"),
        ("a\n1\n2\n3\n4\n5A\n6A\n7A\n8A\n", ":6: column 'a' is read as text, because of '5A'"),
        ('a,b\nx,1\ny,"2"\n', ":3: column 'b' is read as numbers, even the quoted '2'"),
        ("a,b\n1,NA\n", ":2: column 'b' holds only 'NA'"),
        (",a,b\n0,1,2\n", ":2: column 1 has no name"),
        ('a,b\nx,"1,23,456"\n', ":2: column 'b' is read as text"),
        ("a\tb\nx\t35.000\n", ":2: '35.000' is read as the number 35.0. If that is wrong"),
        ('a,b\nx,"1,2"\n', ":2: '1,2' is read as the number 1.2. If that is wrong"),
        ("a;b,c\nx;y,z\n", ":1: both ';' and ',' cut the rows evenly"),
        ("a  b\n1  2\n", ":1: 'a  b' is read as the only column"),
        ("a,b\nx,1\nTotal,1\n", ":3: this looks like a row of totals"),
    ],
)
def test_a_guess_is_never_silent(read, content, note):
    notes = []
    read(content, notes=notes)
    assert [note in each for each in notes] == [True]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.csv", "a,b\n1,2\n1,2,3\n", ":3: this row has 3 cells.*has 2"),
        (
            "a.csv",
            "a,b\nx,y,z\nx,1,z\n",
            ":1: cannot tell whether the header is this line or line 2",
        ),
        ("a.csv", "a,b\n1,2\n1\n", ":3: this row has 1 cell"),
        ("a.csv", 'a,b\n1,"open\n3,4\n', ":2: bad quoting"),
        ("a.csv", "a,a\n1,2\n", ":1: 2 columns are named 'a'"),
        ("a.csv", "a\né\n".encode() + b"\xe9\n", r":3: this is not UTF-8 text \(byte 0xe9"),
        ("a.xlsx", b"PK\x03\x04\x00", "Save a spreadsheet as CSV"),
        ("a.csv.gz", gzip.compress(b"a\n1\n", mtime=0), "unpack a compressed file"),
        ("a.csv.bz2", bz2.compress(b"a\n1\n"), "unpack a compressed file"),
        ("a.xls", "<html>\n<table>\n", "is HTML or XML"),
        ("a.csv", '{"a":1}\n{"a":2}\n', ":1: this looks like JSON.*--format json"),
        ("a.json", "\na,b\n1,2\n", ":2: expected an object.*--format csv"),
        ("a.csv", "By;Ann\n\na;b\nx;5\n", ":1: .*--header-line 1 or --header-line 3"),
        ("a.jsonl", '{"a": 1}\n{"a": \n{"a": 3}\n', ":2: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n[1]\n', ":2: an event is an object"),
        ("a.jsonl", '{"a": 1, "a": 2}\n', ":1: the name 'a' is given twice"),
        ("a.json", '[{"a": 1},\n {"a": 2}', ":2: .*the end of the text"),
        ("a.json", '[{"a": 1},\n {"a":\n oops}]', ":2: not valid JSON.*oops.*1 line down"),
        pytest.param("a.json", "[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, name, content, complaint):
    with pytest.raises(FileError, match=complaint):
        read(content, name)


@pytest.mark.parametrize("title", ["", "People\n"])
@pytest.mark.parametrize("padding", [",", ",,,", ", "])
def test_empty_cells_after_the_rows_do_not_displace_the_header(read, title, padding):
    rows = [("ann", "rome"), ("bob", "milan"), ("cy", "bari")]
    content = f"{title}name,city\n" + "".join(f"{name},{city}{padding}\n" for name, city in rows)
    assert read(content) == [{"name": name, "city": city} for name, city in rows]


def test_empty_cells_after_the_rows_do_not_hide_the_delimiter(read):
    assert read("a;b\nx;1,5;\ny;2,5;\n") == [{"a": "x", "b": 1.5}, {"a": "y", "b": 2.5}]


@pytest.mark.parametrize(
    "content",
    [
        "name,city\nann,rome,x\nbob,milan,y\ncy,bari,z\n",
        "name,city\nann,rome,\nbob,milan,\ncy,bari,z\n",
        "name,city,,\nann,rome,x,p\nbob,milan,y,q\n",
        "People\nname,city\nann,rome,x\nbob,milan,y\n",
        "name,city\n\nann,rome,x\n\nbob,milan,y\n",
    ],
)
def test_a_header_with_too_few_names_is_not_skipped_as_a_title(read, content):
    with pytest.raises(FileError, match="--header-line"):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "last"),
    [
        ("People\na,b,c\nx,y,z\n", {}, {"c": "z"}),
        ("People, by city\n\na,b,c\nx,y,z\n", {}, {"c": "z"}),
        ("People, by city\n\na,b,c\nw,v,\nx,y,\n", {}, {}),
        ("People, by city\na,b,c\nx,y,1\n", {}, {"c": 1}),
        ("People, by city\na,b,c\nx,y,2026-01-31\n", {}, {"c": "2026-01-31"}),
        ("People, by city\na,b,c\nx,y,z\n", {"header_line": 2}, {"c": "z"}),
    ],
)
def test_a_title_is_skipped(read, content, options, last):
    assert read(content, **options)[-1] == {"a": "x", "b": "y", **last}


@pytest.mark.parametrize("titles", [1, 3])
@pytest.mark.parametrize("rows", [2, 100])
@pytest.mark.parametrize(("header", "row"), [("name,price", "a,1.5"), ("name;price", "a;1,5")])
def test_a_title_with_a_comma_is_never_taken_for_the_header(read, header, row, rows, titles):
    content = "Sales, Q3\n" + "\n".join(["Unaudited"] * (titles - 1) + [header] + [row] * rows)
    options = {}
    if "," in header:
        with pytest.raises(FileError, match="--header-line"):
            read(content)
        options["header_line"] = titles + 1
    assert read(content, **options) == [{"name": "a", "price": 1.5}] * rows


def test_a_header_that_may_be_a_title_gets_a_warning(read):
    read("Sales, Q3\nname,city\nann,Rome\n", notes=(notes := []))
    assert ":1: taking this line as the header, though it may be a title" in notes[0]
    assert "--header-line" in notes[0]


@pytest.mark.parametrize(("cell", "is_noted"), [("12E3", True), ("1.2E+04", False)])
def test_a_number_that_may_be_a_code_is_noted(read, cell, is_noted):
    assert read(f"code\n{cell}\n", notes=(notes := [])) == [{"code": 12000}]
    assert ["--text 'code'" in note for note in notes] == [True] * is_noted


def test_a_named_encoding_wins(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("city\n東京\n", encoding="shift-jis")
    assert list(read_events(path, ReadOptions(encoding="shift-jis"))) == [(2, {"city": "東京"})]
    with pytest.raises(InputError, match=r"--encoding takes a name.*'klingon'"):
        ReadOptions(encoding="klingon")


def test_a_byte_order_mark_is_dropped_when_utf_8_is_named(read):
    assert read("a\né\n".encode("utf-8-sig"), encoding="utf-8") == [{"a": "é"}]


def test_what_comes_late_in_a_file_counts_as_if_it_came_first(read):
    events = read("zip;price;city\n" + f"50667;2;{'x' * 1000}\n" * 2000 + "01234;2,5;Köln\n")
    assert events[0] == {"zip": "50667", "price": 2, "city": "x" * 1000}
    assert events[-1] == {"zip": "01234", "price": 2.5, "city": "Köln"}


def test_many_empty_rows_do_not_hide_the_table(read):
    assert read(("," * 999 + "\n") * 900 + "a,b\n1,2\n") == [{"a": 1, "b": 2}]


def test_cells_that_span_lines_do_not_hide_the_delimiter(read):
    assert read('a|b|c\n1,020.72|"x\ny"|-1,437.5\n') == [{"a": 1020.72, "b": "x\ny", "c": -1437.5}]


def test_a_lone_column_may_have_decimal_commas(read):
    assert read("price\n1,5\nNA\n2,25\n") == [{"price": 1.5}, {}, {"price": 2.25}]


def test_a_list_inside_a_lone_object_is_pointed_out(read):
    notes = []
    assert len(read('{"data": [{"a": 1}, {"a": 2}]}', "a.json", notes)) == 1
    assert ["the 2 items of 'data'" in note for note in notes] == [True]


def test_an_option_for_tables_is_not_ignored_for_json(read):
    with pytest.raises(FileError, match="is read as JSON, but --text is for tables"):
        read('{"zip": 1234}', "a.json", text_columns=["zip"])


def test_json_lines_flow_as_they_arrive(pipe):
    assert pipe('{"a": 1}\n') == {"a": 1}
    assert pipe('{"a": 2}\n') == {"a": 2}


def test_rows_flow_as_they_arrive_and_keep_their_types(pipe):
    assert pipe("a;b\n1;\n") == {"a": 1}
    assert pipe("2,5;x\n") == {"a": 2.5, "b": "x"}
    assert pipe("3;4\n") == {"a": 3, "b": "4"}
    with pytest.raises(FileError, match=r":5: column 'a' holds numbers.*--text 'a'"):
        pipe("007;y\n")


def test_a_late_ambiguity_in_a_pipe_is_not_guessed_at(pipe):
    assert pipe("a;b\n1;2\n") == {"a": 1, "b": 2}
    with pytest.raises(FileError, match="ambiguous"):
        pipe("1.234;2\n")
