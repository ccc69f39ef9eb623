"""Typed quotes at one broker, and an alert on a sharp fall two hops away. It needs no set-up."""

from dataclasses import dataclass

import trio

import contrada
import contrada.testing


@dataclass
class Quote:
    symbol: str
    price: float


@dataclass
class Trade(Quote):
    shares: int


SHARP_FALL = contrada.sequence(
    contrada.instances(Quote, where="price > 100"),
    contrada.instances(Quote, where="price BETWEEN 50 AND 95"),
    within=60,
    same="symbol",
)


async def main(market_url: str, desk_url: str) -> None:
    async with (
        contrada.connect(market_url) as market,
        contrada.connect(desk_url) as desk,
        market.advertise(Quote),
        desk.subscribe(Trade, where={"symbol": "IBM"}) as trades,
        desk.subscribe(SHARP_FALL) as falls,
    ):
        await market.publish(Quote("IBM", 101.0))
        await market.publish(Quote("ACME", 7.5))
        await market.publish(Quote("IBM", 98.0))
        await market.publish(Trade("IBM", 94.0, shares=500))

        print(await trades.get(timeout=30))
        high, low = await falls.get(timeout=30)
        print(f"alert: {high.symbol} fell from {high.price} to {low.price}")
        link = (await market.status())["brokers"]["market"]["links"]["hub"]
        print(f"{link['events_sent']} crossed the link, and {link['events_spared']} did not")


if __name__ == "__main__":
    with contrada.testing.cluster("market", "hub", "desk") as brokers:
        trio.run(main, brokers.url("market"), brokers.url("desk"))
