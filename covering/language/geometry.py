"""Circles and polygons on the Earth: what they hold, their bounding boxes, and which covers which.

- Coordinates are degrees. A distance is in metres, along a great circle of a sphere.
- A polygon's edges are straight in longitude and latitude, as in GeoJSON (RFC 7946). A point is in
  it if it is on an edge, or if a ray from it crosses an odd number of edges.
- Rounding must never lose a point. So a box is a little too large, and `covers` wants a margin.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import asin, atan2, cos, degrees, hypot, pi, radians, sin
from typing import NamedTuple, TypeAlias

EARTH_RADIUS = 6_371_008.8
"""The mean radius of the WGS 84 ellipsoid."""

Point: TypeAlias = tuple[float, float]
"""A longitude and a latitude, in the order of WKT and GeoJSON."""
Ring: TypeAlias = Sequence[Point]
Edge: TypeAlias = tuple[Point, Point]
Range: TypeAlias = tuple[float, float]

_MARGIN = 1e-9  # In radians, which is 6 mm.
_MAX_EDGE_PAIRS = 20_000
_MAX_EDGES_SCANNED = 2000
_EDGES_PER_BAND = 8
_MAX_BANDS = 256


class Box(NamedTuple):
    """Both ends of each range are included."""

    latitudes: Range
    longitudes: list[Range]


def is_place(latitude: float, longitude: float) -> bool:
    return -90 <= latitude <= 90 and -180 <= longitude <= 180


def distance(latitude: float, longitude: float, to_latitude: float, to_longitude: float) -> float:
    """By Vincenty's formula for a sphere, which is accurate both nearby and at the antipode."""
    one, other, apart = radians(latitude), radians(to_latitude), radians(to_longitude - longitude)
    east = cos(other) * sin(apart)
    north = cos(one) * sin(other) - sin(one) * cos(other) * cos(apart)
    up = sin(one) * sin(other) + cos(one) * cos(other) * cos(apart)
    return EARTH_RADIUS * atan2(hypot(east, north), up)


class Circle(NamedTuple):
    """The places that are nearer to its centre than `radius`."""

    latitude: float
    longitude: float
    radius: float

    def box(self) -> Box:
        """It has all longitudes if it holds a pole, and two ranges if it crosses 180°."""
        height, width = map(degrees, self._half_size())
        latitudes = max(-90, self.latitude - height), min(90, self.latitude + height)
        west, east = self.longitude - width, self.longitude + width
        if width >= 180:
            return Box(latitudes, [(-180, 180)])
        if west <= -180 or east >= 180:
            shift = 360 if west <= -180 else 0
            return Box(latitudes, [(-180, east + shift - 360), (west + shift, 180)])
        return Box(latitudes, [(west, east)])

    def covers(self, other: Circle | Area) -> bool:
        """True only if it holds every place that the other does."""
        room = self.radius - _MARGIN * EARTH_RADIUS
        if isinstance(other, Circle):
            if self[:2] == other[:2]:
                return other.radius <= self.radius
            return distance(*self[:2], *other[:2]) + other.radius <= room
        # A straight line on the map is no shorter than the great circle. At the largest scale on
        # its way, the points that such lines reach form an ellipse, which holds all between them.
        south, north = other.box().latitudes
        scale = cos(radians(max(0, min(south, self.latitude), -max(north, self.latitude))))
        reach = degrees(room / EARTH_RADIUS)
        return all(
            hypot(scale * (x - self.longitude), y - self.latitude) <= reach
            for polygon in other.polygons
            for x, y in polygon.outline()
        )

    def ellipse(self) -> tuple[float, float] | None:
        """An ellipse on the map that holds it: a scale for longitudes, and a radius in degrees.

        It follows from the haversine formula. There is none if it holds a pole or crosses 180°.
        """
        height, width = self._half_size()
        if abs(self.longitude) + degrees(width) >= 180:
            return None
        latitude, half = radians(abs(self.latitude)), width / 2
        scale = (cos(latitude) * cos(latitude + height)) ** 0.5
        return scale, degrees((height + _MARGIN) * half / sin(half))

    def _half_size(self) -> tuple[float, float]:
        """In radians of latitude and of longitude."""
        height, latitude = self.radius / EARTH_RADIUS + _MARGIN, radians(abs(self.latitude))
        if latitude + height >= pi / 2:
            return height, pi
        return height, asin(min(1.0, sin(height) / cos(latitude)))


