import random
import re
from pathlib import Path

import pytest

from contrada.covering.filter import Filter
from contrada.errors import FileError
from contrada.topology.cluster_file import load_cluster, load_outline
from contrada.topology.model import Certificates, User

HUB = "brokers: {hub: {address: 127.0.0.1:1}}\n"
TLS = "tls: {dir: certs}\n"
USERS = "users: {ann: {token: QZXJ}}\n"
ANN = HUB + "users:\n  ann:\n    token: QZXJ\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, loader=load_cluster, **options):
        Path("c.yaml").write_bytes(text.encode())
        return loader("c.yaml", **options)

    return load


def mistakes(load, text, *arguments, **options):
    with pytest.raises(FileError) as caught:
        load(text, *arguments, **options)
    return [line.removeprefix("c.yaml:") for line in str(caught.value).splitlines()]


def test_every_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "QZXJ ${not expanded}")
    (tmp_path / "c.yaml").write_text("""\
tls: {dir: certs}
limits: {max_handshakes: 5, drain_timeout: 1m}
brokers: {hub: {address: hub.example:1, http: 0.0.0.0:2}}
users:
  ann: {token: "${TEST_TOKEN}", admin: true}
  bob: {token: 007, publish: kind = 'sale', subscribe: FALSE}
""")
    cluster = load_cluster(tmp_path / "c.yaml")
    assert cluster.tls == Certificates(tmp_path / "certs")
    assert cluster.users == {
        "ann": User("ann", "QZXJ ${not expanded}", admin=True),
        "bob": User("bob", "007", Filter("kind = 'sale'"), Filter("FALSE")),
    }
    hub = cluster.brokers["hub"]
    assert hub.http == ("0.0.0.0", 2)
    assert (hub.limits.max_handshakes, hub.limits.drain_timeout) == (5, 60)
    assert "QZXJ" not in repr(cluster)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HUB + "tls:", "2: tls: write tls: {dir: certs}"),
        (HUB + "tls: true", "2: tls: write tls: {dir: certs}"),
        (HUB + "tls: {}", "2: tls.dir: missing: add dir: certs"),
        (HUB + "tls: {dir: '${TEST_UNSET}'}", "2: tls.dir: the environment variable TEST_UNSET"),
        (HUB + "insecure:", "2: insecure: expected a value"),
        (HUB + "users:", "2: users: name at least one"),
        (HUB + "users: {}", "2: users: name at least one"),
        (HUB + "users: QZXJ", "2: users: name at least one"),
        (HUB + "users: {ann: QZXJ}", "2: users: write each user as"),
        (HUB + "users: {ann:QZXJ}", "2: users: write each user as"),
        (HUB + "users: {a b: {token: QZXJ}}", "2: users.a b: 'a b' is not a name"),
        (HUB + "users: {ann: {admin: true}}", "2: users.ann: add token"),
        (HUB + "users: {ann: {token: a,QZXJ}}", "2: users.ann: unknown key: put a space"),
        (ANN.replace("QZXJ", ""), "4: users.ann.token: write the token"),
        (ANN.replace("QZXJ", "''"), "4: users.ann.token: write the token"),
        (ANN.replace("QZXJ", "' QZXJ'"), "4: users.ann.token: remove the space"),
        (ANN.replace("QZXJ", r'"QZXJ\ta"'), "4: users.ann.token: use only printable"),
        (ANN.replace("QZXJ", "QZXJ" * 256 + "a"), "4: users.ann.token: longer than the most"),
        (ANN.replace("QZXJ", "QZXJ${"), "4: users.ann.token: it has a bad variable"),
        (ANN.replace("QZXJ", "*QZXJ"), "4: not valid YAML: found undefined alias; quote a"),
        (ANN + "  bob: {token: QZXJ}", "5: users.bob.token: ann has the same one"),
        (ANN + "    publish:", "5: users.ann.publish: write a filter, or TRUE"),
        (ANN + "    subscribe: ' '", "5: users.ann.subscribe: write a filter, or TRUE"),
        (ANN + "    subscibe: FALSE", "5: users.ann.subscibe: unknown key: did you mean"),
        (ANN + "    admin: true\n      token:QZXJ", "5: users.ann.admin: write true or false"),
        (ANN + "    publish: x = 1\n      token 'QZXJ'", "5: users.ann.publish: the token has run"),
        (ANN + "    admin:", "5: users.ann.admin: expected a value"),
        (HUB.replace("hub", "CA") + TLS, "1: brokers.CA: its files in tls.dir would collide"),
        (HUB.replace("hub", "é" * 33) + TLS, f"1: brokers.{'é' * 33}: a certificate's name"),
        (
            HUB.replace("}}", "}, Hub: {listen: 127.0.0.1:2}}") + TLS + "links: [[Hub, hub]]",
            "1: brokers.Hub: its files in tls.dir would collide with those of hub",
        ),
        (HUB.replace("}}", ", http: localhost}}"), "1: brokers.hub.http: 'localhost' has no port"),
        (
            HUB.replace("}}", ", http: 0.0.0.0:1}}"),
            "1: brokers.hub.http: 0.0.0.0:1 is also the address of hub",
        ),
        (
            "brokers:\n  a: {address: 127.0.0.1:1, http: 127.0.0.1:3}\n"
            "  b: {listen: 127.0.0.1:2, http: localhost:3}\nlinks: [[b, a]]",
            "3: brokers.b.http: localhost:3 is also the http of a",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_one_mistake_gets_one_line_without_the_token(load, text, expected):
    [line] = mistakes(load, text)
    assert line.startswith(expected)
    assert "QZXJ" not in line


@pytest.mark.parametrize("key", ["publish", "subscribe"])
def test_a_permission_with_no_room_for_its_guard_gets_its_line(load, key):
    deep = "a IS NULL"
    for _ in range(64):
        deep = f"a = 1 OR b = 1 AND ({deep} OR c)"
    [mistake] = mistakes(load, ANN + f"    {key}: {deep}\n")
    assert mistake.startswith(f"5: users.ann.{key}: ")
    assert "limit of 64" in mistake


def test_a_bad_filter_comes_with_its_own_hint(load):
    with pytest.raises(ValueError, match="bad filter") as caught:
        Filter("zip = 01234")
    [line] = mistakes(load, ANN + "    publish: zip = 01234")
    assert line.startswith("5: users.ann.publish: bad filter at column 7")
    assert line.endswith(caught.value.hint)


@pytest.mark.parametrize(
    "users",
    [
        "users:\n  ann:\n    publish: x = 1\n    token: QZXJ\n    admin: true\n",
        "users:\n  ann: {admin: true, token: QZXJ, publish: x = 1}\n",
        "users: {ann: {token: 'QZXJ'}, bob: {token: \"QZXJ2\"}}\n",
    ],
)
def test_no_typo_shows_a_token(load, users):
    rng = random.Random(1)
    for _ in range(300):
        at = rng.randrange(len(users))
        typo = rng.choice(["", "", "  ", *" \n\t,:'\"\\*&!%@{}[]#|>-?"])
        text = users[:at] + typo + users[at + rng.randrange(2) :]
        try:
            shown = repr(load(HUB + text))
        except FileError as error:
            shown = str(error)
        assert not re.search("QZ|XJ", shown), text


@pytest.mark.parametrize("value", [None, "", " "])
def test_only_an_outline_does_without_a_token(load, monkeypatch, value):
    if value is not None:
        monkeypatch.setenv("TEST_TOKEN", value)
    text = HUB + "users:\n  ann:\n    token: a${TEST_TOKEN}\n  bob: {token: '${TEST_TOKEN}'}"
    assert load(text, load_outline).users == {"ann": User("ann", ""), "bob": User("bob", "")}
    for options in ({}, {"broker": "hub"}):
        lines = mistakes(load, text, **options)
        assert ["TEST_TOKEN is" in line for line in lines] == [True, True]


@pytest.mark.parametrize("value", [None, ""])
@pytest.mark.parametrize(
    "text",
    [
        HUB + "users: ${TEST_X}",
        HUB + "users:\n  ann: ${TEST_X}",
        ANN + "  bob: ${TEST_X}",
        ANN + "    publish: ${TEST_X}",
        ANN + "    subscribe: team <> '${TEST_X}'",
        ANN + "    admin: ${TEST_X}",
    ],
)
def test_a_variable_without_a_value_neither_drops_a_user_nor_adds_rights(
    load, monkeypatch, text, value
):
    if value is not None:
        monkeypatch.setenv("TEST_X", value)
    for loader in (load_cluster, load_outline):
        [line] = mistakes(load, text, loader)
        assert "variable TEST_X is" in line


@pytest.mark.parametrize(
    ("keys", "culprit"),
    [
        ("address: hub.example:1", "address"),
        ("address: 127.0.0.1:1, listen: '[::]:1'", "listen"),
        ("address: 127.0.0.1:1, http: 192.0.2.1:2", "http"),
    ],
)
def test_binding_beyond_loopback_takes_tls_and_users_or_saying_so(load, keys, culprit):
    text = f"brokers: {{hub: {{{keys}}}}}\n"
    for given in ("", TLS, USERS, "insecure: false"):
        [line] = mistakes(load, text + given)
        assert line.startswith(f"1: brokers.hub.{culprit}: ")
        assert ("tls: {" in line, "users: {" in line) == (given != TLS, given != USERS)
        assert line.endswith("insecure: true")
    assert not load(text + TLS + USERS).insecure
    assert load(text + "insecure: true").insecure


def test_a_public_address_in_front_of_loopback_is_not_exposed(load):
    hub = load("brokers: {hub: {address: hub.example:1, listen: '[::1]:1'}}").brokers["hub"]
    assert hub.listen.host == "::1"


@pytest.mark.parametrize("host", ["a.example", "${TEST_UNSET}"])
def test_brokers_on_different_hosts_may_bind_the_same(load, host):
    same = "listen: 0.0.0.0:1, http: 0.0.0.0:2, data_dir: data"
    text = f"brokers:\n  a: {{address: '{host}:1', {same}}}\n  b: {{{same}}}\nlinks: [[b, a]]\n"
    a, b = load(text + TLS + USERS, load_outline).brokers.values()
    assert a.http == b.http == ("0.0.0.0", 2)


def test_the_digest_follows_the_settings_and_nothing_else(load, monkeypatch):
    text = TLS + ANN + "  bob: {token: 'a${TEST_TOKEN}'}\n"
    digest = load(text, load_outline).digest
    assert re.fullmatch("[0-9a-f]{12}", digest)
    monkeypatch.setenv("TEST_TOKEN", "b")
    for same in (
        "\ufeff# A comment\n" + text.replace("\n", "\r\n"),
        text.removeprefix(TLS) + "tls:\n  dir: 'certs'",
        text.replace("QZXJ", "another").replace("a$", "b$"),
    ):
        assert load(same).digest == digest
    for other in (
        text.replace(":1", ":2"),
        text.replace("bob", "eve"),
        text.replace("TEST_TOKEN", "TEST_OTHER"),
        text.replace("bob: {", "bob: {admin: true, "),
    ):
        assert load(other, load_outline).digest != digest
