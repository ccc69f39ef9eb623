"""What happens as each time limit runs out. A broker starts with just that limit cut short."""

from contrada.gateways.mqtt import connection
from tests.mqtt.site import MqttSite


def shorten_the_handshake():
    connection.HANDSHAKE_SECONDS = 0.1


def test_a_connection_that_does_not_finish_its_connect_is_closed(tmp_path):
    site = MqttSite(tmp_path)
    with site.broker(prepare=shorten_the_handshake):
        silent, halting = site.device(), site.device()
        halting.socket.sendall(halting.hello("halting")[:-1])
        assert (silent.read(), halting.read()) == (None, None)


def test_a_device_that_never_answers_does_not_hold_up_a_stop(tmp_path):
    site = MqttSite(tmp_path)
    with site.broker() as broker:
        device = site.device().connect()
        device.subscribe({"t": 1})
        site.device().connect().publish("t", b"unanswered")
        assert device.get().qos == 1
        broker.process.terminate()
        assert device.close_reason() == 0x8B
