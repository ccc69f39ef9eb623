"""When a request is answered: the orderings that exact delivery rests on."""

from contrada.covering.advertisement import ANYTHING
from contrada.protocol.frames import Events, Progress, Routes, Withdraw
from tests.network import Publisher, chain


def advertised(network, broker):
    session = network.client(broker)
    number, _ = session.advertise(ANYTHING)
    network.settle()
    return session, number


def test_subscribe_returns_only_when_the_farthest_publisher_knows():
    network = chain("a", "b", "c")
    advertised(network, "c")
    network.wire("b", "c").paused = True
    _, request = network.subscribe(network.client("a"), "x = 1")
    network.settle()
    assert not request.answered
    network.wire("b", "c").paused = False
    network.settle()
    assert request.answered


def test_a_filter_covered_by_one_in_flight_waits_for_that_one():
    network = chain("a", "b", "c")
    advertised(network, "c")
    network.wire("b", "c").paused = True
    network.subscribe(network.client("b"), "x > 0")
    network.settle()
    _, covered = network.subscribe(network.client("a"), "x > 5")
    network.settle()
    assert network.link("b", "c")["filters_sent"] == 1
    assert not covered.answered
    network.wire("b", "c").paused = False
    network.settle()
    assert covered.answered


def test_advertise_returns_only_after_what_it_pulled_has_arrived():
    network = chain("a", "b", "c")
    network.subscribe(network.client("c"), "x = 1")
    network.settle()
    _, request = network.client("a").advertise(ANYTHING)
    while not request.answered:
        network.step(network.ready()[0])
    assert network.link("a", "b")["filters_received"] == 1


def test_rounds_that_cross_on_a_link_do_not_wait_for_each_other():
    network = chain("a", "b", "c")
    requests = [network.client(broker).advertise(ANYTHING)[1] for broker in "ac"]
    network.settle()
    assert all(request.answered for request in requests)


def test_a_link_that_drops_owes_no_answer():
    network = chain("a", "b", "c")
    advertised(network, "c")
    network.wire("c", "b").paused = True
    requests = [network.subscribe(network.client(broker), "x = 1")[1] for broker in "ab"]
    network.settle()
    assert not any(request.answered for request in requests)
    network.cut("b", "c")
    network.settle()
    assert all(request.done for request in requests)


def test_many_filters_share_few_rounds():
    network = chain("a", "b")
    advertised(network, "b")
    network.sent.clear()
    network.subscribe(network.client("a"), *[f"x = {i}" for i in range(3000)])
    network.settle()
    assert network.link("a", "b")["filters_sent"] == 3000
    assert sum(isinstance(frame, Routes) for _, _, frame in network.sent) == 3


def test_a_long_run_of_additions_goes_on_ahead_but_is_answered_only_at_its_end():
    network = chain("a", "b", "c")
    advertised(network, "c")
    _, request = network.subscribe(network.client("a"), *[f"x = {i}" for i in range(4500)])
    network.run_until(lambda: network.crossed("a", "b", Routes))
    assert len(network.routers["a"].parts.table.subscriptions) < 4500
    network.run_until(lambda: request.answered)
    assert network.link("c", "b")["filters_received"] == 4500


def test_what_a_removal_uncovers_is_not_sent_ahead_of_its_own_removal():
    network = chain("a", "b")
    advertised(network, "b")
    session = network.client("a")
    inbox, _ = network.subscribe(session, "x >= 0", *[f"x = {i}" for i in range(4500)])
    network.settle()
    session.subscribing.unsubscribe(inbox, cleanly=True)
    network.subscribe(session, *[f"y = {i}" for i in range(2500)])
    network.settle()
    sent = [text for each in network.crossed("a", "b", Routes) for _, text in each.subscriptions]
    assert [text for text in sent if text.startswith("x")] == ["x >= 0"]
    assert network.link("b", "a")["filters_received"] == 2500


def test_a_link_is_not_ready_until_all_that_was_due_is_in_force():
    network = chain("a", "b")
    advertised(network, "b")
    network.subscribe(network.client("a"), *[f"x = {i}" for i in range(4500)])
    network.settle()
    table = network.routers["a"].parts.table
    [old] = table.interfaces
    network.sever("a", "b")
    assert not old.attracted_by
    assert not old.subscriptions_out.total
    network.mend("a", "b")
    network.run_until(lambda: network.link("b", "a")["state"] == "active")
    assert network.link("b", "a")["filters_received"] == 4500


def test_requests_that_arrive_together_share_rounds_and_progress_frames():
    network = chain("a", "b")
    publisher = Publisher(network, "b")
    publisher.publish(0)
    session = network.client("a")
    opened = [network.subscribe(session, f"n = {i}") for i in range(200)]
    network.sent.clear()
    network.deliver_together(network.wire(network.name_of(session), "a"))
    network.settle()
    assert all(request.answered and inbox.cursor.positions for inbox, request in opened)
    sizes = [len(each.subscriptions) for each in network.crossed("a", "b", Routes)]
    assert sizes == [64, 64, 64, 8]
    assert len(network.crossed("a", network.name_of(session), Progress)) <= len(sizes)


def test_events_flow_while_a_long_change_is_half_done():
    network = chain("a")
    publisher, _ = advertised(network, "a")
    reader = network.client("a")
    inbox, _ = network.subscribe(reader, "y = 1")
    network.settle()
    _, large = network.subscribe(network.client("a"), *[f"x = {i}" for i in range(3000)])
    while "a" not in network.ready():
        network.step(network.ready()[0])
    publisher.publish({"y": 1}, None)
    while (choice := network.ready()[0]) != "a":
        network.step(choice)
    assert network.read(reader, inbox) == [{"y": 1}]
    assert not large.answered


def test_a_withdrawal_waits_behind_the_events_queued_on_a_link():
    network = chain("a", "b", "c")
    publisher, advertisement = advertised(network, "a")
    subscriber = network.client("c")
    inbox, _ = network.subscribe(subscriber, "")
    network.settle()
    network.wire("b", "a").paused = True
    for n in range(30):
        publisher.publish({"n": n}, bytes(100_000))
    publisher.publishing.unadvertise(advertisement)
    network.settle()
    assert network.link("a", "b")["queued_bytes"] > 0
    network.wire("b", "a").paused = False
    network.settle()
    assert [event["n"] for event in network.read(subscriber, inbox)] == list(range(30))
    kinds = [type(frame) for *hop, frame in network.sent if hop == ["a", "b"]]
    assert Events not in kinds[kinds.index(Withdraw) :]
