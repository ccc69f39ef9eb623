"""Each impostor is refused, and the reason is given. Impostors use trio's TLS, not ours."""

import contextlib
import shutil
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trio

import contrada
from contrada.operations.certificates.issuing import issue_certificates
from contrada.protocol import frames, wire
from contrada.router.core import inputs
from contrada.router.core.effects import Log
from contrada.topology.credentials import load_credentials
from contrada.topology.model import Certificates
from contrada.topology.strategy import DEFAULT_STRATEGY
from tests.network import chain

AS_BROKER_A = frames.Hello(
    2, 2, [], "a", frames.Peering("test", "b", DEFAULT_STRATEGY.name, 1, 2.0)
)


def certificates(secure, kind, tmp_path):
    """Another set, which is wrong in that way."""
    files = Certificates(tmp_path / "other")
    if kind != "foreign":
        shutil.copytree(secure.cluster.tls.folder, files.folder)
    when = datetime.now(UTC) - timedelta(days=5 if kind == "expired" else 0)
    issue_certificates(secure.changed(tls=files), renew=True, days=2, now=when)
    return files


async def first_answer(secure, context, hello):
    stream = await trio.open_tcp_stream(*secure.cluster.brokers["b"].address)
    stream = trio.SSLStream(stream, context, https_compatible=True) if context else stream
    async with stream:
        await stream.send_all(wire.encode(hello))
        return next(wire.FrameReader().feed(await stream.receive_some()))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"token": "wrong-secret"}, "the token is not that of any user"),
        ({"token": ""}, "this cluster needs a token"),
        ({"tls": False}, "this broker uses TLS"),
        ({"tls": True}, "not from the certificate authority that is trusted here"),
    ],
)
async def test_a_client_is_told_why_it_is_refused(secure, caplog, until, options, reason):
    async with secure.running("b"):
        with pytest.raises(contrada.ConnectError, match=reason) as refusal:
            async with contrada.connect(secure.url("b"), **secure.options("eu") | options):
                pass
        await until(lambda: "cut off" in caplog.text)
    assert "secret" not in caplog.text + str(refusal.value)


async def test_a_client_with_tls_is_told_that_the_broker_has_none(secure):
    async with secure.running("b", cluster=secure.changed(tls=None)):
        with pytest.raises(contrada.ConnectError, match="does not use TLS"):
            async with contrada.connect(secure.url("b"), **secure.options("eu")):
                pass


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("foreign", "not from the certificate authority"), ("expired", "has expired")],
)
async def test_a_dialler_with_a_bad_certificate(secure, tmp_path, caplog, until, kind, reason):
    context = secure.context(certificates(secure, kind, tmp_path), "a")
    async with secure.running("b") as [b]:
        with pytest.raises(trio.BrokenResourceError) as failure:
            await first_answer(secure, context, AS_BROKER_A)
        assert "ALERT" in str(failure.value.__cause__)
        await until(lambda: reason in caplog.text)
        assert b.status()["counters"]["handshakes_failed"] == 1


@pytest.mark.parametrize(
    ("shown", "reason"), [("c", "the certificate of 'c'"), (None, "no certificate")]
)
async def test_a_dialler_that_poses_as_a_broker(secure, shown, reason):
    hello = frames.Hello(2, 2, [], "a", AS_BROKER_A.peering, "ops-secret")
    async with secure.running("b"):
        answer = await first_answer(secure, secure.context(secure.cluster.tls, shown), hello)
        assert answer == frames.Goodbye(f"it should be broker 'a', but shows {reason}", "denied")
        genuine = secure.context(secure.cluster.tls, "a")
        assert isinstance(await first_answer(secure, genuine, AS_BROKER_A), frames.Welcome)


async def test_without_tls_a_user_cannot_pose_as_a_broker(secure, until):
    hello = frames.Hello(2, 2, [], "a", AS_BROKER_A.peering, "eu-secret")
    async with secure.running("b", "c", cluster=secure.changed(tls=None)) as [b, _]:
        assert (
            "does not know this cluster's tokens"
            in (await first_answer(secure, None, hello)).reason
        )
        await until(lambda: b.status()["links"]["c"]["state"] == "active")


@pytest.mark.parametrize(
    ("kind", "shown", "reason"),
    [
        ("foreign", "b", "not from the certificate authority"),
        ("expired", "b", "has expired"),
        ("good", "c", "it should be broker 'b', but shows the certificate of 'c'"),
    ],
)
async def test_a_listener_with_a_bad_certificate(secure, tmp_path, until, kind, shown, reason):
    context = secure.context(certificates(secure, kind, tmp_path), shown, ssl.PROTOCOL_TLS_SERVER)

    async def impostor(stream):
        stream = trio.SSLStream(stream, context, server_side=True, https_compatible=True)
        with contextlib.suppress(trio.BrokenResourceError):
            await stream.send_all(wire.encode(frames.Welcome(2, [], "test", "b", 2.0, 9, 1, False)))
            async for _ in stream:
                pass

    async with trio.open_nursery() as nursery, secure.running("a") as [a]:
        await nursery.start(trio.serve_listeners, impostor, secure.listeners["b"])
        await until(lambda: reason in (a.status()["links"]["b"]["last_error"] or ""))
        if shown == "b":
            with pytest.raises(contrada.ConnectError, match=reason):
                async with contrada.connect(secure.url("b"), **secure.options("eu")):
                    pass
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("kind", "copied", "reason"),
    [
        ("foreign", {"a.pem": "a.pem", "a.key": "a.key"}, "not from the certificate authority"),
        ("expired", {"a.pem": "a.pem", "a.key": "a.key"}, "has expired"),
        ("good", {"c.pem": "a.pem", "c.key": "a.key"}, "is for 'c', not for 'a'"),
        ("good", {"c.key": "a.key"}, "are not a pair"),
        ("good", {"c.key": "ca.pem"}, "must be in PEM format"),
    ],
)
async def test_a_broker_refuses_its_own_bad_files(secure, tmp_path, kind, copied, reason):
    other, own = certificates(secure, kind, tmp_path), secure.cluster.tls
    async with secure.running("a") as [a]:
        for source, target in copied.items():
            shutil.copy(other.folder / source, own.folder / target)
        before = a.credentials
        with pytest.raises(contrada.FileError, match=reason):
            a.reload(secure.changed(users={}))
        assert (a.credentials, a.cluster) == (before, secure.cluster)


async def test_a_missing_key_is_named(secure):
    own = secure.cluster.tls
    own.key("b").unlink()
    with pytest.raises(contrada.FileError, match=r"b\.key cannot be read .*contrada certs"):
        load_credentials(own, "b")


def test_a_refusal_that_repeats_is_one_line_in_the_log():
    network = chain("a")
    router, lines = network.routers["a"], []
    for number in range(100, 110):
        router.step(inputs.Connected(number, f"10.0.0.1:{number}"), network.now)
        lines += [
            e
            for e in router.step(inputs.HandshakeFailed(number, "no"), network.now)
            if isinstance(e, Log)
        ]
    assert (len(lines), router.status()["counters"]["handshakes_failed"]) == (1, 10)


@pytest.mark.parametrize("url", ["contrada://ops:hush@hub:7470", "hub:7470?token=hush"])
def test_a_token_in_an_address_is_not_quoted(url):
    with (
        pytest.raises(contrada.InputError, match="CONTRADA_TOKEN") as caught,
        contrada.connect_sync(url),
    ):
        pass
    assert "hush" not in str(caught.value)
