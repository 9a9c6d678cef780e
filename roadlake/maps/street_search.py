"""Find a map's streets by name."""

from typing import NamedTuple

import numpy as np
import shapely

from roadlake.base.names import NameSearch
from roadlake.maps.cells import DegreeGrid
from roadlake.maps.graph import RoadGraph, per_graph
from roadlake.maps.runs import run_bounds
from roadlake.maps.segments import describe_segments

# Roads of one name are one street while they end in neighbouring cells, so a square is no gap.
_CELLS = DegreeGrid(0.004)
_NAMES_PER_STREET = 3


class Street(NamedTuple):
    name: str
    #: The class of most of it.
    highway: str
    length_m: float
    bounds: tuple[float, ...]
    #: On it, near its middle.
    place: tuple[float, ...]
    lines: shapely.MultiLineString


class _Index(NamedTuple):
    names: NameSearch
    name_length_m: np.ndarray
    name_first_road: np.ndarray
    roads_by_name: np.ndarray


def find_streets(graph: RoadGraph, text: str, most: int) -> list[Street]:
    """Those whose name fits best, and of these the open ones and the longest."""
    index, streets = _index_of(graph), []
    names, misfits = index.names.find(text)
    for best in np.lexsort((-index.name_length_m[names], misfits))[: _NAMES_PER_STREET * most]:
        first, end = index.name_first_road[names[best] : names[best] + 2]
        street = _streets_of(graph, roads := index.roads_by_name[first:end])
        lengths_m = np.bincount(street, _lengths_m(graph, roads))
        for number in np.argsort(-lengths_m, kind="stable")[:most]:
            its_roads = roads[street == number]
            is_closed = not graph.road_is_open[its_roads].any()
            streets.append((misfits[best], is_closed, -lengths_m[number], its_roads))
    streets.sort(key=lambda each: each[:3])
    return [_described(graph, roads) for *_, roads in streets[:most]]


@per_graph
def _index_of(graph: RoadGraph) -> _Index:
    name, count = graph.road_name, len(graph.names)
    return _Index(
        NameSearch(graph.names),
        np.bincount(name, _lengths_m(graph, np.arange(len(name))), count),
        run_bounds(np.bincount(name, minlength=count)),
        np.argsort(name, kind="stable"),
    )


def _lengths_m(graph: RoadGraph, roads: np.ndarray) -> np.ndarray:
    return graph.segment_length_m[graph.road_first_segment[roads]]


def _streets_of(graph: RoadGraph, roads: np.ndarray) -> np.ndarray:
    """For each road a number from 0, which those of one street share."""
    ends = np.r_[graph.road_first_point[roads], graph.road_first_point[roads + 1] - 1]
    places = graph.point_lon_e7[ends] / 1e7, graph.point_lat_e7[ends] / 1e7
    cells, cell = np.unique(_CELLS.of(*places), return_inverse=True)
    links = [cell.reshape(2, -1)]
    for step in (1, _CELLS.columns - 1, _CELLS.columns, _CELLS.columns + 1):
        _, *pairs = np.intersect1d(cells, cells + step, assume_unique=True, return_indices=True)
        links.append(np.array(pairs))
    linked, group = np.hstack(links), np.arange(len(cells))
    while (np.diff(groups := group[linked], axis=0)).any():
        np.minimum.at(group, groups.max(axis=0), groups.min(axis=0))
        while (group[group] != group).any():
            group = group[group]
    return np.unique(group[cell[: len(roads)]], return_inverse=True)[1]


def _described(graph: RoadGraph, roads: np.ndarray) -> Street:
    rows = describe_segments(graph, graph.road_first_segment[roads])
    lines, lengths_m = shapely.from_wkb(rows["geometry"]), rows["length_m"].to_numpy()
    whole = shapely.multilinestrings(lines)
    # A route may start there, so it is on an open part if there is one.
    middles = shapely.line_interpolate_point(lines, 0.5, normalized=True)
    is_closed = ~graph.road_is_open[roads]
    middle = middles[np.lexsort((shapely.distance(middles, whole.centroid), is_closed))[0]]
    return Street(
        rows["name"][0].as_py(),
        graph.highways[np.bincount(graph.road_highway[roads], lengths_m).argmax()].as_py(),
        round(float(lengths_m.sum()), 1),
        whole.bounds,
        (round(middle.x, 7), round(middle.y, 7)),
        whole,
    )
