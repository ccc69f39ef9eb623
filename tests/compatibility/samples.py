"""One frame of each type, in which no field is empty or has its default."""

from contrada.protocol import frames as f
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.versions import Version

EPOCH = 1_800_000_000_000_000
TIME = EPOCH + 5_000_000
BATCH = Batch(
    contents=Contents(
        ("symbol", "price", "more"),
        [["IBM", 99.5, {"tags": [True, -1, b"\x00"]}], ["Zoë", 2**64 - 1, None]],
        [None, b"payload"],
    )
)
STAMP = f.Stamp("hub!high", EPOCH, 40, "5f1d0c3a9b7e2468", 77, 20, TIME, TIME - 900, 25)
LOSS = f.Loss(3, 9, "expired")
SEAT = f.ConsumerAddress("east", 12, "alice")
CLAIM = f.KeyVersion("attic", Version(TIME, "hub", "5f1d0c3a9b7e2468", 21), "alice")
RUN = f.Run("5f1d0c3a9b7e2468", 77, 20, 21)
RESUME = f.Resume(
    [("hub", EPOCH, 42)],
    12.5,
    TIME,
    True,
    [("east", EPOCH + 1)],
    True,
    [("west", TIME + 2)],
    3.5,
    True,
    [RUN],
)
CONFLATION = f.Conflation(["symbol"], 0.25)
EXTENT = f.Extent(TIME, 2, EPOCH, [0, 44, 3], EPOCH + 5, ["hub"])
RECORD = f.Record(
    "hub",
    4,
    EPOCH,
    EPOCH - 1,
    True,
    [1, 2],
    600.0,
    [("east", 1.5)],
    True,
    ["w"],
    [3],
    True,
    [f.LogCopy("east", EXTENT)],
)
PART = f.Part(STAMP, [1, 3], 2, BATCH.body, 1500)
HELD = f.Quenched(41, TIME - 5, 5, "price > 0", ["price"], ["price < 100"])
OUTCOME = f.Outcome(6, [("5f1d0c3a9b7e2468-22", 3)], 2, b"\x83\x81an\x81\x81\x01\xf6")
JOB = f.Job(STAMP, 1, BATCH.body, 2, 29.5)

QUESTION = f.Question(
    "hub",
    "SELECT COUNT(*) EVERY 1m",
    ["price < 100"],
    TIME,
    True,
    [RUN],
    EPOCH,
    EPOCH - 1,
    7,
    EPOCH,
)
PARTIAL = f.Partial(EPOCH, [b"\x81\x81\x02"], [RUN])
ANSWER = f.Answer(TIME, EPOCH, True, [PARTIAL], [f.Hole(LOSS, EPOCH, TIME)], [PART], [2], "no room")

