"""Spoil some of the roads that real traces drive, and see what the report of map errors finds."""

from typing import NamedTuple

import numpy as np
import osmium
import pandas as pd
import pyarrow.compute as pc
import shapely

from roadlake.maps.osm import read_osm
from roadlake.maps.segments import describe_segments
from roadlake.matching.map_errors import find_map_errors
from roadlake.roads.speeds import measure_speeds
from tests.support.truth import match_by_window

KINDS = ["wrong_way", "closed_road", "missing_road"]
_NEAR_DEGREES = 0.001


class Score(NamedTuple):
    #: For each planted error that three vehicles crossed: its kind, and whether it was reported.
    found: list
    #: Reports that are near no planted error, and near none for the untouched map.
    added: int


def report(graph, pieces, min_vehicles=2):
    speeds = measure_speeds(pieces)
    traversals = np.bincount(speeds["segment"], speeds["traversals"], graph.segment_count)
    return find_map_errors(graph, [pieces], traversals.take, min_vehicles)


class Untouched:
    def __init__(self, source, fixes):
        self.source, self.fixes, self.graph = source, fixes, (graph := read_osm(source))
        pieces = match_by_window(graph, fixes, 5).pieces
        self.report = report(graph, pieces).to_pandas()
        segment = pc.list_flatten(pieces["segments"]).to_numpy()
        driven = {
            "segment": segment,
            "way": graph.road_way[graph.segment_road[segment]],
            "vehicle": pieces["vehicle_id"].take(pc.list_parent_indices(pieces["segments"])),
            "is_against": graph.segment_from_point[segment] > graph.segment_to_point[segment],
        }
        is_sure = pc.list_flatten(pieces["measured_m"]).to_numpy() > 0
        self.driven = pd.DataFrame(driven)[is_sure & graph.segment_is_open[segment]]

    def score(self, target, seed, share=0.01):
        planted = self._plant(target, np.random.default_rng(seed), share)
        graph = read_osm(target)
        errors = report(graph, match_by_window(graph, self.fixes, 5).pieces).to_pandas()
        places, found = shapely.points(errors["lon"], errors["lat"]), []
        known = shapely.multipoints(shapely.points(self.report["lon"], self.report["lat"]))
        is_known = shapely.dwithin(places, known, _NEAR_DEGREES)
        for way, (kind, rows) in planted.items():
            lines = describe_segments(self.graph, rows["segment"].unique())["geometry"]
            is_near = shapely.dwithin(
                places, shapely.union_all(shapely.from_wkb(lines)), _NEAR_DEGREES
            )
            is_known |= is_near
            if rows["vehicle"].nunique() >= 3:
                is_there = is_near if kind == "missing_road" else errors["way_id"] == way
                found.append((kind, bool((is_there & (errors["kind"] == kind)).any())))
        return Score(found, int((~is_known).sum()))

    def _plant(self, target, rng, share):
        """For each spoilt way, the kind of error and the passages that go against it."""
        ways = np.unique(self.driven["way"])
        chosen = rng.choice(ways, round(share * len(ways)), replace=False).tolist()
        kinds = dict(
            zip(chosen, np.resize(rng.permutation(KINDS), len(chosen)).tolist(), strict=True)
        )
        planted = {}
        with osmium.SimpleWriter(str(target), overwrite=True) as writer:
            for item in osmium.FileProcessor(str(self.source)):
                if not item.is_way() or (kind := kinds.get(item.id)) is None:
                    writer.add(item)
                    continue
                rows, tags = self.driven[self.driven["way"] == item.id], dict(item.tags)
                if kind == "wrong_way":
                    is_against = rows["is_against"].mean() > 0.5
                    rows = rows[rows["is_against"] == is_against]
                    tags["oneway"] = "yes" if is_against != (tags.get("oneway") == "-1") else "-1"
                if kind != "missing_road":
                    closure = {"motorcar": "no"} if kind == "closed_road" else {}
                    writer.add_way(item.replace(tags=tags | closure))
                planted[item.id] = kind, rows
        return planted
