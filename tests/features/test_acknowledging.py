"""`ack` in a transaction: an input is never lost, and its outputs are never published twice."""

import dataclasses
from collections import Counter
from contextlib import ExitStack, closing, suppress

import pytest

import contrada
import contrada.testing
from benchmarks.queues import hub_and_site, kill_workers, turn
from contrada.client.core import acknowledging
from contrada.client.core.sending.permission import Permission
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.driving.state_file import StateFile
from contrada.covering.filter import EVERYTHING
from contrada.errors import Error
from contrada.gateways.queues.outputs import read_outputs
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import Outcome
from tests.network import Publisher, chain
from tests.processes import PATIENCE_SECONDS, wait_until

USERS = {
    "boss": {"token": "boss", "admin": True},
    "clerk": {"token": "clerk", "subscribe": "TRUE", "publish": "kind = 'output'"},
}


@pytest.fixture(scope="module")
def brokers():
    names = ["race", "slow", "rights", "whole", "misuse", "other"]
    queues = {name: {"broker": "b", "filter": f"queue = '{name}'"} for name in names}
    for name in ("race", "slow"):
        queues[name] |= {"ack_timeout": 0.2, "max_tries": 1000}
    with contrada.testing.cluster("a", "b", queues=queues, users=USERS) as running:
        yield running


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(brokers, stack):
    return lambda token="boss", **options: stack.enter_context(
        contrada.connect_sync(brokers.url("a"), token=token, **options)
    )


def take(events, count):
    return [events.get(PATIENCE_SECONDS) for _ in range(count)]


def numbers(events):
    return [event["n"] for event in events]


def transact(client, inputs, output, **options):
    with client.transaction() as step:
        step.publish(output, **options)
        for event in inputs:
            step.ack(event)
    client.flush()


def feed(client, count, **attributes):
    for n in range(count):
        client.publish({"n": n, **attributes})
    client.flush()


@pytest.mark.parametrize("kind", ["durable", "queue"])
def test_a_worker_that_is_killed_turns_each_input_into_one_output(tmp_path, kind):
    with hub_and_site(tmp_path) as brokers:
        assert kill_workers(brokers, kind, 200, kills=3) == Counter(range(200))


@pytest.mark.parametrize("in_one_transaction", [False, True])
def test_only_what_no_transaction_acknowledged_comes_again(
    brokers, stack, tmp_path, in_one_transaction
):
    def reopen():
        stack.close()
        connecting = contrada.connect_sync(brokers.url(), token="boss", state_file=tmp_path / "s")
        client = stack.enter_context(connecting)
        return client, [client.subscribe(f"{x} = 1", durable=x, ack="manual") for x in "xy"]

    client, (xs, ys) = reopen()
    if in_one_transaction:
        with client.transaction() as inputs:
            for n in range(4):
                inputs.publish({"n": n, "x": 1, "y": 1})
    else:
        feed(client, 4, x=1, y=1)
    x, y = take(xs, 4), take(ys, 4)
    with client.transaction() as step:
        for event in (x[0], x[2], y[3], y[3]):
            step.ack(event)
    with suppress(KeyError), client.transaction() as step:
        step.ack(x[1])
        raise KeyError
    client, (xs, ys) = reopen()
    x = take(xs, 2)
    assert (numbers(x), numbers(take(ys, 3))) == ([1, 3], [0, 1, 2])
    turn(client, x[0])
    client, (xs, ys) = reopen()
    x = take(xs, 1)
    assert numbers(x) == [3]
    turn(client, x[0])
    client.publish({"n": 9, "x": 1})
    assert numbers(take(xs, 1)) == [9]
    assert not client._driver.session.subscribing._durables["x"].tracker.committed


