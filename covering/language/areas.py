"""Reading an area from WKT or GeoJSON, and writing it as canonical WKT.

Each function raises ValueError, with a problem and a hint, for what is no area.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from contrada.covering.language.geometry import Area, Point, Polygon, Ring, is_place
from contrada.covering.language.limits import MAX_LENGTH, MAX_TOKENS

_EXAMPLE = "write 'POLYGON((11.3 43.3, 11.4 43.3, 11.4 43.4, 11.3 43.3))', with longitudes first"
_WKT = re.compile(r"\s*(?:SRID=4326;\s*)?(MULTI)?POLYGON\s*+(?:ZM?|M)?\s*(\(.*\))\s*", re.I | re.S)
_POINT = re.compile(r"(?<=[(,])\s*+[^\s(),][^(),]*+")


def read_area(value: object) -> tuple[Area, str]:
    """The area, and its canonical text. It takes text, a GeoJSON map or a shapely geometry."""
    value = getattr(value, "__geo_interface__", value)
    try:
        if isinstance(value, str):
            _check_length(value)
            is_json = value.lstrip().startswith("{")
            value = json.loads(value, parse_int=float) if is_json else _from_wkt(value)
        polygons = list(_polygons(value))
        if sum(len(ring) for rings in polygons for ring in rings) > MAX_TOKENS:
            raise ValueError(f"this area has over {MAX_TOKENS:,} points", "simplify it")
        area = Area([Polygon(list(map(_ring, rings))) for rings in polygons if rings])
    except (TypeError, LookupError, RecursionError, OverflowError, json.JSONDecodeError):
        raise ValueError("this is not a polygon in WKT or GeoJSON", _EXAMPLE) from None
    if not area.polygons:
        raise ValueError("this area is empty", _EXAMPLE)
    return area, _to_wkt(area)


def _check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"this area has over {MAX_LENGTH:,} characters", "simplify it")
    if text.count(",") > 4 * MAX_TOKENS:
        raise ValueError(f"this area has over {MAX_TOKENS:,} points", "simplify it")


def _from_wkt(text: str) -> dict[str, Any]:
    """Its brackets nest as GeoJSON's do, so only the points need rewriting."""
    if not (found := _WKT.fullmatch(text)):
        raise ValueError("this is not a POLYGON or a MULTIPOLYGON", _EXAMPLE)
    nested = _POINT.sub(_as_json, found[2]).replace("(", "[").replace(")", "]")
    return {"type": "MultiPolygon" if found[1] else "Polygon", "coordinates": json.loads(nested)}


def _as_json(point: re.Match[str]) -> str:
    try:
        numbers = list(map(float, point[0].split()))
    except ValueError:
        numbers = []
    if not 2 <= len(numbers) <= 4:
        raise ValueError(f"{point[0].strip()[:40]!r} is not a longitude and a latitude", _EXAMPLE)
    return json.dumps(numbers)


def _polygons(geojson: Any) -> Iterator[Sequence[Any]]:
    if not isinstance(geojson, Mapping):
        raise TypeError
    match geojson["type"]:
        case "Polygon":
            yield geojson["coordinates"]
        case "MultiPolygon":
            yield from geojson["coordinates"]
        case "Feature":
            yield from _polygons(geojson["geometry"])
        case "FeatureCollection" | "GeometryCollection":
            for member in geojson.get("features") or geojson.get("geometries") or ():
                yield from _polygons(member)
        case other:
            hint = "give a Polygon or a MultiPolygon; for a circle, use DISTANCE"
            raise ValueError(f"a {str(other)[:40]!r} has no area", hint)


def _ring(positions: Sequence[Any]) -> Ring:
    ring = [_point(position[0], position[1]) for position in positions]
    if len(ring) < 4 or ring[0] != ring[-1]:
        raise ValueError("a ring is not closed", "give 3 points or more, and then the first again")
    return ring


def _point(longitude: object, latitude: object) -> Point:
    if not (isinstance(longitude, Real) and isinstance(latitude, Real)):
        raise TypeError
    # Adding 0.0 turns -0.0 into 0.0.
    x, y = float(longitude) + 0.0, float(latitude) + 0.0
    if not is_place(y, x):
        hint = "the longitude comes first, from -180 to 180, and then the latitude, from -90 to 90"
        raise ValueError(f"the point ({x:g} {y:g}) is not on the Earth", hint)
    return x, y


def _to_wkt(area: Area) -> str:
    def listed(items: Iterator[str]) -> str:
        return f"({', '.join(items)})"

    texts = [
        listed(listed(f"{_number(x)} {_number(y)}" for x, y in ring) for ring in polygon.rings)
        for polygon in area.polygons
    ]
    return f"POLYGON{texts[0]}" if len(texts) == 1 else f"MULTIPOLYGON{listed(iter(texts))}"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")
