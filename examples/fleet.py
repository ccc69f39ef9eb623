"""Vans report from the roads of Tuscany. Each office's link carries only those in its area."""

from collections.abc import Iterator
from itertools import pairwise

import contrada
import contrada.testing

TOWNS = {
    "Florence": (43.7696, 11.2558),
    "Greve": (43.5851, 11.3170),
    "Castellina": (43.4690, 11.2873),
    "Siena": (43.3188, 11.3308),
    "Poggibonsi": (43.4671, 11.1487),
    "Montalcino": (43.0581, 11.4892),
    "Arezzo": (43.4633, 11.8796),
}
VANS = {
    "van-1": (["wine", "oil"], ["Florence", "Greve", "Castellina", "Siena"]),
    "van-2": (["cheese"], ["Montalcino", "Siena", "Castellina", "Greve"]),
    "van-3": (["wine"], ["Arezzo", "Florence", "Poggibonsi", "Siena"]),
}
# Roughly the hills of Chianti. In WKT, the longitude comes first.
CHIANTI = "POLYGON((11.17 43.68, 11.35 43.69, 11.53 43.42, 11.42 43.36, 11.2 43.44, 11.17 43.68))"
OFFICES = {
    "siena": "DISTANCE(lat, lon, 43.3188, 11.3308) < 5000",
    "chianti": f"WITHIN(lat, lon, '{CHIANTI}') AND 'wine' IN cargo",
}


def reports() -> Iterator[dict[str, object]]:
    """Twenty on each leg, which is driven as the crow flies."""
    for van, (cargo, route) in VANS.items():
        for start, end in pairwise(TOWNS[town] for town in route):
            for step in range(1, 21):
                lat, lon = (a + (b - a) * step / 20 for a, b in zip(start, end, strict=True))
                yield {"van": van, "cargo": cargo, "lat": lat, "lon": lon}


def main() -> None:
    links = [("depot", office) for office in OFFICES]
    with (
        contrada.testing.cluster("depot", *OFFICES, links=links) as brokers,
        contrada.connect_sync(brokers.url("depot")) as fleet,
        contrada.connect_sync(brokers.url("siena")) as siena,
        contrada.connect_sync(brokers.url("chianti")) as chianti,
        fleet.advertise("van IS NOT NULL"),
        siena.subscribe(OFFICES["siena"]) as in_town,
        chianti.subscribe(OFFICES["chianti"]) as in_the_hills,
    ):
        for report in reports():
            fleet.publish(report)
        fleet.flush()
        print(f"The vans sent {len(list(reports()))} reports.")
        for office, subscription in zip(OFFICES, (in_town, in_the_hills), strict=True):
            due = filter(contrada.Filter(OFFICES[office]).matches, reports())
            got = [subscription.get(timeout=30) for _ in due]
            link = fleet.status()["brokers"]["depot"]["links"][office]
            print(f"{office} got {len(got)}, and {link['events_sent']} crossed its link.")


if __name__ == "__main__":
    main()