def test_outputs_that_were_never_sent_go_with_the_next_process(tmp_path):
    state = tmp_path / "state"
    with contrada.testing.cluster(data_dir=tmp_path) as brokers:
        with contrada.connect_sync(brokers.url(), state_file=state, close_timeout=0) as client:
            inputs = client.subscribe("kind IS NULL", durable="in")
            feed(client, 2)
            event = inputs.get(PATIENCE_SECONDS)
            brokers.stop("local")
            turn(client, event)
        brokers.start("local")
        with contrada.connect_sync(brokers.url()) as reader, reader.subscribe() as outputs:
            with contrada.connect_sync(brokers.url(), state_file=state) as client:
                assert numbers(take(client.subscribe("kind IS NULL", durable="in"), 1)) == [1]
            assert take(outputs, 1) == [{"kind": "output", "n": 0}]


def test_of_two_workers_with_the_same_input_only_the_first_to_finish_is_heard(connect):
    slow, quick = connect(), connect()
    outputs = slow.subscribe("winner IS NOT NULL")
    feed(slow, 2, queue="race")
    slow_jobs = slow.consume("race")
    late = {}
    while len(late) < 2:
        late |= {job["n"]: job for job in take(slow_jobs, 1)}
    with quick.consume("race") as jobs:
        with quick.transaction() as step:
            step.ack(won := jobs.get(PATIENCE_SECONDS))
            step.publish({"winner": "quick", "n": won["n"]})
        won.release()
        quick.flush()
        with slow.transaction() as step:
            for job in late.values():
                step.publish({"winner": "slow", "n": job["n"]})
                step.ack(job)
        slow.flush()
        while (other := jobs.get(PATIENCE_SECONDS))["n"] == won["n"]:
            pass
        with quick.transaction() as step:
            step.publish({"winner": "quick", "n": other["n"]})
            step.ack(other)
    assert take(outputs, 2) == [{"winner": "quick", "n": job["n"]} for job in (won, other)]


@dataclasses.dataclass
class Thumbnail:
    width: int


async def test_a_queue_publishes_the_outputs_as_they_were_given(brokers):
    async with (
        contrada.connect(brokers.url("a"), token="boss") as client,
        client.subscribe("width > 0") as outputs,
        client.consume("whole") as jobs,
    ):
        for n in range(2):
            await client.publish({"queue": "whole", "n": n})
        async with client.transaction(ttl=1e-6) as step:
            await step.publish({"width": 1})
            await step.ack(await jobs.get(PATIENCE_SECONDS))
        await client.flush()
        async with client.transaction(priority="high", ttl=600) as step:
            await step.publish(Thumbnail(64), bytes(2_000_000), retain_key="cat")
            await step.publish({"width": 32, "tags": {"of": ["cat"]}})
            await step.ack(job := await jobs.get(PATIENCE_SECONDS))
        await job.ack()
        with pytest.raises(contrada.RefusedError, match="only in memory"):
            await client.flush(durable=True)
        first, second = await outputs.get_many(PATIENCE_SECONDS)
    assert contrada.instance_of(Thumbnail, first) == Thumbnail(64)
    assert (first.payload, first.retain_key, first.priority) == (bytes(2_000_000), "cat", "high")
    assert (second, second.retain_key) == ({"width": 32, "tags": {"of": ["cat"]}}, None)
    assert first.transaction == second.transaction is not None


@pytest.mark.parametrize("knows_its_rights", [True, False])
def test_a_queue_publishes_only_what_the_worker_may(connect, knows_its_rights):
    boss, clerk = connect(), connect("clerk")
    outputs = boss.subscribe("kind IS NOT NULL")
    feed(boss, 1, queue="rights")
    if not knows_its_rights:
        clerk._driver.session.outbox._permission = Permission()
    with clerk.consume("rights") as jobs:
        for kind, key, reason in [("order", None, "may publish only"), ("output", "k", "retain_")]:
            job = jobs.get(PATIENCE_SECONDS)
            with pytest.raises(contrada.RefusedError, match=reason):
                transact(clerk, [job], {"kind": kind}, retain_key=key)
            job.release()
        turn(clerk, jobs.get(PATIENCE_SECONDS))
    assert take(outputs, 1) == [{"kind": "output", "n": 0}]


