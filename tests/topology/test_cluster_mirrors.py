"""A cluster file's `mirrors`, as people type them, and what `check` makes of them."""

import pytest

from contrada.errors import FileError
from contrada.operations.check.mirrors import describe_copies
from contrada.topology.cluster_file import load_cluster
from contrada.topology.model import Mirror

FILE = """\
insecure: true
brokers:
  a:
    address: one.example:1
    mirrors: {}
  b: {{address: two.example:2}}
  c: {{address: ONE.example:3}}
  far: {{address: far.example:4}}
  memory: {{address: two.example:5, data_dir: none}}
links: [[a, b], [c, a], [c, far], [a, memory]]
"""


def load(mirrors):
    return load_cluster("c.yaml", text=FILE.format(mirrors))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *((each, []) for each in ("", "[]", "null")),
        *((each, [Mirror("b")]) for each in ("b", "[b,]", "{broker: b}", "\n    - 'b'")),
        ("[c, {broker: b, wait: No}]", [Mirror("c"), Mirror("b", wait=False)]),
    ],
)
def test_each_way_to_write_them(written, expected):
    assert list(load(written).brokers["a"].mirrors) == expected


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("b, c", "write several as a list: mirrors: [b, c]"),
        ("[b c]", "write several as a list: mirrors: [b, c]"),
        ("[B]", "there is no broker 'B': did you mean 'b'?"),
        ("true", "there is no broker 'true'"),
        ("[two.example:2]", "'two.example:2' is not a name"),
        *(
            (each, "write a broker's name, or {broker: NAME, wait: false}")
            for each in ("[[b]]", "[null]", "{b: {wait: false}}", "[b, wait: false]")
        ),
        ("[{broker: b, wait: 5s}]", "write true or false, not '5s'"),
        ("[{broker: b, wiat: false}]", "did you mean 'wait'?"),
        ("[b, b]", "b is named twice"),
        ("[b, c, far]", "a has 3 mirrors, and the most is 2"),
        ("[a]", "a cannot mirror itself"),
        ("[far]", "add [a, far] under links"),
        ("[memory]", "memory has data_dir: none, and a mirror needs a disk"),
        ("[b]\n    data_dir: none", "a has data_dir: none, so there is no log to mirror"),
    ],
)
def test_a_mistake_gets_one_message_with_its_line(written, complaint):
    with pytest.raises(FileError) as raised:
        load(written)
    [line] = str(raised.value).splitlines()
    assert line.startswith("c.yaml:5: brokers.a.mirrors")
    assert complaint in line


@pytest.mark.parametrize(
    ("written", "copies"),
    [
        ("b", "also at b when acknowledged; it takes no events while b is away"),
        ("{broker: b, wait: false}", "one copy when acknowledged, and later also at b"),
    ],
)
def test_check_says_whose_events_have_one_copy(written, copies):
    assert describe_copies(load(written)).splitlines()[1:] == [
        f"  a: {copies}",
        "  b, c, far: one copy, which is lost with its disk (no mirrors)",
        "  memory: one copy, in memory, which a restart loses",
    ]


def test_check_warns_of_a_mirror_on_its_origins_host():
    _, first, *_, last = describe_copies(load("[b, c]")).splitlines()
    assert first == "  a: also at b or c when acknowledged"
    assert last.startswith("warning: a mirror of a is on its origin's host (one.example)")
