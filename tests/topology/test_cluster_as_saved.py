"""A cluster file as people save, paste and type it means the same, or is refused with the cause."""

import re

import pytest

from contrada.covering.filter import Filter
from contrada.errors import FileError
from contrada.files.yaml_document import YamlDocument
from contrada.operations.render.plan import to_yaml
from contrada.topology.cluster_file import load_cluster

CLEAN = """\
cluster: café
brokers:
  hub:
    address: 127.0.0.1:1  # a comment
    limits: {max_connections: 20, max_queue_size: 2 MiB}
users:
  ann:
    token: QZXJ
    publish: kind = 'sale' AND price < 1.5
"""
HUB = "brokers:\n  hub:\n    address: 127.0.0.1:1\n"
ANN = HUB + "users:\n  ann:\n    token: QZXJ\n"
SAME = {
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "em spaces": CLEAN.replace(" ", "\u2003").encode(),
    "tabs after colons": CLEAN.replace(": ", ":\t").replace("\n", "\t\n\t\n").encode(),
    "empty documents": f"---\n---\n{CLEAN}---\n# nothing\n".encode(),
    "curly quotes in a comment": CLEAN.replace("a comment", "\u201cit\u200b\u201d").encode(),
    "a standard tag": CLEAN.replace("QZXJ", "!!str QZXJ").encode(),
    "JSON with tabs": b"""{
\t"cluster": "caf\\u00e9",
\t"brokers": {"hub": {"address": "127.0.0.1:1",
\t\t"limits": {"max_connections":20,"max_queue_size":"2 MiB"}}},
\t"users": {"ann": {"token": "QZXJ", "publish": "kind = 'sale' AND price < 1.5"}}
}""",
}


def load(text, **options):
    return load_cluster("c.yaml", text=text, **options)


