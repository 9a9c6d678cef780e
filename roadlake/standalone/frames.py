"""Match a table in memory, and give the result as pandas frames."""

import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadlake.archive.tracefiles.files import naming_a_lone_vehicle
from roadlake.archive.tracefiles.frames import TraceFrame
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.base.fixes import FIXES
from roadlake.errors import InputError
from roadlake.maps.extent import is_outside
from roadlake.maps.graph import NoRoadsError
from roadlake.maps.runs import run_starts
from roadlake.matching.output import described_pieces
from roadlake.matching.paths import piece_geometries, snapped_places
from roadlake.settings.choices import VehicleProfile
from roadlake.settings.maps import line_fields_of
from roadlake.settings.matching import MatchingSettings
from roadlake.standalone.keywords import advising_in_keywords, as_keywords
from roadlake.standalone.matching import MOSTLY_OUTSIDE, Matched, RoadMap, match_fixes

log = logging.getLogger(__name__)

# Why a row gave no fix, by the field at fault. Any other field is part of the position.
_REASONS = {"timestamp": "no_time", "vehicle_id": "no_vehicle", "valid": "invalid"}
_FIXES_JUDGED = 1000


class _Read(NamedTuple):
    """A row for each given row."""

    fixes: pa.Table
    #: Null for the rows that can be matched.
    reasons: pa.ChunkedArray
    has_numbers_as_ids: bool


class MatchedFrame:
    """What `roadlake.match` returns."""

    def __init__(self, given: pd.DataFrame, read: _Read, matched: Matched) -> None:
        self._matched, self._has_numbers_as_ids = matched, read.has_numbers_as_ids
        added = pd.DataFrame(_places(read.reasons, matched), given.index, copy=False)
        #: The given rows and index, with each row's place on the roads or its `reason`.
        self.fixes: pd.DataFrame = given.assign(**added)

    @cached_property
    def paths(self) -> pd.DataFrame:
        """A row for each unbroken path. A GeoDataFrame in WGS 84, if the fixes were one."""
        graph, _, (pieces, _) = self._matched
        paths = described_pieces(graph, pieces).to_pandas()
        if self._has_numbers_as_ids:
            paths["vehicle_id"] = pd.to_numeric(paths["vehicle_id"])
        wkb = piece_geometries(graph, pieces).to_numpy(zero_copy_only=False)
        paths["geometry"] = shapely.from_wkb(wkb)
        if hasattr(type(self.fixes), "active_geometry_name"):
            return type(self.fixes)(paths, geometry="geometry", crs="EPSG:4326")
        return paths

    def __repr__(self) -> str:
        placed, pieces = self.fixes["reason"].isna().sum(), len(self._matched.matches.pieces)
        return f"<.fixes: {placed:,} of {len(self.fixes):,} matched; .paths: {pieces:,}>"


@advising_in_keywords()
def load_map(place: Any, fields: dict[str, str], layer: str | None) -> RoadMap:
    road_map = RoadMap(_path_of(place), line_fields_of(fields), layer)
    with suppress(NoRoadsError):  # It may be one of cycleways.
        road_map.graph("car")
    return road_map


@advising_in_keywords()
def match_frame(fixes: Any, place: Any, profile: VehicleProfile, **said: Any) -> MatchedFrame:
    """`said` are `ReadOptions`, though a ZoneInfo, a CRS or a number may stand for its text."""
    road_map = place if isinstance(place, RoadMap) else RoadMap(_path_of(place))
    said |= {n: str(said[n]) for n in ("vehicle", "timezone", "crs") if said[n] is not None}
    said["columns"] = {field: str(header) for field, header in said["columns"].items()}
    options = ReadOptions(**said)
    frame = TraceFrame(fixes)
    # Before the map, which takes longer to read than a wrong column takes to find.
    read = naming_a_lone_vehicle(lambda options: _read(frame, options), options, "vehicle")
    usable = read.fixes
    if read.reasons.null_count < len(usable):
        usable = usable.filter(read.reasons.is_null())
    matched = match_fixes(road_map.graph(profile), usable, MatchingSettings())
    if matched.is_mostly_outside:
        _refuse_if_swapped(matched, usable)
        log.warning("fixes: %s", MOSTLY_OUTSIDE)
    return MatchedFrame(frame.to_pandas(), read, matched)


