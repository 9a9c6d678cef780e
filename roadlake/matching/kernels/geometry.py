"""Distances between records that have `x`, `y` and `z`, and the points of the map."""

import math

from roadlake.matching.kernels.compiling import inlined
from roadlake.matching.kernels.records import Network, Record

Xyz = tuple[float, float, float]


@inlined
def distance_m(a: Record, b: Record) -> float:
    return math.sqrt((a.x - b.x) ** 2 + (a.y - b.y) ** 2 + (a.z - b.z) ** 2)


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