class Polygon:
    """An outer ring and any holes. Each ring ends where it starts."""

    def __init__(self, rings: list[Ring]) -> None:
        self.rings = rings
        longitudes, latitudes = zip(*(point for ring in rings for point in ring), strict=True)
        self.west, self.east = min(longitudes), max(longitudes)
        self.south, self.north = min(latitudes), max(latitudes)
        self.size = len(latitudes)

    def edges(self) -> Iterator[Edge]:
        return (edge for ring in self.rings for edge in pairwise(ring))

    def outline(self) -> Ring:
        """Points whose convex hull holds it: its own, or if they are many, its box's corners."""
        if self.size > _MAX_EDGES_SCANNED:
            return [(x, y) for x in (self.west, self.east) for y in (self.south, self.north)]
        return [point for ring in self.rings for point in ring]

    def holds(self, x: float, y: float) -> bool:
        if not self._may_hold(x, y):
            return False
        inside = False
        for start, end in self._bands[self._band(y)]:
            if (start[1] < y and end[1] < y) or (start[1] > y and end[1] > y):
                continue
            if start[0] < x and end[0] < x:
                continue
            if start[0] > x and end[0] > x:
                is_east = True
            elif side := _side(start, end, (x, y)):
                is_east = (side > 0) == (end[1] > y)
            else:
                return True
            if is_east and (start[1] > y) != (end[1] > y):
                inside = not inside
        return inside

    def covers_circle(self, circle: Circle) -> bool:
        """Whether it holds the centre, and no edge comes near."""
        x, y = circle.longitude, circle.latitude
        if not (self._may_hold(x, y) and (ellipse := circle.ellipse())):
            return False
        scale, radius = ellipse
        latitudes, [longitudes, *_] = circle.box()
        edges = self._edges_near(latitudes, longitudes, _MAX_EDGES_SCANNED)
        if edges is None or not self.holds(x, y):
            return False
        return all(
            _nearest((scale * (ax - x), ay - y), (scale * (bx - x), by - y)) > radius
            for (ax, ay), (bx, by) in edges
        )

    def covers_polygon(self, other: Polygon) -> bool:
        """Whether no edges meet, it holds each of the other's rings, and the other none of its."""
        if not all(self.holds(*ring[0]) for ring in other.rings):
            return False
        box = (other.south, other.north), (other.west, other.east)
        edges = self._edges_near(*box, _MAX_EDGE_PAIRS)
        return (
            edges is not None
            and not any(other.holds(*ring[0]) for ring in self.rings)
            and not any(_meet(ours, theirs) for ours in edges for theirs in other.edges())
        )

    def _may_hold(self, x: float, y: float) -> bool:
        return bool(self.west <= x <= self.east and self.south <= y <= self.north)

    def _edges_near(self, latitudes: Range, longitudes: Range, most: int) -> set[Edge] | None:
        """All that may enter a box which it overlaps. None if over `most` lie at its latitudes."""
        (south, north), (west, east) = latitudes, longitudes
        first, last = self._band(max(south, self.south)), self._band(min(north, self.north))
        bands = self._bands[first : last + 1]
        if min(self.size, sum(map(len, bands))) > most:
            return None
        return {
            (start, end)
            for band in bands
            for start, end in band
            if (start[0] >= west or end[0] >= west) and (start[0] <= east or end[0] <= east)
        }

    @cached_property
    def _bands(self) -> list[list[Edge]]:
        """The edges that reach into each band of latitude, so that a test looks at few."""
        bands: list[list[Edge]] = [[] for _ in range(self._band(self.north) + 1)]
        for edge in self.edges():
            low, high = sorted((self._band(edge[0][1]), self._band(edge[1][1])))
            for band in bands[low : high + 1]:
                band.append(edge)
        return bands

    @cached_property
    def _band_count(self) -> int:
        """Fewer if edges are tall, as each is listed in every band that it crosses."""
        rise = sum(abs(end[1] - start[1]) for start, end in self.edges())
        crossings = max(_EDGES_PER_BAND, rise / ((self.north - self.south) or 1))
        return min(int(self.size / crossings), _MAX_BANDS)

    def _band(self, y: float) -> int:
        return int((y - self.south) / ((self.north - self.south) or 1) * self._band_count)


class Area:
    """One or more polygons."""

    __slots__ = ("polygons",)

    def __init__(self, polygons: list[Polygon]) -> None:
        self.polygons = polygons

    def holds(self, latitude: float, longitude: float) -> bool:
        return any(polygon.holds(longitude, latitude) for polygon in self.polygons)

    def box(self) -> Box:
        south = min(polygon.south for polygon in self.polygons)
        north = max(polygon.north for polygon in self.polygons)
        return Box((south, north), [(polygon.west, polygon.east) for polygon in self.polygons])

    def covers(self, other: Circle | Area) -> bool:
        """True only if it holds every place that the other does."""
        if isinstance(other, Circle):
            return any(polygon.covers_circle(other) for polygon in self.polygons)
        pairs = sum(p.size for p in self.polygons) * sum(p.size for p in other.polygons)
        return pairs <= _MAX_EDGE_PAIRS and all(
            any(ours.rings == theirs.rings or ours.covers_polygon(theirs) for ours in self.polygons)
            for theirs in other.polygons
        )


def _side(start: Point, end: Point, point: Point) -> int:
    """1 if the point is to the left of the line, -1 if to the right, and 0 if exactly on it."""
    left = (end[0] - start[0]) * (point[1] - start[1])
    right = (end[1] - start[1]) * (point[0] - start[0])
    if abs(left - right) > 1e-12 * (abs(left) + abs(right)) + 1e-290:
        return 1 if left > right else -1
    ax, ay, bx, by, x, y = map(Fraction, (*start, *end, *point))
    area = (bx - ax) * (y - ay) - (by - ay) * (x - ax)
    return (area > 0) - (area < 0)


def _meet(one: Edge, other: Edge) -> bool:
    for axis in (0, 1):
        ours, theirs = (one[0][axis], one[1][axis]), (other[0][axis], other[1][axis])
        if max(ours) < min(theirs) or max(theirs) < min(ours):
            return False
    straddles = _side(*one, other[0]) * _side(*one, other[1]) <= 0
    return straddles and _side(*other, one[0]) * _side(*other, one[1]) <= 0


def _nearest(start: Point, end: Point) -> float:
    """How close a segment comes to (0, 0)."""
    x, y = end[0] - start[0], end[1] - start[1]
    along = min(1, max(0, -(start[0] * x + start[1] * y) / ((x * x + y * y) or 1)))
    return hypot(start[0] + along * x, start[1] + along * y)
