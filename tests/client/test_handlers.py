"""Publishing from code that interrupts the client: signal handlers and log handlers."""

import signal

from tests.client.helpers import PATIENCE_SECONDS, Relay
from tests.client.programs import heard, listening, started, values


def test_a_signal_handler_publishes_in_order_wherever_it_strikes(brokers, tmp_path):
    program = """
        def handler(*_):
            client.publish({"by": "handler", "n": len(calls)})
            with client.transaction() as group:
                group.publish({"by": "group", "n": len(calls)})
            try:
                client.flush()
            except contrada.InputError as error:
                assert "only publish here" in str(error)
            calls.append(None)
            signal.setitimer(signal.ITIMER_REAL, 0.0002 * (len(calls) < 100))

        with contrada.connect_sync(max_buffered=200) as client:
            calls, n = [], 0
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.0002)
            while len(calls) < 100:
                client.publish({"by": "main", "n": n})
                n += 1
    """
    events = heard(tmp_path, brokers.url(), program)
    assert values(events, by="handler") == values(events, by="group") == list(range(100))
    assert (main := values(events, by="main")) == list(range(len(main)))


def test_a_signal_handler_need_not_wait_for_room_behind_its_own_thread(brokers, tmp_path):
    program = """
        def handler(*_):
            client.publish({"n": 1})
            print("handled", flush=True)

        with contrada.connect_sync(wait=False, max_buffered=1) as client:
            signal.signal(signal.SIGALRM, handler)
            client.publish({"n": 0})
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            client.publish({"n": 2})
    """
    with (
        listening(brokers.url()) as events,
        Relay(brokers.url(), is_open=False) as relay,
        started(tmp_path, relay.url, program) as process,
    ):
        assert process.stdout.readline() == "handled\n"
        relay.open()
        assert process.wait(PATIENCE_SECONDS) == 0
    assert values(events) == [0, 1, 2]


def test_a_log_handler_that_waits_for_a_frozen_broker_lets_the_client_move_on(brokers, tmp_path):
    program = f"""
        class Publishing(logging.Handler):
            def emit(self, record):
                print("emitting", flush=True)
                client.publish({{"n": record.getMessage()}})
                client.flush()

        with contrada.connect_sync([URL, {brokers.url()!r}], max_buffered=1) as client:
            logging.root.addHandler(Publishing())
            print("connected", flush=True)
            input()
            logging.warning("mine")
            input()
    """
    with (
        listening(brokers.url()) as events,
        Relay(brokers.url()) as relay,
        started(tmp_path, relay.url, program) as process,
    ):
        assert process.stdout.readline() == "connected\n"
        relay.passes_answers = False
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "emitting\n"
        # The client logs this, while the handler holds its own lock and waits for the client.
        relay.cut()
        assert process.stdout.readline() == "emitting\n"
        assert process.communicate("\n", PATIENCE_SECONDS)[1] == ""
    mine, its = values(events)
    assert (mine, its.startswith("lost the connection")) == ("mine", True)


def test_control_c_ends_a_wait_and_the_client_still_flushes(brokers, tmp_path):
    program = """
        with contrada.connect_sync() as client, client.subscribe("n = 0") as events:
            try:
                print("waiting", flush=True)
                events.get()
            finally:
                client.publish({"n": 1})
    """
    first = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with (
        listening(brokers.url()) as events,
        started(tmp_path, brokers.url(), program, first) as process,
    ):
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_SECONDS)[1].endswith("\nKeyboardInterrupt\n")
    assert values(events) == [1]