def _path_of(place: Any) -> str:
    if not isinstance(place, str | os.PathLike):
        raise InputError(
            f"The map is a {type(place).__name__}. Give the path of an OSM file or a line layer, "
            "or what roadlake.load_map returns."
        )
    path = os.fspath(place)
    # Another profile's roads may be read after the working folder has changed.
    return path if "://" in path else str(Path(path).expanduser().absolute())


def _read(frame: TraceFrame, options: ReadOptions) -> _Read:
    tables, reasons, unreadable, first, are_numbers = [FIXES.empty_table()], [], 0, "", False
    for rows in frame.batches(options):
        tables.append(rows.fixes.select(FIXES.names))
        reasons.append(pa.nulls(len(rows.fixes), pa.string()))
        for field, where in rows.faults.items():
            reasons[-1] = pc.if_else(where, _REASONS.get(field, "no_position"), reasons[-1])
        if rows.refusing:
            first = first or frame.problem(rows, rows.refusing[0])
            unreadable += len(rows.refusing)
        if header := rows.layout.headers.get("vehicle_id"):
            kind = rows.chunk.cells(header).type
            are_numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    read = _Read(pa.concat_tables(tables), pa.chunked_array(reasons, pa.string()), are_numbers)
    if first and not read.reasons.null_count:
        raise InputError(first)
    if first:
        log.warning("Rows that give no fix: %d. The first is %s", unreadable, as_keywords(first))
    return read


def _refuse_if_swapped(matched: Matched, fixes: pa.Table) -> None:
    some = np.arange(0, len(fixes), len(fixes) // _FIXES_JUDGED + 1)
    lon, lat = (fixes[name].take(some).to_numpy() for name in ("lon", "lat"))
    if (np.abs(lon) <= 90).all() and is_outside(matched.graph, lat, lon).mean() < 0.5:
        raise InputError(
            "fixes: they lie outside the map, and would lie on it with longitude and latitude "
            "swapped. Exchange the two columns, or for a geometry add lat_first=True."
        )


def _places(unread: pa.ChunkedArray, matched: Matched) -> dict[str, Any]:
    graph, ordered, (_, found) = matched
    rows = ordered.places()
    if len(rows) < len(unread):  # Unread rows point at one more fix, which has no place.
        blank = pa.Table.from_pylist([{}], found.schema)
        is_read, of_read = unread.is_null().to_numpy(), rows
        rows, found = np.full(len(unread), len(found)), pa.concat_tables([found, blank])
        rows[is_read] = of_read
    segment = found["segment"].fill_null(0).to_numpy()
    lon, lat = snapped_places(graph, segment, found["offset_m"].to_numpy())
    distance_m = found["distance_m"].to_numpy()
    places = {"snapped_lon": lon, "snapped_lat": lat, "snap_distance_m": distance_m}
    columns = {name: values.take(rows) for name, values in places.items()}
    # Ids are looked up once for each run of fixes on a segment.
    begins, lacks = run_starts(segment), np.isnan(columns["snapped_lon"])
    segment, run = segment[begins], (np.cumsum(begins, dtype=np.int32) - 1).take(rows).astype(int)
    ids = {
        "way_id": graph.road_way[graph.segment_road[segment]],
        "from_node": graph.point_node[graph.segment_from_point[segment]],
        "to_node": graph.point_node[graph.segment_to_point[segment]],
    }
    columns |= {name: pd.arrays.IntegerArray(ids[name].take(run), lacks.copy()) for name in ids}
    reasons = found["reason"].take(rows)
    if unread.null_count < len(unread):
        reasons = pc.coalesce(unread, reasons)
    return columns | {"reason": reasons.to_pandas().array}
