"""Publish quotes at one broker, and read the cheap ones two hops away. It needs no set-up."""

import trio

import contrada
import contrada.testing


async def main(market_url: str, desk_url: str) -> None:
    async with (
        contrada.connect(market_url) as market,
        contrada.connect(desk_url) as desk,
        market.advertise("kind = 'quote'", attributes=["kind", "symbol", "price"]),
        desk.subscribe("symbol = 'IBM' AND price < 100") as bargains,
    ):
        for symbol, price in [("IBM", 101.0), ("ACME", 7.5), ("IBM", 99.5)]:
            await market.publish({"kind": "quote", "symbol": symbol, "price": price})
        print((await bargains.get(timeout=5)).to_dict())
        link = (await market.status())["brokers"]["market"]["links"]["hub"]
        print(f"{link['events_sent']} crossed the link, and {link['events_spared']} did not")


if __name__ == "__main__":
    with contrada.testing.cluster("market", "hub", "desk") as brokers:
        trio.run(main, brokers.url("market"), brokers.url("desk"))
