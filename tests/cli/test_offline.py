"""Commands and mistakes that need no broker."""

import json
import math
import os
import socket
from importlib.metadata import version
from pathlib import Path

import pytest

import contrada
from contrada import native
from contrada.errors import InputError
from contrada.files.json_lines import to_json
from contrada.operations.attributes import parse_attributes
from tests.forking import run
from tests.processes import Running, write_cluster

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def dead_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_version():
    leaf = "native" if native.IS_IN_USE else "Python"
    assert run("--version").stdout == f"contrada {version('contrada')} ({leaf} leaf)\n"


def test_check_shows_the_tree_standby_links_and_weak_points():
    result = run("check", CONFIGS / "multi-site.yaml")
    assert (result.returncode, result.stderr) == (0, "")
    heading, tree, standby, weak, copies, tls, users = result.stdout.split("\n\n")
    assert copies.endswith("one copy, which is lost with its disk (no mirrors)")
    assert (tls, users) == ("TLS: off", "Users: none, so whoever connects may do anything\n")
    assert heading == "cluster multi-site is valid: 6 brokers, 7 links"
    assert tree.count("+- ") == 5
    assert standby.splitlines()[1:] == [
        "  osaka - milan, cost 20",
        "  milan-edge - denver, cost 30",
    ]
    assert weak.splitlines()[1:] == [
        "  broker denver: losing it cuts off denver-edge",
        "  broker osaka: losing it cuts off osaka-edge",
        "  link denver-edge - denver: losing it cuts off denver-edge",
        "  link osaka-edge - osaka: losing it cuts off osaka-edge",
    ]


@pytest.mark.parametrize(("transit", "first"), [(True, "none"), (False, "broker b: losing it")])
def test_a_ring_has_no_weak_point_unless_a_broker_refuses_transit(tmp_path, transit, first):
    ring = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]
    path, _ = write_cluster(tmp_path, ring, {"d": {"transit": transit}})
    assert f"Single points of failure:\n  {first}" in run("check", path).stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["check", "absent.yaml"], "cannot read absent.yaml: No such file"),
        (["broker", CONFIGS / "chain.yaml"], "pick one with --name (west, middle, east)"),
        (["sub", "price <"], "^"),
        (["sub", "--timeout", "soon"], "'--timeout': 'soon' is not a duration"),
        (["bench", "--payload", "big"], "'--payload': 'big' is not a size"),
        (["sub", "--count", "few"], "'few' is not a valid whole number"),
        (["sub", "price", "<", "100"], "hint: put double quotes around a filter"),
        (["sub", "a", "\x1b[2J"], "error: Got unexpected extra argument (\\u001b[2J)"),
        (["sub", "--delete", "--durable", "\udcff", "--state-file", "."], "a durable name must"),
        (["sub", "--since", "yesterday"], "--since takes how long ago"),
        (["sub", "--since", "999999999999d"], "--since takes how long ago"),
        (["sub", "--state-file", "s"], "add --durable NAME"),
        (["sub", "--delete", "--durable", "d", "--state-file", "absent"], "no state file absent"),
        (["pub"], "nothing to publish"),
        (["pub", "--file", "absent.csv"], "cannot read absent.csv"),
        (["pub", "[red]\x1b[2J"], "'[red]\\x1b[2J' is not NAME=VALUE"),
        (["status", "--url", "a b"], "'a b' is not an address"),
    ],
)
def test_bad_input_exits_with_2(dead_url, arguments, complaint):
    result = run(*arguments, env={**os.environ, "CONTRADA_URL": dead_url})
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("arguments", [["pub", "a=1"], ["sub"], ["status"]])
def test_a_missing_broker_is_one_line_and_a_hint(dead_url, arguments):
    result = run(*arguments, env={**os.environ, "CONTRADA_URL": dead_url})
    assert result.returncode == 1
    error, hint = result.stderr.splitlines()
    assert dead_url in error
    assert "`contrada broker`" in hint


def test_a_missing_broker_that_was_named_needs_no_hint(dead_url):
    assert len(run("status", "--url", dead_url).stderr.splitlines()) == 1


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full, Running("covers", "a = 1", "a = 2", stdout=full) as covers:
        assert covers.finish() == 1
    assert covers.messages == ["error: cannot write to standard output: no space left on device"]


def test_covers_shows_an_event_that_tells_the_filters_apart():
    verdict, difference, *_ = run("covers", "price < 100", "price < 50").stdout.splitlines()
    assert verdict.startswith("covers:")
    event = json.loads(difference.removeprefix("  only the first matches:"))
    assert contrada.Filter("price >= 50 AND price < 100").matches(event)


def test_values_are_numbers_and_booleans_only_where_json_says_so():
    arguments = [
        "a=1",
        "b=-2.5e1",
        "c=true",
        "zip=01234",
        "d=NaN",
        "e=",
        "f=x=y",
        'g:="1"',
        "h=[1]",
    ]
    assert json.dumps(list(parse_attributes(arguments).values())) == (
        '[1, -25.0, true, "01234", "NaN", "", "x=y", "1", "[1]"]'
    )


@pytest.mark.parametrize("arguments", [["=1"], ["a:=text"], ["a=1", "a=2"]])
def test_bad_attributes_are_refused(arguments):
    with pytest.raises(InputError):
        parse_attributes(arguments)


def test_output_is_strict_json():
    text = to_json({"raw": b"\xff", "far": [math.inf, {"x": -math.inf}, math.nan, "Infinity"]})
    assert json.loads(text, parse_constant=pytest.fail) == {
        "raw": "/w==",
        "far": [math.inf, {"x": -math.inf}, None, "Infinity"],
    }
