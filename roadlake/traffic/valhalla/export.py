"""Write the folder that `valhalla_add_predicted_traffic` reads: a CSV file for each tile."""

import logging
import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import shapely

from roadlake.base.atomic_files import replacing
from roadlake.base.clock import to_datetime
from roadlake.base.http_client import http_client
from roadlake.errors import InputError
from roadlake.maps.runs import run_starts
from roadlake.settings.traffic import TrafficSettings
from roadlake.traffic.profile import Profile
from roadlake.traffic.selection import segments_in
from roadlake.traffic.valhalla.edges import overlaps_of
from roadlake.traffic.valhalla.encoding import encode_weeks
from roadlake.traffic.valhalla.server import ValhallaServer
from roadlake.traffic.week import SLOT_MS, zone_of

log = logging.getLogger(__name__)

_EDGES_AT_ONCE = 2000
# With the drafts that a killed export leaves.
_TILE_FILE = re.compile(r"[012](/\d{3})+/(\.\w{8}\.)?\d{3}\.csv")


class Exported(NamedTuple):
    edges: int
    segments: int
    #: Valhalla has no edge for these segments.
    lacking: int
    zone: str


def export_to_valhalla(
    profile: Profile,
    url: str,
    folder: Path,
    now_ms: int,
    area: shapely.Geometry | None = None,
    min_vehicles: int = 1,
) -> Exported:
    """An earlier export in the folder is replaced, once Valhalla has answered everything."""
    graph, earlier = profile.graph, _earlier_export(folder)
    is_wanted = graph.segment_is_open & (profile.vehicles >= min_vehicles)
    segments = np.flatnonzero(is_wanted & segments_in(graph, area))
    with http_client() as http:
        overlaps = overlaps_of(graph, segments, server := ValhallaServer(http, url))
    found = len(overlaps["segment"].unique())
    if 2 * found < len(segments):
        raise InputError(
            f"{server.name} has only {found:,} of the {len(segments):,} segments.\n"
            "Nothing was written. Build its tiles from the same OSM file as the base map."
        )
    # Valhalla reads a week in the time of the place, whatever `traffic.timezone` says.
    zone = zone_of(graph, TrafficSettings())
    later_slots = _slots_ahead(zone, now_ms) - _slots_ahead(profile.zone, now_ms)
    overlaps = overlaps.sort_by([(name, "ascending") for name in overlaps.column_names])
    edges = 0
    try:
        folder.mkdir(exist_ok=True)
        for tile in _runs(overlaps, ["level", "tile"], 1):
            path = folder / _tile_path(tile["level"][0].as_py(), tile["tile"][0].as_py())
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft, draft.open("w") as out:
                for some in _runs(tile, ["edge"], _EDGES_AT_ONCE):
                    out.writelines(lines := _lines(profile, some, later_slots))
                    log.info("Wrote the weeks of %d edges", edges := edges + len(lines))
            earlier.discard(path)
        for path in earlier:
            path.unlink()
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot export: {error.strerror}.") from None
    return Exported(edges, found, len(segments) - found, zone)


def _earlier_export(folder: Path) -> set[Path]:
    if folder.is_file() or not folder.parent.is_dir():
        raise InputError(f"{folder}: name a new folder within one that exists.")
    files = set()
    for path in (path for path in folder.rglob("*") if not path.is_dir()):
        if not _TILE_FILE.fullmatch(path.relative_to(folder).as_posix()):
            raise InputError(
                f"{folder} holds other files than an export for Valhalla. Name a folder of its own."
            )
        files.add(path)
    return files


def _slots_ahead(zone: str, time_ms: int) -> int:
    offset = to_datetime(time_ms).astimezone(ZoneInfo(zone)).utcoffset() or timedelta()
    return offset // timedelta(milliseconds=SLOT_MS)


def _runs(table: pa.Table, keys: list[str], at_once: int) -> Iterator[pa.Table]:
    """The rows of so many values of the keys at a time."""
    firsts = np.flatnonzero(run_starts(*(table[key].to_numpy() for key in keys)))
    return (table[first:end] for first, end in pairwise([*firsts[::at_once], len(table)]))


def _tile_path(level: int, tile: int) -> str:
    digits = f"{tile:0{9 if level == 2 else 6}}"
    return "/".join([str(level), *re.findall("...", digits)]) + ".csv"


def _lines(profile: Profile, overlaps: pa.Table, later_slots: int) -> list[str]:
    """An edge along several segments takes the sum of their times."""
    level, tile, edge, segment, metres = (column.to_numpy() for column in overlaps.columns)
    firsts = np.flatnonzero(run_starts(edge, segment))
    edge, segment, metres = edge[firsts], segment[firsts], np.add.reduceat(metres, firsts)
    segments, which = np.unique(segment, return_inverse=True)
    firsts = np.flatnonzero(run_starts(edge))
    taken = np.add.reduceat(metres[:, None] / profile.weeks(segments)[0][which], firsts)
    kmh = np.add.reduceat(metres, firsts)[:, None] / taken
    weeks = zip(edge[firsts], *encode_weeks(np.roll(kmh, later_slots, axis=1)), strict=True)
    return [f"{level[0]}/{tile[0]}/{n},{night},{day},{week}\n" for n, night, day, week in weeks]
