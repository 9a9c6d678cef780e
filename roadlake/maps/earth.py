"""Positions as points in space, measured from the Earth's centre (WGS 84).

Short distances are then plain Euclidean ones, with no special case at the antimeridian or a pole.
"""

import numpy as np

EQUATOR_RADIUS_M = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def to_xyz_m(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """One row of x, y and z for each position in degrees."""
    lon_rad, lat_rad = np.radians(lon), np.radians(lat)
    sin_lat = np.sin(lat_rad)
    radius_m = EQUATOR_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * sin_lat**2)
    from_axis_m = radius_m * np.cos(lat_rad)
    xyz_m = np.empty((len(lon), 3))
    xyz_m[:, 0] = from_axis_m * np.cos(lon_rad)
    xyz_m[:, 1] = from_axis_m * np.sin(lon_rad)
    xyz_m[:, 2] = radius_m * (1 - _ECCENTRICITY_SQUARED) * sin_lat
    return xyz_m


def to_lon_lat(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees of points on or near the surface, given in any unit."""
    x, y, z = np.asarray(xyz, np.float64).T
    lat_rad = np.arctan2(z, np.hypot(x, y) * (1 - _ECCENTRICITY_SQUARED))
    return np.degrees(np.arctan2(y, x)), np.degrees(lat_rad)


def heading_vectors(lon: np.ndarray, lat: np.ndarray, heading_deg: np.ndarray) -> np.ndarray:
    """Unit vectors along the ground, for headings clockwise from north."""
    lon_rad, lat_rad, heading_rad = np.radians(lon), np.radians(lat), np.radians(heading_deg)
    east, north = np.sin(heading_rad), np.cos(heading_rad)
    inward = north * np.sin(lat_rad)
    sin_lon, cos_lon = np.sin(lon_rad), np.cos(lon_rad)
    x, y = -east * sin_lon - inward * cos_lon, east * cos_lon - inward * sin_lon
    return np.column_stack([x, y, north * np.cos(lat_rad)])


def to_mercator(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Web Mercator's x and y: from 0 to 1, eastward and southward."""
    north = np.arcsinh(np.tan(np.radians(np.clip(lat, -85.06, 85.06))))
    return np.column_stack([lon / 360 + 0.5, 0.5 - north / (2 * np.pi)])


def from_mercator(xy: np.ndarray) -> tuple[float, float]:
    """The longitude and latitude of one point."""
    lat_rad = np.arctan(np.sinh((0.5 - xy[1]) * 2 * np.pi))
    return float(360 * (xy[0] - 0.5)), float(np.degrees(lat_rad))
