"""A street grid of any size, in which nine nodes in ten belong to buildings, and drives on it."""

import numpy as np
import osmium
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.truth import fixes_table

# Road nodes lie on a lattice, and every third line of it is a street.
_LATTICE_M, _BLOCK = 50, 3
_NODES_PER_WAY = 31
_M_PER_DEGREE = 111_000


def _degrees(row, column):
    """Streets bend a little, so that no two routes are equally long."""
    east_m = column * _LATTICE_M + 12 * np.sin(row * 0.7 + column * 0.4)
    north_m = row * _LATTICE_M + 12 * np.sin(column * 0.9 + row * 0.3)
    return 20 + east_m / _M_PER_DEGREE, 1 + north_m / _M_PER_DEGREE


def _write(writer, *parts):
    """Write a line of osmium's text format for each row of the arrays among `parts`."""
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    lines = pc.binary_join_element_wise(*texts, "\n", "")
    text = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes()
    with osmium.io.Reader(osmium.io.FileBuffer(text, "opl")) as reader:
        osmium.apply(reader, writer)


def write_grid(path, side):
    """`side`² × 50 / 9 nodes: a side of 3,000 makes 50 million."""

    def bands():
        for first in range(0, side, 30):
            row, column = np.divmod(np.arange(first * side, min(first + 30, side) * side), side)
            on_street = (row % _BLOCK == 0) | (column % _BLOCK == 0)
            yield row[on_street], column[on_street]

    def node(row, column):
        return (row * side + column + 1) * 10

    with osmium.SimpleWriter(path, overwrite=True) as writer:
        for row, column in bands():
            extra = np.arange(10)
            lon, lat = ((axis[:, None] + extra * 2e-5).round(7) for axis in _degrees(row, column))
            ids = node(row, column)[:, None] + extra
            _write(writer, "n", ids.ravel(), " x", lon.ravel(), " y", lat.ravel())
        for row, column in bands():
            first = node(row, column)
            corners = [part for extra in (*range(2, 10), 1) for part in (",n", first + extra)]
            _write(writer, "w", first, " Tbuilding=yes Nn", first + 1, *corners)
        way = node(side, 0)
        for street in range(0, side, _BLOCK):
            highway = "residential" if street % (8 * _BLOCK) else "secondary"
            for start in range(0, side - 1, _NODES_PER_WAY - 1):
                along = np.arange(start, min(start + _NODES_PER_WAY, side))
                for nodes in (node(street, along), node(along, street)):
                    way += 1
                    tags = {"highway": highway, "name": f"Street {street}"}
                    writer.add_way(osmium.osm.mutable.Way(id=way, nodes=nodes.tolist(), tags=tags))


def drives(side, vehicles, blocks=30):
    """North-eastward drives from anywhere on the grid, with a fix every 200 m and 15 s."""
    rng = np.random.default_rng(0)
    start = rng.integers(0, side // _BLOCK - blocks, (2, vehicles, 1)) * _BLOCK
    northward = np.repeat(rng.random((vehicles, blocks // 3)) < 0.5, 3 * _BLOCK, axis=1)
    row, column = (start + np.cumsum([northward, ~northward], axis=2))[:, :, ::4]
    lon, lat = _degrees(row, column) + rng.normal(0, 10 / _M_PER_DEGREE, (2, *row.shape))
    vehicle, fix = np.indices(row.shape)
    return fixes_table(vehicle.ravel(), lon.ravel(), lat.ravel(), 15 * fix.ravel())
