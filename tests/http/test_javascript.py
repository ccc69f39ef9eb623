"""The npm package, installed from its tarball, in Node and in Chromium."""

import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

import contrada
from contrada.operations.ports import free_ports
from tests.client.helpers import Relay
from tests.forking import forked
from tests.http.site import ANALYST, Site
from tests.javascript.runtimes import in_browser, in_node, serving
from tests.javascript.tools import PACKAGE, install, node_modules
from tests.manual.pages import ROOT, Addresses
from tests.processes import PATIENCE_SECONDS, Brokers, Running, wait_until

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "shop=1"}

in_both = pytest.mark.parametrize("js", ["node", "chromium"], indirect=True)


@dataclass
class Order:
    item: str


@dataclass
class RushOrder(Order):
    hours: int


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    return install(tmp_path_factory)


@pytest.fixture(scope="module")
def origin(application):
    with serving(application) as url:
        yield url


@pytest.fixture(scope="module")
def node(application):
    with in_node(application) as runtime:
        yield runtime


@pytest.fixture
def js(request, origin):
    if getattr(request, "param", "node") == "node":
        runtime = request.getfixturevalue("node")
    else:
        runtime = in_browser(request.getfixturevalue("browser"), origin)
    yield runtime
    runtime.close_clients()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, origin):
    """a - b - c, with HTTP at both ends."""
    http = {name: f"127.0.0.1:{port}" for name, port in zip("ac", free_ports(2), strict=True)}
    settings = {name: {"http": at, "http_origins": [origin]} for name, at in http.items()}
    folder = tmp_path_factory.mktemp("cluster")
    with Brokers(folder, [("a", "b"), ("c", "b")], settings, launch=forked) as brokers:
        brokers.start()
        brokers.a, brokers.c = (f"http://{at}" for at in http.values())
        yield brokers


@pytest.fixture
def python(cluster):
    with contrada.connect_sync(cluster.urls["b"]) as client:
        yield client


def get(subscription):
    return subscription.get(timeout=PATIENCE_SECONDS)


