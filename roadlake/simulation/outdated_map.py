"""Copy an OSM file with a few errors, on roads that a fleet drives."""

from pathlib import Path

import numpy as np
import osmium
import pyarrow as pa
from osmium.filter import EntityFilter, IdFilter

from roadlake.maps.graph import RoadGraph
from roadlake.maps.osm import osm_file
from roadlake.simulation.destinations import roads_of_class
from roadlake.simulation.places import places_of, spread_out

#: For each way that is wrong, the tags that it gets, or None if it is missing.
Errors = dict[int, dict[str, str] | None]

# Some twice, since the report leaves out an error that has another road close beside it.
_KINDS = "wrong_way", "missing_road", "closed_road", "wrong_way", "missing_road"
_CLASSES = "residential", "unclassified", "tertiary", "secondary"
_WAY_M = 120, 600
_APART_M = 600


def choose_errors(graph: RoadGraph, truth: pa.Table, spared: np.ndarray) -> Errors:
    """On the short two-way streets that most vehicles drove, but not on the `spared` segments."""
    segments = truth["segment"].to_numpy()
    is_against = graph.segment_from_point[segments] > graph.segment_to_point[segments]
    driven = truth.append_column("is_against", [is_against]).filter(
        np.isin(truth["way_id"].to_numpy(), np.setdiff1d(_streets(graph), _ways(graph, spared)))
    )
    counts = [("vehicle_id", "count_distinct"), ("segment", "min")]
    ways = driven.group_by(["way_id", "is_against"]).aggregate(counts)
    ways = ways.sort_by([("vehicle_id_count_distinct", "descending"), ("segment_min", "ascending")])
    chosen = spread_out(places_of(graph, ways["segment_min"].to_numpy()), len(_KINDS), _APART_M)
    errors: Errors = {}
    for kind, way in zip(_KINDS, ways.take(chosen).to_pylist(), strict=False):
        tags = {
            "wrong_way": {"oneway": "yes" if way["is_against"] else "-1"},
            "closed_road": {"motor_vehicle": "no", "motorcar": "no"},
            "missing_road": None,
        }
        errors[way["way_id"]] = tags[kind]
    return errors


def write_outdated(source: Path, target: Path, errors: Errors) -> None:
    with osmium.SimpleWriter(str(target.absolute()), overwrite=True) as writer:
        # All else goes to the writer without passing through Python.
        items = osmium.FileProcessor(osm_file(source)).handler_for_filtered(writer)
        for way in items.with_filter(EntityFilter(osmium.osm.WAY)).with_filter(IdFilter(errors)):
            if isinstance(way, osmium.osm.Way) and (tags := errors[way.id]):
                writer.add_way(way.replace(tags=dict(way.tags) | tags))


def _streets(graph: RoadGraph) -> np.ndarray:
    ways, way = np.unique(graph.road_way, return_inverse=True)
    length_m = np.bincount(way, graph.segment_length_m[graph.road_first_segment[:-1]])
    is_fit = roads_of_class(graph, *_CLASSES) & ~graph.road_tunnel
    is_fit &= np.bincount(graph.segment_road, graph.segment_is_open) == 2
    return ways[(np.bincount(way, ~is_fit) == 0) & (length_m > _WAY_M[0]) & (length_m < _WAY_M[1])]


def _ways(graph: RoadGraph, segments: np.ndarray) -> np.ndarray:
    return graph.road_way[graph.segment_road[segments]]
