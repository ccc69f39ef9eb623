import asyncio
from contextlib import closing

from contrada.client.core.session import Session
from contrada.client.driving.driver import Driver


def test_unhurried_calls_share_one_transmission_that_needs_no_further_call():
    with closing(asyncio.new_event_loop()) as loop:
        driver, calls, transmitted = Driver(Session("a", 1), loop), [], []

        def transmit():
            transmitted.append(len(calls))
            loop.stop()

        driver.transmit = transmit
        for _ in range(2):
            for number in range(3):
                driver.call_unhurried(calls.append, number)
            patience = loop.call_later(10, loop.stop)
            loop.run_forever()
            patience.cancel()
    assert transmitted == [3, 6]
