"""A program that connects, and then forks."""

import pytest

from tests.client.programs import heard, run, values


@pytest.mark.parametrize("end", ["sys.exit()", "client.flush(); os._exit(0)"])
def test_parent_and_child_each_publish_as_themselves(brokers, tmp_path, end):
    program = f"""
        with contrada.connect_sync() as client, client.subscribe("by = 'child'") as events:
            client.publish({{"by": "parent", "n": 0}})
            if os.fork() == 0:
                for n in range(50):
                    client.publish({{"by": "child", "n": n}})
                {end}
            for n in range(1, 50):
                client.publish({{"by": "parent", "n": n}})
            assert os.wait()[1] == 0
            assert [events.get(30)["n"] for _ in range(50)] == list(range(50))
            client.publish({{"by": "parent", "n": 50}})
    """
    events = heard(tmp_path, brokers.url(), program)
    assert values(events, by="child") == list(range(50))
    assert values(events, by="parent") == list(range(51))
    assert len({event.id.rpartition("-")[0] for event in events}) == 2


def test_a_childs_first_subscription_is_in_force_when_it_returns(brokers, tmp_path):
    program = f"""
        with contrada.connect_sync() as client:
            if os.fork() == 0:
                events = client.subscribe("n = 1")
                assert client.connected
                with contrada.connect_sync({brokers.url("c")!r}) as far:
                    far.publish({{"n": 1}})
                print(events.get(30)["n"])
            else:
                assert os.wait()[1] == 0
    """
    assert run(tmp_path, brokers.url(), program) == ("1\n", "")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_children_lose_nothing_however_they_end(brokers, tmp_path, method):
    program = f"""
        client = contrada.connect_sync().__enter__()

        def publish(n):
            client.publish({{"n": n}})

        def leave_it_to_a_thread(n):
            threading.Timer(0.05, publish, [n]).start()

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            child = context.Process(target=leave_it_to_a_thread, args=[200])
            child.start()
            with context.Pool(1) as pool:
                pool.map(publish, range(200))
            child.join()
    """
    assert sorted(values(heard(tmp_path, brokers.url(), program))) == list(range(201))


def test_what_belongs_to_the_parent_is_refused_in_the_child_and_left_whole(brokers, tmp_path):
    program = """
        def refuse(call):
            try:
                call()
            except contrada.InputError as error:
                print(error, flush=True)

        with (
            contrada.connect_sync(state_file="state") as client,
            client.subscribe("n > 0", durable="d", ack="manual") as events,
        ):
            client.publish({"n": 1})
            first = events.get(30)
            if os.fork() == 0:
                for call in (lambda: list(events), first.ack, lambda: client.publish({"n": 9})):
                    refuse(call)
                sys.exit()
            assert os.wait()[1] == 0
            assert os.path.exists("state-wal")
            first.ack()
            client.publish({"n": 2})
            assert events.get(30) == {"n": 2}
            os._exit(0)
    """
    output, errors = run(tmp_path, brokers.url(), program)
    reading, acknowledging, publishing = output.splitlines()
    assert errors == ""
    assert "belongs to the parent process: open another" in reading
    assert acknowledging == reading
    assert publishing.startswith("the state file state belongs to the parent process")
    again = """
        with contrada.connect_sync(state_file="state") as client:
            print(client.subscribe("n > 0", durable="d").get(30)["n"])
    """
    assert run(tmp_path, brokers.url(), again) == ("2\n", "")


def test_an_async_client_says_that_the_child_needs_its_own(brokers, tmp_path):
    program = """
        def child(client):
            try:
                asyncio.run(client.publish({"n": 9}))
            except contrada.InputError as error:
                assert "open another in the child" in str(error)
                asyncio.run(own())

        async def own():
            async with contrada.connect() as client:
                await client.publish({"n": 1})

        async def main():
            async with contrada.connect() as client:
                process = multiprocessing.get_context("fork").Process(target=child, args=[client])
                process.start()
                process.join()
                await client.publish({"n": 2})

        asyncio.run(main())
    """
    assert values(heard(tmp_path, brokers.url(), program)) == [1, 2]


def test_gevent_has_several_clients_and_forks(brokers, tmp_path):
    pytest.importorskip("gevent")
    program = """
        def publish(by):
            with contrada.connect_sync() as own:
                for n in range(20):
                    own.publish({"by": by, "n": n})
                    own.flush()

        with contrada.connect_sync() as client, client.subscribe() as events:
            gevent.joinall([gevent.spawn(publish, by) for by in "ab"], raise_error=True)
            if (child := os.fork()) == 0:
                for n in range(20):
                    client.publish({"by": "child", "n": n})
                    client.flush()
                sys.exit()
            assert len([events.get(30) for _ in range(60)]) == 60
            assert os.waitpid(child, 0)[1] == 0
        contrada.connect_sync().__enter__().publish({"by": "last", "n": 0})
    """
    first = "import gevent.monkey; gevent.monkey.patch_all()"
    events = heard(tmp_path, brokers.url(), program, first)
    assert [values(events, by=by) for by in ("a", "b", "child")] == [list(range(20))] * 3
    assert values(events, by="last") == [0]