SAMPLES = [
    f.Hello(
        1, 2, ["deflate"], "east", f.Peering("shop", "hub", "covering", EPOCH, 2.0), "token", TIME
    ),
    f.Welcome(1, ["deflate"], "shop", "hub", 2.0, 8388608, EPOCH, True, "price > 0", TIME, "9c1e"),
    f.Heartbeat(TIME),
    f.Goodbye("the broker is stopping", "planned"),
    f.Publish("a1b2", 7, 20, BATCH, 2, TIME, TIME + 9, True),
    f.Nack(7, "the disk is full", 2, TIME, True),
    f.Events(STAMP, [1, 3], BATCH, 1500),
    f.Deliver(STAMP, [1, 3], BATCH, [(5, [1]), (6, None)], 44, 1500, True),
    f.Checkpoint(22, 2),
    f.Fragment(b"\x00\x00\x01", True, 2, 3),
    f.Fragment(bytes(513), True, 2, 3),
    f.NextEvents("986ed6e248c12e19", [1, 3], BATCH, 1, 2, 3, 4, 5, 6),
    f.Pace(True),
    f.Echo(22, 2),
    f.Ack(22, 2, TIME),
    f.MoreFilters(["price < 1"]),
    f.Subscribe(1, 5, ["price < 100"], True, RESUME, "box", CONFLATION, "audit", True),
    f.Unsubscribe(2, 5, True, "audit"),
    f.Advertise(3, 8, "price > 0", ["price", "symbol"]),
    f.Unadvertise(4, 8),
    f.Survey(5, "explain", 10, BATCH.body, "screen", [CLAIM], "price > 0", ["x", 1], "ops"),
    f.Pause(5, True),
    f.LoadCursor(7, "audit", True),
    f.SaveCursor(8, 5, "audit", "5f1d0c3a", RESUME, True, f.Claim(TIME, 77, 2), b"\x80"),
    f.Locate(3, 100),
    f.Reached(3, [f.Place(5, [("hub", EPOCH, 44)], [f.Held("hub", 2, TIME)])]),
    f.Roster(
        [f.Member("van", TIME, TIME - 1, "10.0.0.9:7470", True, [("hub", "hub:7470")], True)],
        [f.Retirement("east", TIME, "retired", "ops")],
        '{"name": "shop", "brokers": {}}',
        TIME,
    ),
    f.Brokers("hub:7470", ["east:7470"]),
    f.Report(5, "hub", {"clock": TIME}, [CLAIM]),
    f.Done(1, ["east"], [("hub", EPOCH)]),
    f.Refused(1, "the filter ends too soon"),
    f.Watch(6, 8, 2, True, True),
    f.Unwatch(8),
    f.Wanted(8, 2, ["price < 100"], ["TRUE"], 3),
    f.Heard(3, 1_000_000, [(8, 250)]),
    f.Lease(1_000_000),
    f.Progress("hub", EPOCH, 44, [5, 6]),
    f.Pending("hub", True, [5, 6]),
    f.StateAsOf("hub!state", TIME, 5),
    f.Missed("hub", LOSS, [5, 6]),
    f.Join(7, "jobs"),
    f.Ask(
        "jobs",
        "c-1",
        4,
        3,
        10,
        [("5f1d0c3a9b7e2468-21", 3, 2)],
        True,
        True,
        SEAT,
        1,
        [OUTCOME],
        7,
        "size > 5",
        True,
        "hub",
    ),
    f.Grant(
        "jobs",
        "c-1",
        SEAT,
        5,
        3,
        30.0,
        [("5f1d0c3a9b7e2468-21", 3, 2)],
        [JOB],
        1,
        [(6, "no")],
        True,
        "too many",
    ),
    f.Left("jobs", SEAT, 1, "hub"),
    f.Keep("jobs", {"waiting": 2}),
    f.Records([RECORD]),
    f.Admit(2, 3, True),
    f.Routes(9, [(1, "price > 0", ["price"])], [(2, "price < 100")], [3]),
    f.InForce(9),
    f.Withdraw([1]),
    f.Begin("hub", EPOCH, 4.5),
    f.Interrupt(["hub"], True, 2),
    f.Marks([("hub", EPOCH, 44)]),
    f.Probe(11, ["east"], ["hub"]),
    f.Reading(11, ["east"], "hub", TIME),
    f.Pull(14, "east", EXTENT),
    f.Pulled(14, "east", 1, 2, b"rows", TIME),
    f.Fold(13, QUESTION),
    f.CancelFold(13),
    f.Folded(13, ANSWER),
    f.Totalled(5, [("*", EPOCH, 1 << 20)], [RUN]),
    f.Ended(5, "too many groups", True),
    f.RemovalsWanted(["price < 100"]),
    f.Fetch(
        12,
        ["east"],
        "hub",
        f.Position(EPOCH, 3),
        TIME,
        EPOCH - 1,
        ["price < 100"],
        TIME + 1,
        True,
        7,
        True,
        CONFLATION,
        f.Hold(0.25, [(3_000_000_000, 200)], True),
    ),
    f.Page(
        12,
        ["east"],
        "hub",
        [LOSS],
        [PART],
        f.Position(EPOCH, 44),
        True,
        TIME,
        TIME - 1,
        [HELD],
        2,
        5000,
        True,
        True,
        True,
        TIME - 7,
    ),
]
