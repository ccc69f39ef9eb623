"""Tokens from files, as hashes, and two at a time."""

import dataclasses
import hashlib
import json
from pathlib import Path

import pytest
import trio
from starlette.exceptions import HTTPException

import contrada
from contrada.gateways.http import tickets
from contrada.router.core.transport.access import Access, DeniedError
from contrada.topology.cluster_file import load_cluster, load_outline
from contrada.topology.model import User
from tests import forking

HUB = "brokers: {hub: {address: 127.0.0.1:1}}\n"
TLS = "tls: {dir: certs}\n"


def hashed(token):
    return "sha256:" + hashlib.sha256(token.encode()).hexdigest()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(user, more=TLS, loader=load_cluster):
        Path("c.yaml").write_text(f"{HUB}{more}users:\n  ann: {user}\n")
        return loader("c.yaml")

    return load


def admitted(cluster, *tokens):
    def is_admitted(token):
        try:
            return Access(cluster).user_for(token, None).name == "ann"
        except DeniedError:
            return False

    return list(filter(is_admitted, tokens))


def test_a_hash_admits_its_token_and_not_itself(load):
    cluster = load(f"{{token: [old, '{hashed('new').upper()}']}}")
    guesses = ["old", "new", "", "old\nnew", hashed("new"), hashed("new")[7:], hashed("old")]
    assert admitted(cluster, *guesses) == ["old", "new"]


@pytest.mark.parametrize(
    "saved",
    [b"old\nnew", b"old\r\nnew\r\n", b"\xef\xbb\xbf old \n\nnew\n\n"],
)
def test_a_token_file_is_read_as_people_save_it(load, saved):
    Path("ann.token").write_bytes(saved)
    assert admitted(load("{token_file: ann.token}"), "old", "new", "") == ["old", "new"]


@pytest.mark.parametrize(
    ("user", "saved", "expected"),
    [
        ("{token_file: absent}", "", "cannot read .*absent: No such file"),
        ("{token_file: t}", " \n", "t: it is empty"),
        ("{token_file: t}", "# the old one\nQZXJ", "t: write only a token"),
        ("{token_file: t}", "#QZXJ\nnew", "t: write only a token"),
        ("{token_file: t}", "QZXJ # new", "t: write only a token"),
        ("{token_file: t}", f"token: QZXJ\nhash:  {hashed('QZXJ')}", "t: write only a token"),
        ("{token_file: t}", "QZXJ\nb\nc", "at most 2 tokens"),
        ("{token_file: t, token: QZXJ}", "a", "keep either token or token_file"),
        ("{token: [QZXJ, b, c]}", "", "at most 2 tokens"),
        ("{token: []}", "", "write the token"),
        ("{token: [QZXJ, '${ABSENT}']}", "", "ABSENT is not set"),
        ("{token: 'sha256:QZXJ'}", "", "64 hexadecimal digits"),
        (f"{{token: '{hashed('')}'}}", "", "the hash of an empty text"),
    ],
)
def test_a_mistake_is_named_without_the_token(load, user, saved, expected):
    Path("t").write_text(saved)
    with pytest.raises(contrada.FileError, match=expected) as caught:
        load(user)
    assert "QZXJ" not in str(caught.value)
    assert len(str(caught.value).splitlines()) == 1


@pytest.mark.parametrize("user", ["{token_file: absent}", "{token: [QZXJ, '${ABSENT}']}"])
def test_an_outline_needs_no_tokens(load, user):
    assert load(user, loader=load_outline).users["ann"].token == ""


def test_without_tls_brokers_need_a_token_that_is_more_than_a_hash(load):
    with pytest.raises(contrada.FileError, match="a hash is no secret"):
        load(f"{{token: '{hashed('a')}', admin: true}}", more="")


def test_without_tls_brokers_link_at_each_step_of_a_rotation_but_not_across_it(load):
    old, both, new = (
        Access(load(f"{{token: {tokens}, admin: true}}", more=""))
        for tokens in ("old", "[old, new]", "new")
    )
    for one, other in [(old, both), (both, old), (both, new), (new, both)]:
        one.check_dialler("hub", other.own_token, None)
    with pytest.raises(DeniedError):
        new.check_dialler("hub", old.own_token, None)


def test_a_ticket_dies_with_its_token_and_cannot_be_made_from_a_hash(load):
    both, query = load(f"{{token: [old, '{hashed('new')}']}}"), contrada.Query("n > 1")
    of_old, of_new = (
        tickets.issue(both, Access(both).user_for(token, None), query, 2**33)
        for token in ("old", "new")
    )
    later = load(f"{{token: '{hashed('new')}'}}")
    assert admitted(both, tickets.redeem(both, of_old, query)[0])
    assert admitted(later, tickets.redeem(later, of_new, query)[0])
    forged = [
        tickets.issue(later, User("ann", guess), query, 2**33)
        for guess in ("", hashed("new")[7:], hashed("old"))
    ]
    for ticket in (of_old, *forged):
        with pytest.raises(HTTPException):
            tickets.redeem(later, ticket, query)


async def test_a_reload_drops_only_the_clients_whose_token_is_gone(secure):
    def with_tokens(*tokens):
        user = dataclasses.replace(secure.cluster.users["ops"], token="\n".join(tokens))
        return secure.changed(users={"ops": user})

    options = {"tls": secure.cluster.tls.authority}
    async with (
        secure.running("a", cluster=with_tokens("old", "new")) as [server],
        contrada.connect(secure.url("a"), token="old", **options) as old,
        contrada.connect(secure.url("a"), token="new", **options) as new,
        old.subscribe() as doomed,
    ):
        server.reload(with_tokens(hashed("new")))
        report = await new.status()
        assert report["brokers"]["a"]["counters"]["clients_refused"] == 1
        with trio.fail_after(60), pytest.raises(contrada.ConnectError, match="not that of any"):
            await doomed.get()


def test_the_token_command_makes_a_new_token_and_its_hash():
    first, second = (json.loads(forking.run("token", "--json").stdout) for _ in range(2))
    assert first["hash"] == hashed(first["token"])
    assert len(first["token"]) >= 32
    assert first != second
