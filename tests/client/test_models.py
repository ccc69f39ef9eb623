"""Pydantic models as events, and classes whose bases differ between two programs."""

import dataclasses
import itertools
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from typing import Generic, Literal, TypeVar

import pydantic
import pytest

import contrada
from contrada.client.core import typed
from tests.processes import PATIENCE_SECONDS


class Address(pydantic.BaseModel):
    city: str


class Order(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)

    order_id: int = pydantic.Field(alias="orderId", gt=0)
    total: Decimal
    at: datetime
    address: Address
    note: str | None = "none given"
    tags: frozenset[str] = frozenset()


class Gift(Order):
    site: pydantic.HttpUrl
    keep_for: timedelta
    picture: bytes


@dataclasses.dataclass
class Parcel:
    to: Address


def order(kind=Order, **fields):
    at = datetime(2026, 1, 1, tzinfo=UTC)
    usual = {"orderId": 1, "total": Decimal("9.99"), "at": at, "address": Address(city="Rome")}
    return kind(**usual | fields)


@pytest.fixture
def client(brokers):
    with contrada.connect_sync(brokers.url("a")) as client:
        yield client


def test_a_model_arrives_as_it_was_sent_and_is_filtered_by_its_fields(client):
    gift = order(Gift, site="https://example.com/a", keep_for=timedelta(days=2), picture=b"\xff")
    sent = [order(note=None, tags=frozenset("ba")), gift]
    where = "address.city = :city AND total < 10 AND at > TIMESTAMP '2025-01-01T00:00:00Z'"
    with (
        client.subscribe(Order, where=where, params={"city": "Rome"}) as orders,
        client.subscribe(Parcel) as parcels,
        client.advertise(Order),
        client.advertise(Parcel),
    ):
        client.publish_many([order(total=Decimal(11)), *sent, Parcel(Address(city="Oslo"))])
        got = [orders.get(PATIENCE_SECONDS) for _ in sent]
        assert got == sent
        event = contrada.event_of(got[1])
        assert (event["orderId"], event.event_type) == (1, "Order/Gift")
        assert contrada.instance_of(Order, event) == gift
        assert parcels.get(PATIENCE_SECONDS) == Parcel(Address(city="Oslo"))


T = TypeVar("T")


class Written(pydantic.BaseModel):
    kind: Literal["written"] = "written"
    my_n: int = pydantic.Field(0, serialization_alias="myN")


class Read(pydantic.BaseModel, extra="forbid"):
    kind: Literal["read"] = "read"
    n: int = pydantic.Field(0, validation_alias="N")
    either: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("a", "b"))
    deep: int | None = pydantic.Field(0, validation_alias=pydantic.AliasPath("path", 0))


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Early(pydantic.BaseModel):
    late: "Late"


class Late(pydantic.RootModel[list[Written]]):
    pass


@pydantic.dataclasses.dataclass
class Checked:
    late: Late
    n: int = pydantic.Field(0, alias="N")


WRITTEN, READ = Written(my_n=1), Read(N=2, a=3, path=[4])


@pytest.mark.parametrize(
    "sent",
    [
        READ,
        Read(path=[None]),
        Box(item=None),
        Box[Written](item=WRITTEN),
        Box[list[Written | Read]](item=[READ, WRITTEN]),
        Box[dict[str, tuple[Read, Written]] | None](item={"k": (READ, WRITTEN)}),
        Box[dict[int, set[IPv4Address]]](item={1: {"127.0.0.1"}}),
        Early(late=[WRITTEN]),
        Checked(Late([WRITTEN]), N=5),
    ],
)
def test_no_alias_or_shape_loses_a_value(client, sent):
    with client.subscribe(type(sent)) as instances:
        client.publish(sent)
        assert instances.get(PATIENCE_SECONDS) == sent


def test_a_mapping_can_name_its_class_and_is_validated(client):
    errors = []
    fields = {"total": 5, "at": "2026-01-01T01:00:00+01:00", "address": {"city": "Rome"}}
    with client.subscribe(Order, on_unfit=lambda _, error: errors.append(str(error))) as orders:
        for number in (0, 7):
            client.publish({"orderId": number, **fields}, event_type="Order")
        assert orders.get(PATIENCE_SECONDS) == order(orderId=7, total=Decimal(5), note=None)
    assert errors == ["Order.orderId does not fit: Input should be greater than 0"]
    for bad in ("", "a//b", 5, "a\n"):
        with pytest.raises(contrada.InputError, match="event_type is a class's name"):
            client.publish({}, event_type=bad)


def test_a_secret_is_refused_and_not_sent_as_stars(client):
    login = pydantic.create_model("Login", password=(pydantic.SecretStr, ...))
    with pytest.raises(contrada.EventError, match=r"Login\.password is a secret"):
        client.publish(login(password="x"))


def lineage_of(*names):
    """A program's last class, below one for each earlier name."""
    bases = ()
    for name in names:
        bases = (
            dataclasses.make_dataclass(
                "C", [("n", int)], bases=bases, namespace={"__event_name__": name}
            ),
        )
    return bases[0]


@pytest.mark.parametrize(
    ("published", "subscribed"),
    list(itertools.permutations([("Tick",), ("Base", "Tick"), ("Base", "Mid", "Tick")], 2)),
)
def test_a_new_base_class_cuts_off_neither_side(client, published, subscribed):
    theirs, ours = lineage_of(*published), lineage_of(*subscribed)
    with client.subscribe(ours) as ticks, client.advertise(theirs):
        client.publish(theirs(1))
        assert ticks.get(PATIENCE_SECONDS) == ours(1)


def test_a_class_matches_exactly_the_lineages_that_agree_with_it():
    def is_subsequence(short, long):
        return short in itertools.combinations(long, len(short))

    names = ["A", "AA", "a.%(\\]"]
    lineages = [each for n in (1, 2, 3) for each in itertools.permutations(names, n)]
    for ours, theirs in itertools.product(lineages, repeat=2):
        above = theirs[: theirs.index(ours[-1])] if ours[-1] in theirs else None
        expected = above is not None and (
            is_subsequence(ours[:-1], above) or is_subsequence(above, ours[:-1])
        )
        kind, text = lineage_of(*ours), "/".join(theirs) + "/"
        assert typed.class_filter(kind).matches({"$contrada_type": text}) == expected
        assert (typed._below(kind, text) is not None) == expected
