"""What the demo shows: vans and buses, a jam, zones, and a map that is out of date."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from roadlake.maps.graph import RoadGraph
from roadlake.maps.osm import OSM_SUFFIXES
from roadlake.maps.segments import segment_points
from roadlake.maps.sources import read_map
from roadlake.simulation.fleet import Fleet
from roadlake.simulation.journeys import Jam, busiest_stretch
from roadlake.simulation.outdated_map import choose_errors, write_outdated
from roadlake.simulation.places import write_zones

VANS, BUSES = 70, 10
ZONES_FILE = "generated-zones.geojson"

_ROUGH_VANS = 15
_HISTORY = timedelta(hours=1)
_UNTIL_JAM = timedelta(minutes=40)
# The map shows a jam below a quarter of free flow, which an hour of rush puts at 17 km/h.
_JAM_KMH = 3


@dataclass(frozen=True)
class Scenario:
    vans: list[Fleet]
    buses: Fleet
    #: A copy of the map with a few errors. None for a line layer, or with no street to spoil.
    outdated_map: Path | None

    def advance(self, until: datetime) -> dict[str, pa.Table]:
        """The fixes that were sent since the last call, for each of the demo's layers."""
        vans = pa.concat_tables(fleet.advance(until).fixes for fleet in self.vans)
        return {"gps": vans, "buses": self.buses.advance(until).fixes}


def make_scenario(true_map: Path, folder: Path, now: datetime) -> Scenario:
    """The fleets set out an hour ago. The zones and the outdated map are written to `folder`."""
    start, graph = now - _HISTORY, read_map(true_map)
    vans = partial(Fleet, graph, start, VANS - _ROUGH_VANS, first_number=_ROUGH_VANS + 1)
    # They drive just so until the first jam, so what is placed on their ways will be met.
    trial = vans(interval_s=120).advance(start + _UNTIL_JAM).truth
    jammed = busiest_stretch(graph, trial["segment"].to_numpy())
    write_zones(graph, trial, folder / ZONES_FILE)
    outdated_map = None
    is_osm = true_map.name.lower().endswith(OSM_SUFFIXES)
    if is_osm and (errors := choose_errors(graph, trial, spared=jammed)):
        outdated_map = folder / f"{true_map.name.partition('.')[0]}-outdated.osm.pbf"
        write_outdated(true_map.expanduser(), outdated_map, errors)
    bus_graph = read_map(true_map, profile="bus")
    jams, bus_jams = _jams(jammed, start), _jams(_along(graph, jammed, bus_graph), start)
    rough_vans = Fleet(graph, start, _ROUGH_VANS, seed=1, jams=jams, rough=True)
    buses = Fleet(bus_graph, start, BUSES, seed=2, jams=bus_jams)
    return Scenario([rough_vans, vans(jams=jams)], buses, outdated_map)


def _jams(segments: np.ndarray, start: datetime) -> list[Jam]:
    """For half of each hour."""
    starts = (start + _UNTIL_JAM + timedelta(hours=hour) for hour in range(12))
    return [Jam(segments, since, since + timedelta(minutes=30), _JAM_KMH) for since in starts]


def _along(graph: RoadGraph, segments: np.ndarray, other: RoadGraph) -> np.ndarray:
    """The same stretch in another profile's graph, which cuts the ways at its own junctions."""
    nodes = graph.point_node[segment_points(graph, segments)[0]]
    starts, ends = (other.point_node[p] for p in (other.segment_from_point, other.segment_to_point))
    (found,) = np.nonzero(np.isin(starts, nodes) & np.isin(ends, nodes))
    since, until = ((each[found, None] == nodes).argmax(axis=1) for each in (starts, ends))
    return found[since < until]
