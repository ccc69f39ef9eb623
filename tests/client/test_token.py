"""A token leaves this host unencrypted only if the caller says so."""

import pytest
from click.testing import CliRunner

import contrada
import contrada.testing
from contrada.cli.main import _contrada
from contrada.client.driving.client_socket import ClientSocket
from contrada.protocol.address import Address

FAR = "broker.invalid:7470"


@pytest.fixture(scope="module")
def guarded():
    with contrada.testing.cluster(users={"ops": {"token": "secret", "admin": True}}) as running:
        yield running


@pytest.fixture(autouse=True)
def dialled(guarded, monkeypatch):
    """The addresses that were asked for. Each leads to this test's broker, unresolved."""
    asked, connect = [], ClientSocket.connect

    async def redirect(address, context):
        asked.append(str(address))
        return await connect(Address.parse(guarded.url()), context)

    monkeypatch.setattr(ClientSocket, "connect", redirect)
    monkeypatch.delenv("CONTRADA_CA", raising=False)
    monkeypatch.setenv("CONTRADA_TOKEN", "secret")
    return asked


@pytest.mark.parametrize("urls", [FAR, ["127.0.0.1:1", FAR]])
@pytest.mark.parametrize("options", [{}, {"token": "secret"}, {"wait": False}])
def test_it_is_refused_before_anything_is_dialled(dialled, urls, options):
    with (
        pytest.raises(contrada.InputError, match=f"{FAR} unencrypted.*tls=False") as refusal,
        contrada.connect_sync(urls, **options),
    ):
        pass
    assert not dialled
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_needs_no_word(host):
    with contrada.connect_sync(f"{host}:1") as client:
        assert client.connected


def test_without_a_token_the_broker_is_asked():
    with (
        pytest.raises(contrada.ConnectError, match="needs a token"),
        contrada.connect_sync(FAR, token=""),
    ):
        pass


def test_each_way_to_say_so(dialled, monkeypatch):
    with contrada.connect_sync(FAR, tls=False):
        pass
    assert CliRunner().invoke(_contrada, ["status", "--url", FAR, "--ca", "none"]).exit_code == 0
    monkeypatch.setenv("CONTRADA_CA", "none")
    with contrada.connect_sync(FAR):
        pass
    assert dialled == [FAR] * 3
