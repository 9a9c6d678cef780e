"""Matches as `roadlake match` and `roadlake.match` hand them out."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import shapely

from roadlake.maps.graph import RoadGraph
from roadlake.maps.runs import run_starts
from roadlake.matching.paths import piece_geometries, piece_nodes
from roadlake.matching.tables import Matches
from roadlake.matching.traces import sort_fixes
from roadlake.settings.base import milliseconds

_PIECES_PER_BATCH = 1_000
_FIELDS = ["vehicle_id", "start", "end", "fixes", "distance_m"]
# In the properties that common viewers read for styling.
_PATH_COLOUR, _TRACE_COLOUR, _UNMATCHED_COLOUR = "#0072b2", "#999999", "#d55e00"


def described_pieces(graph: RoadGraph, pieces: pa.Table) -> pa.Table:
    disputes = pieces["disputes"].combine_chunks()
    kinds = pa.table(
        {"piece": disputes.value_parent_indices(), "kind": disputes.flatten().field("kind")}
    )
    kinds = kinds.group_by(kinds.column_names).aggregate([])
    kinds = kinds.sort_by([("piece", "ascending"), ("kind", "ascending")])
    bounds = np.searchsorted(kinds["piece"].to_numpy(), np.arange(len(pieces) + 1))
    columns = {
        "confidence": pieces["confidence"].to_numpy().astype(np.float64).round(3),
        "disputes": pa.ListArray.from_arrays(bounds, kinds["kind"].combine_chunks()),
        "nodes": piece_nodes(graph, pieces),
    }
    return pa.table({name: pieces[name] for name in _FIELDS} | columns)


def write_jsonl(graph: RoadGraph, matches: Matches, out: TextIO) -> None:
    """A line for each piece."""
    for batch in _batches(matches.pieces):
        for properties in _properties(graph, batch):
            out.write(json.dumps(properties) + "\n")


def write_geojson(
    graph: RoadGraph, fixes: pa.Table, matches: Matches, max_gap: timedelta, out: TextIO
) -> None:
    """A collection of each vehicle's `trace`, its `unmatched` fixes and each matched `path`.

    `matches` is what `match_traces` returned for `fixes`. A trace ends at a longer gap.
    """
    out.write('{"type": "FeatureCollection", "features": [')
    separator = "\n"
    for features in (_trace_features(fixes, matches, max_gap), _path_features(graph, matches)):
        for geometry, properties in features:
            out.write(
                f'{separator}{{"type": "Feature", "properties": {json.dumps(properties)}, '
                f'"geometry": {shapely.to_geojson(geometry)}}}'
            )
            separator = ",\n"
    out.write("\n]}\n")


def _batches(pieces: pa.Table) -> Iterator[pa.Table]:
    for first in range(0, len(pieces), _PIECES_PER_BATCH):
        yield pieces.slice(first, _PIECES_PER_BATCH)


def _properties(graph: RoadGraph, pieces: pa.Table) -> Iterator[dict[str, Any]]:
    for row in described_pieces(graph, pieces).to_pylist():
        yield row | {name: _iso(row[name]) for name in ("start", "end")}


def _iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")


def _path_features(graph: RoadGraph, matches: Matches) -> Iterator[tuple[Any, dict[str, Any]]]:
    for batch in _batches(matches.pieces):
        lines = shapely.from_wkb(piece_geometries(graph, batch).to_numpy(zero_copy_only=False))
        for line, properties in zip(lines, _properties(graph, batch), strict=True):
            yield line, {"kind": "path", **properties, "stroke": _PATH_COLOUR}


def _trace_features(
    fixes: pa.Table, matches: Matches, max_gap: timedelta
) -> Iterator[tuple[Any, dict[str, Any]]]:
    ordered = sort_fixes(fixes)
    positions = np.column_stack(
        [ordered.source[name][ordered.source_row] for name in ("lon", "lat")]
    )
    reasons = matches.fixes["reason"].fill_null("").to_numpy()
    follows_gap = np.diff(ordered.time_ms, prepend=ordered.time_ms[:1]) > milliseconds(max_gap)
    firsts = np.flatnonzero(run_starts(ordered.vehicle) | follows_gap)
    for vehicle_id, its_positions, its_reasons in zip(
        ordered.vehicle_ids.take(ordered.vehicle[firsts]).to_pylist(),
        np.split(positions, firsts)[1:],
        np.split(reasons, firsts)[1:],
        strict=True,
    ):
        trace = its_positions[(its_reasons != "no_position") & (its_reasons != "jump")]
        if len(trace) > 1:
            properties = {"kind": "trace", "vehicle_id": vehicle_id, "stroke": _TRACE_COLOUR}
            yield shapely.linestrings(trace), properties
        for reason in sorted(set(its_reasons) - {"", "no_position"}):
            properties = {"kind": "unmatched", "vehicle_id": vehicle_id, "reason": reason}
            points = shapely.multipoints(its_positions[its_reasons == reason])
            yield points, properties | {"marker-color": _UNMATCHED_COLOUR}