@pytest.mark.parametrize("how", SAME)
def test_it_means_the_same(tmp_path, how):
    (tmp_path / "C.YML").write_bytes(SAME[how])
    cluster = load_cluster(tmp_path / "C.YML")
    assert cluster == load_cluster(tmp_path / "C.yaml", text=CLEAN)
    assert cluster.users["ann"].publish == Filter("kind = 'sale' AND price < 1.5")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ANN + "    publish: kind = \u2018a\u2019", "7: users.ann.publish: this holds U+201"),
        (ANN + "    publish: k <> '\u2018a\u2019'", "7: users.ann.publish: this holds U+201"),
        (
            ANN + "    publish: k <> 'a\u2019 AND k <> \u2018b'",
            "7: users.ann.publish: this holds U+201",
        ),
        (
            ANN + "    publish: k <> 'a\xa0b'",
            "7: users.ann.publish: this holds U+00A0 NO-BREAK",
        ),
        (ANN + "    publish: k <> 'a\u200b'", "7: users.ann.publish: this holds U+200B"),
        (ANN + '    publish: k <> "a"', "7: users.ann.publish: bad filter at column 6"),
        (ANN + "    publish: ! (kind = 'a')", "7: YAML takes a leading ! for a tag"),
        (ANN + "    publish: no", "7: users.ann.publish: one word is taken for an attribute"),
        (ANN + "    publish: x < 1,5", "7: users.ann.publish: bad filter at column 6"),
        (ANN + "    \u201cadmin\u201d: true", "7: users.ann: this holds U+201"),
        (ANN.replace("QZXJ", "\u201cQZXJ\u201d"), "6: users.ann.token: this holds U+201"),
        (ANN.replace("QZXJ", "!secret QZXJ"), "6: YAML takes a leading ! for a tag"),
        (ANN.replace("QZXJ", "$QZXJ"), "6: users.ann.token: it has a bad variable: write ${NAME}"),
        (ANN.replace("QZXJ", "$(cat QZXJ)"), "6: users.ann.token: it has a bad variable"),
        (ANN.replace("QZXJ", "'`cat QZXJ`'"), "6: users.ann.token: it has a bad variable"),
        (ANN.replace("QZXJ", "'{{ QZXJ }}'"), "6: users.ann.token: it has a bad variable"),
        (HUB + "    data_dir: \u201cd\u201d", "4: brokers.hub.data_dir: this holds U+201"),
        (HUB + "    data_dir: data\\east", "4: brokers.hub.data_dir: 'data\\\\east' is a Windows"),
        (HUB + "    data_dir: false", "4: brokers.hub.data_dir: write none for memory"),
        (HUB + "    data_dir: C:/data", "4: brokers.hub.data_dir: 'C:/data' is a Windows path"),
        (HUB + "    data_dir: $HOME/d", "4: brokers.hub.data_dir: '$HOME/d' has a shell's"),
        (HUB + "    listen: 127.0.0.010:1", "4: brokers.hub.listen: '127.0.0.010' is not an IP"),
        (HUB + "cluster: cafe\u0301", "4: cluster: 'cafe\u0301' has its accents as separate"),
        (HUB + 'cluster: "\\ud800"', "4: cluster: an escape here is half a character"),
        (HUB + "limits: {max_connections: 20.000}", "4: limits.max_connections: expected a whole"),
        (
            HUB + "limits: {max_connections: 1,000,000}",
            "4: limits.max_connections: inside brackets",
        ),
        (HUB + "limits: {max_connections: }", "4: limits.max_connections: expected a value"),
        (HUB + "retention: {max_age: 1,5h}", "4: retention.max_age: inside brackets, a comma"),
        (HUB + "retention:\n  max_age: 1,5h", "5: retention.max_age: '1,5h' is not a duration"),
        (HUB + "---\n" + HUB, "5: another document starts here"),
        (HUB.replace("    ", "\t"), "3: not valid YAML: indent with spaces, not tabs"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_one_mistake_gets_one_line(text, expected):
    with pytest.raises(FileError, match=rf"\Ac.yaml:{re.escape(expected)}.*\Z") as caught:
        load(text)
    assert "QZXJ" not in str(caught.value)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("shop = 'O\u2019Brien'", "O\u2019Brien"),
        ("\"shop = '\\u201ca\\u00a0\\tb\\u200b'\"", "\u201ca\xa0\tb\u200b"),
        ("shop = '${TEST_SHOP}'", "x' OR TRUE OR shop = '"),
    ],
)
def test_a_filters_text_stays_text_even_once_rendered(monkeypatch, written, value):
    monkeypatch.setenv("TEST_SHOP", value)
    text = f"{ANN}    publish: {written}"
    for each in (text, to_yaml(YamlDocument("c.yaml", text).data)):
        assert load(each).users["ann"].publish == Filter("shop = :s", params={"s": value})


def test_a_variable_may_be_a_whole_filter_but_not_an_empty_part(monkeypatch):
    text = HUB + "peers:\n  p:\n    broker: hub\n    export: "
    monkeypatch.setenv("TEST_FILTER", "kind = 'a'")
    assert load(text + "${TEST_FILTER}").peers["p"].export == Filter("kind = 'a'")
    monkeypatch.setenv("TEST_FILTER", "")
    with pytest.raises(FileError, match="TEST_FILTER is empty"):
        load(text + "team <> '${TEST_FILTER}'")


def test_only_its_own_broker_needs_the_variable_in_a_list():
    text = (
        HUB + "  web: {listen: 127.0.0.1:2, http_origins: ['${TEST_UNSET}']}\nlinks: [[web, hub]]"
    )
    assert list(load(text, broker="hub").brokers) == ["hub", "web"]
    with pytest.raises(FileError, match=r"\Ac.yaml:4: .*TEST_UNSET is not set.*\Z"):
        load(text, broker="web")


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(FileError, match=r"c.yaml:1: this is not UTF-8 text .*: save it as UTF-8"):
        load_cluster(tmp_path / "c.yaml")


def test_a_directory_is_named_as_one(tmp_path):
    with pytest.raises(FileError, match=r"cannot read .*directory"):
        load_cluster(tmp_path)
