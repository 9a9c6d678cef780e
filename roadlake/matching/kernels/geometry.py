"""Distances between records that have `x`, `y` and `z`, and the points of the map."""

import math

from roadlake.matching.kernels.compiling import inlined, wide
from roadlake.matching.kernels.records import Network, Record

Xyz = tuple[float, float, float]


@inlined
def squared_m2(a: Record, b: Record) -> float:
    return (a.x - b.x) ** 2 + (a.y - b.y) ** 2 + (a.z - b.z) ** 2


@inlined
def distance_m(a: Record, b: Record) -> float:
    return math.sqrt(squared_m2(a, b))


@inlined
def xyz_of(a: Record) -> Xyz:
    return a.x, a.y, a.z


@inlined
def towards(start: Xyz, end: Xyz) -> Xyz:
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


@inlined
def between(a: Xyz, b: Xyz, share: float) -> Xyz:
    return a[0] + (b[0] - a[0]) * share, a[1] + (b[1] - a[1]) * share, a[2] + (b[2] - a[2]) * share


@inlined
def dot(a: Xyz, b: Xyz) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def unit(vector: Xyz) -> Xyz:
    scale = 1 / math.sqrt(dot(vector, vector) + 1e-12)
    return vector[0] * scale, vector[1] * scale, vector[2] * scale


@inlined
def point_xyz_m(network: Network, point: int) -> Xyz:
    xyz_cm = network.point_xyz_cm
    return xyz_cm[point, 0] * 0.01, xyz_cm[point, 1] * 0.01, xyz_cm[point, 2] * 0.01


@inlined
def project(position: Xyz, start: Xyz, end: Xyz) -> tuple[float, float]:
    """How far along a line its nearest place is, from 0 to 1, and the squared distance to it."""
    x, y, z = position[0] - start[0], position[1] - start[1], position[2] - start[2]
    dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    share = (x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + 1e-12)
    share = min(max(share, 0.0), 1.0)
    return share, (x - share * dx) ** 2 + (y - share * dy) ** 2 + (z - share * dz) ** 2


@inlined
def place_on(network: Network, segment: int, offset_m: float) -> Xyz:
    first, last = wide(network.segment_from_point[segment]), wide(network.segment_to_point[segment])
    offsets_m, point, end = network.point_offset_m, min(first, last), max(first, last)
    along_m = offset_m if first < last else offsets_m[end] - offset_m
    while point + 1 < end and offsets_m[point + 1] < along_m:
        point += 1
    share = (along_m - offsets_m[point]) / (offsets_m[point + 1] - offsets_m[point] + 1e-9)
    return between(point_xyz_m(network, point), point_xyz_m(network, point + 1), share)