def test_its_types_compile_in_a_strict_application(application):
    shutil.copy(ROOT / "tests/javascript/consumer.ts", application)
    options = "--strict --exactOptionalPropertyTypes --noEmit --module nodenext --lib es2022"
    command = [node_modules() / ".bin/tsc", *options.split(), "consumer.ts"]
    result = subprocess.run(command, cwd=application, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@in_both
def test_values_types_and_traces_pass_both_ways(js, cluster, python):
    exact = {"big": 2**64 - 1, "deep": {"list": [-(2**53) - 1, 2**53 - 1, 0.1, None, True]}}
    exact |= {"float": 2.0**60, "far": float("-inf"), "text": 'é😀\\", 12345678901234567890'}
    payload = bytes(range(256)) * 700
    js(
        """client = await connect(url);
        values = await client.subscribe("big > :least", { params: { least: 2n ** 64n - 2n } });
        orders = await client.subscribe("SELECT hours", { eventType: "Order" });""",
        url=cluster.a,
    )
    with (
        python.subscribe("echo = TRUE") as echoes,
        python.subscribe(Order, where="hours = 1") as rushed,
    ):
        python.publish(exact | {"big": 2**64 - 2})
        python.publish(exact, payload)
        python.publish({"hours": 3})
        id = python.publish(RushOrder("tea", 2), trace=TRACE)
        got = js(
            """const [[value], [order]] = [await take(values, 1), await take(orders, 1)];
            const echo = { ...value.attributes, echo: true, at: new Date(0), no: undefined };
            const id = await client.publish(echo, { payload: value.payload, priority: "high" });
            const options = { eventType: order.eventType, trace: order.trace, id: key };
            await client.publish({ item: "cake", hours: 1 }, options);
            const { big, deep: { list }, float } = value.attributes;
            return {
              id,
              kinds: [big, list[0], list[1], float].map((each) => typeof each),
              order: [order.id, order.attributes, order.eventType, order.trace, order.origin],
              is: ["Order", "RushOrder", "Thing/Order", "Bill/RushOrder"].map((x) => order.is(x)),
            };""",
            key=(key := f"after-{id}"),
        )
        echo, order = get(echoes), get(rushed)
    at = datetime.fromtimestamp(0, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    assert (echo, echo.payload) == (exact | {"echo": True, "at": at}, payload)
    assert (echo.id, echo.priority, type(echo["float"])) == (got["id"], "high", float)
    assert got["kinds"] == ["bigint", "bigint", "number", "number"]
    assert got["order"] == [id, {"hours": 2}, "Order/RushOrder", TRACE, "test/b"]
    assert got["is"] == [True, True, True, False]
    assert order == RushOrder("cake", 1)
    assert (contrada.event_of(order).trace, contrada.event_of(order).id) == (TRACE, key)
    python.flush()


@in_both
def test_it_asks_python_and_answers_it(js, cluster, python):
    js(
        """client = await connect(url);
        const questions = await client.subscribe("service = 'double'");
        questions.get().then((x) => x.reply({ n: x.attributes.n * 2 }, { payload: "é" }));""",
        url=cluster.a,
    )
    reply = python.request({"service": "double", "n": 21}, trace=TRACE)
    assert (reply, reply.payload, reply.trace) == ({"n": 42}, "é".encode(), TRACE)
    assert js("return failure(client.request({ service: 'none' }))")[0] == "NoListenersError"
    with python.subscribe("service = 'square'") as questions:
        js("asked = [2, 3].map((n) => client.request({ service: 'square', n }))")
        for question in [get(questions), get(questions)][::-1]:
            question.reply({"n": question["n"] ** 2})
        assert js("return (await Promise.all(asked)).map((x) => x.attributes.n)") == [4, 9]
        late = js("return failure(client.request({ service: 'square' }, { timeout: 50 }))")
        assert late == ["TimeoutError", "no reply came within 50 ms"]


@pytest.mark.parametrize(("js", "count"), [("node", 40), ("chromium", 3)], indirect=["js"])
def test_a_killed_broker_costs_no_event_and_repeats_none(js, count, cluster, python):
    """40 publishers are more than a bookmark remembers."""
    run = f"run-{count}"
    with (
        Relay(cluster.a.removeprefix("http://")) as relay,
        python.subscribe({"run": run}) as everything,
    ):
        for key in ("stays", "goes", "changes"):
            python.publish({"table": run, "n": 1}, retain_key=key)
        python.flush()
        js(
            """reader = await connect([a, c]);
            events = await reader.subscribe("run = :run AND n % 3 > 0", { params: { run } });
            view = await reader.view("table = :run", { params: { run } });
            await view.waitUntilComplete();
            changes = view.changes();
            for (const _ of view.rows) await changes.next();
            writers = await Promise.all(Array.from({ length: count }, () => connect([relay, c])));
            ids = [];
            publish = (from, to) => writers.forEach((writer, who) => {
              for (let n = from; n < to; n++) ids.push(writer.publish({ run, who, n }));
            });
            publish(0, 3);
            await Promise.all(ids);
            reply = reader.request({ run, n: 0 }, { timeout: 60000 });""",
            **{
                "a": cluster.a,
                "c": cluster.c,
                "relay": f"http://{relay.url.split('//')[-1]}",
                "run": run,
                "count": count,
            },
        )
        arrived = [get(everything) for _ in range(3 * count + 1)]
        question = arrived.pop()
        # These are logged and delivered, but their publishers never hear so.
        relay.passes_answers = False
        js("publish(3, 6); got = await take(events, 4 * count)", count=count)
        # And these are anywhere on their way.
        js("publish(6, 30)")
        cluster.kill("a")
        try:
            relay.cut()
            js("publish(30, 33)")
            question.reply({"after": "the kill"})
            python.forget("goes")
            python.publish({"table": run, "n": 2}, retain_key="changes")
            python.flush()
            ids = js("return Promise.all(ids)")
        finally:
            cluster.start("a")
        arrived += [get(everything) for _ in range(30 * count)]
        for name in "ac":
            with contrada.connect_sync(cluster.urls[name]) as client:
                client.publish({"run": run, "n": 1, "last": name})
        assert {get(everything).get("last") for _ in "ac"} == {"a", "c"}
    got = js(
        """got.push(...(await take(events, 18 * count + 2)));
        await view.waitUntilComplete();
        const table = () => [...view.rows].map(([key, x]) => `${key} ${x.attributes.n}`).sort();
        const changed = new Set();
        while (changed.size < 2) changed.add((await changes.next()).value.retainKey);
        return [got.map((x) => x.attributes), events.gaps, reader.broker, (await reply).attributes,
                table(), [...changed].sort()];""",
        count=count,
    )
    everyone = [(who, n) for who in range(count) for n in range(33)]
    assert sorted((each["who"], each["n"]) for each in arrived) == everyone
    assert sorted(ids) == sorted(each.id for each in arrived)
    pairs = sorted((each["who"], each["n"]) for each in got[0] if "last" not in each)
    assert pairs == [(who, n) for who, n in everyone if n % 3]
    assert got[1:4] == [[], "test/c", {"after": "the kill"}]
    assert got[4:] == [["changes 2", "stays 1"], ["changes", "goes"]]


def test_a_frozen_broker_is_left_and_cannot_bring_an_old_value_back(js, cluster, python):
    js(
        """[reasons, others] = [[], []];
        const onStatus = ({ reason }) => reason && reasons.push(reason);
        client = await connect([a, c], { heartbeat: 150, onStatus });
        other = await connect(c, { onStatus: ({ reason }) => others.push(reason) });
        set = (who, n) => who.publish({ valve: n }, { retainKey: "valve" });
        await set(client, 0);""",
        a=cluster.a,
        c=cluster.c,
    )
    cluster.signal("a", signal.SIGSTOP)
    try:
        # The first stays in the frozen broker's socket, to be read when it wakes.
        js("await set(client, 1); await set(client, 2); await client.close()")
    finally:
        cluster.signal("a", signal.SIGCONT)
    assert js("return reasons[0]") == f"ws{cluster.a[4:]}/events: its heartbeats stopped"
    wait_until(lambda: python.status()["brokers"].get("a", {}).get("clients") == 0)
    with python.view("valve >= 0") as view:
        view.wait_until_complete(timeout=PATIENCE_SECONDS)
        assert view["valve"] == {"valve": 2}
        # That move has set the clock past the other's fence, which costs it no connection.
        assert js("await set(other, 3); return others") == [None]
        wait_until(lambda: view["valve"] == {"valve": 3})


@in_both
def test_a_slow_reader_holds_little_and_holds_up_nothing(js, cluster, python):
    js(
        """const client = await connect(url);
        [slow, quick] = [await client.subscribe("bulk >= 0"), await client.subscribe("done = 1")];
        [parse, received] = [JSON.parse, 0];
        JSON.parse = (text, reviver) => ((received += text.length), parse(text, reviver));""",
        url=cluster.c,
    )
    for n in range(100):
        python.publish({"bulk": n, "text": "x" * 50_000})
    python.flush()
    with contrada.connect_sync(cluster.urls["c"]) as near, near.subscribe("done = 0") as passed:
        python.publish({"done": 0})
        get(passed)
    python.publish({"done": 1})
    assert js("await quick.get(); JSON.parse = parse; return received") < 1_300_000
    assert js("return (await take(slow, 100)).map((x) => x.attributes.bulk)") == [*range(100)]


def test_it_takes_state_totals_and_a_new_filter(js, cluster, python):
    for level in range(3):
        python.publish({"tank": "north", "level": level}, retain_key="north")
    python.flush()
    got = js(
        """const client = await connect(url);
        const levels = await client.subscribe("level < 5", { current: true, latestBy: ["tank"] });
        const sums = await client.subscribe("SELECT MAX(level) AS most WHERE level > 5 EVERY 1s");
        const state = await levels.get();
        await levels.update("level > :least", { params: { least: 5 } });
        await Promise.all([4, 7].map((level) => client.publish({ tank: `${level}`, level })));
        const change = await levels.get();
        await client.publish({ level: 8 }, { retainKey: "south" });
        await levels.get();
        await client.forget("south");
        const gone = await levels.get();
        const about = (x) => [x.attributes.level, x.retained, x.removed];
        return [[state, change, gone].map(about), (await sums.get()).attributes.most];""",
        url=cluster.c,
    )
    assert got[0] == [[2, True, False], [7, False, False], [None, False, True]]
    assert got[1] in (7, 8)


def test_a_bad_event_costs_only_itself(js, cluster, python):
    with python.subscribe("mixed >= 0") as mixed:
        failures = js(
            """client = await connect(url);
            const event = (mixed) => (mixed % 7 === 3 ? { mixed, $contrada: 1 } : { mixed });
            const priority = (n) => ({ priority: n < 50 ? "low" : "normal" });
            const publish = (_, n) => client.publish(event(n), priority(n));
            const all = Array.from({ length: 100 }, publish);
            return Promise.all(all.map(failure));""",
            url=cluster.a,
        )
        good = [n for n in range(100) if n % 7 != 3]
        assert [n for n, failure in enumerate(failures) if not failure] == good
        assert sorted(get(mixed)["mixed"] for _ in good) == good
    mistakes = {
        "publish({ $contrada: 1 })": "is reserved",
        "publish([1])": "an event is an object",
        "publish({ a: [new Map()] })": "event.a[0] is of type Map",
        "publish({ a: new Uint8Array(1) })": "send it as the payload",
        "publish({ a: 2n ** 64n })": "more than 64 bits",
        "publish((loop = {}, loop.a = loop))": "holds itself",
        "publish({ a: 'x'.repeat(2 ** 20) })": "split it",
        "publish({}, { retainkey: 'k' })": "no option retainkey",
        "publish({}, { eventType: '/' })": "a class's name",
        "forget(5)": "retain_key is a string",
        "subscribe('n <')": "n <",
        "subscribe('n < :limit')": "limit",
        "subscribe({ n: 1 })": "a filter is text",
        "subscribe('n = 1').then((x) => x.update('n <'))": "n <",
        "subscribe('n = 1').then((x) => x.get(100))": "the options of get are an object",
        "view().then((x) => x.waitUntilComplete({ timeOut: 1 }))": "no option timeOut",
        "close(5000)": "the options of close are an object",
        "view('SELECT COUNT(*) EVERY 1s')": "cannot hold totals",
    }
    for call, cause in mistakes.items():
        name, message = js(f"return failure(client.{call})")
        assert (name, cause in message) == ("InputError", True), message
    assert js("await client.publish({}, { payload: null }); return client.broker") == "test/a"
    replay = "(await client.subscribe('mixed = 99', { since: 60_000 })).get()"
    assert js(f"return (await {replay}).attributes") == {"mixed": 99}


def test_it_buffers_offline_reports_gaps_and_trusts_the_clusters_authority(js, tmp_path, trusted):
    site = Site(tmp_path, tls=trusted, data_dir="none")
    offline = js(
        """gaps = [];
        const refused = await failure(connect(url, { ca }));
        client = await connect(url, { ca, wait: false, maxBuffered: 3 });
        subscribing = client.subscribe("n > 0", { since: "1m", onGap: (gap) => gaps.push(gap) });
        const publish = (options, n) => failure(client.publish({ n: n + 1 }, options));
        held = [{}, { ttl: 1 }, {}].map(publish);
        const hasty = await connect(url, { ca, wait: false });
        const left = [failure(hasty.publish({})), failure(hasty.close({ timeout: 1 }))];
        return [refused, await failure(client.publish({})), ...(await Promise.all(left))];""",
        url=site.url,
        ca=site.authority.read_text(),
    )
    names = ["ConnectError", "BufferFullError", "ClosedError", "ClosedError"]
    assert [name for name, _ in offline] == names
    assert "ECONNREFUSED" in offline[0][1]
    assert "may not have been published" in offline[3][1]
    with site.broker() as broker:
        held, numbers, untrusted = js(
            """events = await subscribing;
            const numbers = (await take(events, 2)).map((x) => x.attributes.n);
            return [await Promise.all(held), numbers, await failure(connect(url))];""",
            url=site.url,
        )
        assert ([each and each[0] for each in held], numbers) == (
            [None, "TimeoutError", None],
            [1, 3],
        )
        assert "give the cluster's ca.pem as ca" in untrusted[1]
        broker.process.kill()
    with site.broker():
        gaps = js("await client.publish({ n: 4 }); await events.get(); return [gaps, events.gaps]")
    assert gaps[0] == gaps[1]
    assert {(gap["origin"], gap["reason"]) for gap in gaps[0]} == {("test/a", "restarted")}


def test_it_names_a_wrong_address(js, cluster):
    native = f"http://{cluster.urls['b']}"
    for url, cause in ((native, "its http address"), ("127.0.0.1:1", "is not a broker's URL")):
        assert cause in js("return failure(connect(url))", url=url)[1]


def test_it_has_its_users_rights(js, closed_site):
    wrong, forbidden = js(
        """const client = await connect(url, { token });
        const wrong = await failure(connect(url, { token: "wrong" }));
        return [wrong, await failure(client.publish({}))];""",
        url=closed_site.url,
        token=ANALYST,
    )
    assert (wrong[0], "token" in wrong[1]) == ("ConnectError", True)
    assert (forbidden[0], "publish" in forbidden[1]) == ("RefusedError", True)


def test_the_map_follows_the_visible_area(application, tmp_path, page):
    def shown():
        """The area that is in force, and the vans that are drawn."""
        bounds = map(float, re.findall(r"[\d.]+", page.each("#area")[0]))
        return tuple(bounds), set(page.each("#vans title"))

    def has_settled_on_other_than(before):
        area, vans = shown()
        if area in ((), before):
            return None
        south, north, west, east = area
        due = {k for k, x in fleet.items() if south < x["lat"] < north and west < x["lon"] < east}
        return vans == due and (area, len(vans))

    addresses = Addresses()
    example = shutil.copytree(PACKAGE / "example", application / "example", dirs_exist_ok=True)
    (path := tmp_path / "fleet.yaml").write_text(
        addresses.put_into((example / "cluster.yaml").read_text())
    )
    depot, office, site = (addresses[f"127.0.0.1:{port}"] for port in (8470, 8471, 8000))
    with (
        forked("broker", path, "--name", "depot") as one,
        forked("broker", path, "--name", "office") as two,
    ):
        for broker in (one, two):
            broker.wait_for("ready")
        with (
            Running(example / "drive.mjs", f"http://{depot}", site, command=["node"]) as driver,
            contrada.connect_sync(addresses["127.0.0.1:7470"]) as client,
            client.view() as fleet,
        ):
            driver.wait_for("open")
            wait_until(lambda: len(fleet) == 120)
            page.visit(f"http://{site}/?broker=http://{office}")
            whole, count = wait_until(lambda: has_settled_on_other_than(()))
            assert count == 120
            page.click("#in")
            near, count = wait_until(lambda: has_settled_on_other_than(whole))
            assert 0 < count < 120
            page.drag((700, 450), (300, 450))
            moved, _ = wait_until(lambda: has_settled_on_other_than(near))
            assert (moved[:2], moved[2] > near[2]) == (near[:2], True)
            loaded = page.browser.execute_script("return performance.getEntriesByType('resource')")
            assert {each["name"].split("/")[2] for each in loaded} == {site}
