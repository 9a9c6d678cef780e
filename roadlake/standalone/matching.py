"""What `roadlake.match` and the command `roadlake match` share."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.errors import InputError, ServiceError
from roadlake.maps.graph import RoadGraph
from roadlake.maps.sources import name_of, read_map
from roadlake.matching.matcher import match_sorted
from roadlake.matching.tables import Matches
from roadlake.matching.traces import SortedFixes, sort_fixes
from roadlake.settings.choices import VEHICLE_PROFILES, VehicleProfile
from roadlake.settings.maps import LineFields
from roadlake.settings.matching import MatchingSettings

MOSTLY_OUTSIDE = "Most lie outside the map. Is it the right one? Are lon and lat swapped?"


@dataclass(frozen=True, repr=False)
class RoadMap:
    """A map's file, and the road graph of each profile that was read from it."""

    place: str
    fields: LineFields | None = None
    layer: str | None = None
    _graphs: dict[VehicleProfile, RoadGraph] = field(default_factory=dict, init=False)

    def graph(self, profile: VehicleProfile) -> RoadGraph:
        if profile not in VEHICLE_PROFILES:
            raise InputError(f"The profile is one of {', '.join(VEHICLE_PROFILES)}.")
        if profile not in self._graphs:
            self._graphs[profile] = read_map(
                self.place, fields=self.fields, layer=self.layer, profile=profile
            )
        return self._graphs[profile]

    def __repr__(self) -> str:
        return f"RoadMap({name_of(self.place)!r})"  # An address may hold a key.


class Matched(NamedTuple):
    """`matches.fixes` has a row for each of `fixes`."""

    graph: RoadGraph
    fixes: SortedFixes
    matches: Matches

    @property
    def is_mostly_outside(self) -> bool:
        reasons = self.matches.fixes["reason"]
        return 2 * (pc.sum(pc.equal(reasons, "outside_map")).as_py() or 0) > len(reasons)


def match_fixes(graph: RoadGraph, fixes: pa.Table, settings: MatchingSettings) -> Matched:
    ordered = sort_fixes(fixes)
    if settings.engine == "builtin":
        return Matched(graph, ordered, match_sorted(graph, ordered, settings))
    from roadlake.matching.osrm.engine import osrm_engine

    with osrm_engine(settings, graph) as osrm:
        matches = match_sorted(graph, ordered, settings, engine=osrm)
    if osrm.server.problem:
        raise ServiceError("OSRM failed on some traces, so nothing was written. Try again.")
    return Matched(graph, ordered, matches)