@pytest.mark.parametrize("name", ["$contrada_to", "$contrada_from", "$contrada_forget", None])
def test_a_queue_refuses_a_batch_that_no_transaction_makes(name):
    body = Batch(contents=Contents((name,), [["x"]], None)).body
    with pytest.raises(Error):
        read_outputs(Outcome(0, [("p-0", 1)], 1, body), EVERYTHING, 0)


def test_misuse_is_named_and_publishes_nothing(connect, tmp_path):
    client, stranger = connect(state_file=tmp_path / "state"), connect()
    outputs, plain = client.subscribe("kind = 'output'"), client.subscribe("queue = 'misuse'")
    durable = client.subscribe("queue = 'misuse'", durable="d")
    feed(client, 3, queue="misuse")
    feed(client, 1, queue="other")
    jobs = client.consume("misuse")
    (acked, released, job), [other] = take(jobs, 3), take(client.consume("other"), 1)
    passed, event = take(durable, 2)
    acked.ack()
    released.release()

    def refuses(reason, *events, by=client):
        with pytest.raises(contrada.Error, match=reason):
            transact(by, events, {"kind": "output", "n": -1})

    refuses("takes an Event, not a Thumbnail", Thumbnail(1))
    refuses("subscribe with durable=", *take(plain, 1))
    refuses('ack="manual"', event, passed)
    refuses("one consumer", job, event)
    refuses("one consumer", job, other)
    for settled in (acked, released):
        refuses("acknowledged or released already", job, settled)
    for each in (job, event):
        refuses("another client's", each, by=stranger)
        turn(client, each)
        refuses("already", each)
    [last], [again] = take(durable, 1), take(jobs, 1)
    durable.close()
    jobs.close()
    refuses("subscription that is closed", last)
    refuses("consumer that is closed", again)
    with client.transaction() as over:
        pass
    with pytest.raises(contrada.ClosedError, match="inside its block"):
        over.ack(other)
    with client.transaction() as step:
        step.ack(other)
    wait_until(lambda: client.status()["brokers"]["b"]["queues"]["other"]["acknowledged"])
    assert sorted(numbers(take(outputs, 2))) == [1, 2]


def test_a_transaction_cannot_publish_for_two_tries_of_one_event(connect):
    client = connect()
    outputs = client.subscribe("kind = 'output'")
    feed(client, 1, queue="slow")
    with client.consume("slow") as jobs:
        first, second = take(jobs, 2)
        with pytest.raises(contrada.InputError, match=r"twice.*ack_timeout"):
            transact(client, [first, second], {"kind": "output", "n": -1})
        turn(client, second)
    assert numbers(take(outputs, 1)) == [0]


@pytest.mark.parametrize("is_complete", [True, False])
def test_a_row_of_totals_that_a_transaction_acknowledged_does_not_come_again(
    stack, tmp_path, is_complete
):
    network, state = chain("a", "b"), stack.enter_context(closing(StateFile(tmp_path / "state")))
    query, done = "SELECT n, COUNT(*) GROUP BY n EVERY 10s", []
    for run in range(4):
        session = network.client("b", state=state)
        inbox, _ = network.subscribe(session, query, durable="rows", manual_ack=True)
        network.settle()
        if not run:
            Publisher(network, "b").publish(1, 2, 3)
            if not is_complete:
                network.sever("a", "b")
            network.advance(10)
        network.advance(3)
        for row in session.subscribing.read(inbox, False, network.seconds):
            acknowledging.add(step := TransactionBuffer(1), row)
            assert session.commit(step)
            inbox.save()
            done.append((row["n"], row["complete"]))
        network.disconnect(session)
    assert done == [(n, is_complete) for n in (1, 2, 3)]
